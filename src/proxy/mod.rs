//! The proxy. `ingress` accepts connections and feeds `pipeline`, which uses the rest.

pub mod credentials;
pub mod hooks;
pub mod ingress;
pub mod pipeline;
mod services;
pub mod tls;
mod upstream;
