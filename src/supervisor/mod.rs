//! The supervisor's side of a running gate: approvals, sessions, the control API and health.

pub(crate) mod approvals;
pub(crate) mod control;
