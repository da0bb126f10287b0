//! What a person uses beside a gate: to write a policy, read a log or follow a run.

pub mod authoring;
pub mod codex_hooks;
pub(crate) mod exposure;
pub mod report;
pub mod watch;
