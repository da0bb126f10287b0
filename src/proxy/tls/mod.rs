//! The gate's certificate authority, and the certificates that it shows to workloads.

mod authority;
mod hello;
mod leaves;
mod trusting_clients;

pub(crate) use authority::Authority;
pub(crate) use hello::check_server_name;
pub(crate) use hello::{Hello, HelloReader, looks_like_tls};
pub(crate) use leaves::LeafCache;
pub(crate) use trusting_clients::ClientKind;
