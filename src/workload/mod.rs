//! What a workload is given so that it uses the gate: its variables and files.

pub(crate) mod env;
pub(crate) mod run;
pub(crate) mod sidecar;
