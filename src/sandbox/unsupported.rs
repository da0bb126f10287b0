//! Stands in for the sandbox on systems that have no namespaces.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Job, Outcome};
use crate::config::Config;
use crate::proxy::pipeline::Gate;

pub(super) enum Sandbox {}

impl Sandbox {
    pub(super) fn fork(_: Option<&str>, _: &Config) -> anyhow::Result<Self> {
        anyhow::bail!(
            "cannot isolate the command: that needs Linux namespaces.\n\
             Run it in a Linux virtual machine, or in a container with `egressgate serve` as a sidecar.\n\
             --no-isolation runs it with proxy variables alone, which it is free to ignore."
        )
    }

    pub(super) async fn run(
        &mut self,
        _: &Arc<Gate>,
        _: &Job,
        _: &[PathBuf],
    ) -> anyhow::Result<Outcome> {
        match *self {}
    }
}

pub(crate) fn apparmor_profile() -> io::Result<String> {
    Err(io::Error::other("AppArmor is part of Linux"))
}
