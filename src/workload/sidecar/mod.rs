//! What `serve` offers beside its proxy port.

mod probe;
mod publish;

pub(crate) use probe::{probe_health_port, probe_proxy_port};
pub(crate) use publish::{ClientOffer, Offer, Publisher, RunningGate};
