//! What `serve` offers beside its proxy port.

mod probe;
mod publish;

pub use probe::{probe_health_port, probe_proxy_port};
pub use publish::{ClientOffer, Offer, Publisher, RunningGate};
