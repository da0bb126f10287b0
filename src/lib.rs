//! A local egress proxy that enforces sandbox policy.
//!
//! To embed it, load a [`config::Config`], build a [`gate::Gate`], and give a listener to
//! [`ingress::serve_proxy`].

#![warn(clippy::disallowed_methods)]

pub mod audit;
pub mod cli;
pub mod config;
pub mod http;
pub mod policy;
pub mod proxy;
pub mod sandbox;
pub mod supervisor;
pub mod tools;
pub mod util;
pub mod workload;

pub use proxy::{hooks, ingress, pipeline as gate};
pub use supervisor::control;
pub use workload::env as workload_env;
