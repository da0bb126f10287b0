//! The supervisor's side of a running gate: approvals, sessions, the control API and health.

pub mod approvals;
pub mod control;
