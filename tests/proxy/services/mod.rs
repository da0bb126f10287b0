//! The checks of services that the gate understands, and budgets.

mod advice;
mod budgets;
mod layers;
mod mcp;
mod models;
mod sockets;
mod tokens;
