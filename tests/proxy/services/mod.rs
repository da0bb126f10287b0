//! The checks of services that the gate understands, and budgets.

mod budgets;
mod mcp;
mod models;
mod sockets;
mod tokens;
