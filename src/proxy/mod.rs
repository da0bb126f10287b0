//! The proxy. `ingress` accepts connections and feeds `pipeline`, which uses the rest.

pub(crate) mod budgets;
pub mod credentials;
pub mod hooks;
pub mod ingress;
pub mod pipeline;
pub(crate) mod services;
pub mod tls;
mod upstream;
