//! The proxy. `ingress` accepts connections and feeds `pipeline`, which uses the rest.

pub(crate) mod budgets;
pub(crate) mod credentials;
pub(crate) mod hooks;
pub(crate) mod ingress;
pub(crate) mod pipeline;
pub(crate) mod services;
pub(crate) mod tls;
mod upstream;
