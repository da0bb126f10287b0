//! Runs a command with the gate as its only way out.

mod environment;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
#[path = "unsupported.rs"]
mod linux;
mod signals;
mod terminal;
mod unisolated;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

pub(crate) use linux::apparmor_profile;

use crate::config::Config;
use crate::proxy::pipeline::Gate;

/// What to run.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Variables to set, beside the gate's own.
    pub variables: Vec<(OsString, OsString)>,
    /// Unix sockets of the host that the command may reach, beside the policy's. They must exist.
    pub sockets: Vec<PathBuf>,
}

/// Where a command will run.
pub struct Runner(Option<linux::Sandbox>);

/// How a run went.
#[derive(Debug)]
pub struct Outcome {
    /// What became of the command.
    pub ending: Ending,
    /// What the user should be told, as sentences.
    pub notices: Vec<String>,
}

/// What became of a command.
#[derive(Debug)]
pub enum Ending {
    /// It ran.
    Ended(ExitStatus),
    /// It could not be executed.
    NotStarted(io::Error),
}

impl Runner {
    /// Makes a sandbox, for `user` if root names one. The process must have no other thread yet.
    pub fn isolated(user: Option<&str>, config: &Config) -> anyhow::Result<Self> {
        linux::Sandbox::fork(user, config).map(Some).map(Self)
    }

    /// The host as it is. The command gets the proxy variables, and is free to ignore them.
    pub fn unisolated() -> Self {
        Self(None)
    }

    /// Runs `job` to its end. `gate_files`, such as the log, are kept from being tampered with.
    pub async fn run(
        &mut self,
        gate: &Arc<Gate>,
        job: &Job,
        gate_files: &[PathBuf],
    ) -> anyhow::Result<Outcome> {
        let terminal = terminal::Terminal::remember();
        let outcome = match &mut self.0 {
            Some(sandbox) => sandbox.run(gate, job, gate_files).await,
            None => unisolated::run(gate, job).await,
        };
        let was_killed = match &outcome {
            Ok(Outcome {
                ending: Ending::Ended(status),
                ..
            }) => status.code().is_none(),
            other => other.is_err(),
        };
        terminal.inspect(|terminal| terminal.take_back(was_killed));
        outcome
    }
}
