//! The checks of services that the gate understands, and budgets.

mod advice;
#[cfg(target_os = "linux")]
mod agents;
mod budgets;
mod layers;
mod mcp;
mod models;
mod sockets;
mod tokens;
