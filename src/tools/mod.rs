//! What a person uses beside a gate: to write a policy, read a log or follow a run.

pub(crate) mod authoring;
pub(crate) mod codex_hooks;
pub(crate) mod exposure;
pub(crate) mod report;
pub(crate) mod watch;
