//! The real binary, steered as a supervisor would: through its commands and its control socket.

pub mod fixture;

mod always;
mod answers;
mod api;
mod approvals;
mod breaker;
mod budgets;
mod health;
mod managed;
mod model;
mod reload;
mod review;
mod sessions;
mod several_gates;
mod stop;
#[cfg(target_os = "linux")]
mod under_run;
