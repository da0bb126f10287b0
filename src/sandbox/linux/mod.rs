//! The sandbox on Linux, as the gate sees it.
//!
//! [`Sandbox::fork`] makes the namespaces and their first process, [`init`], which builds the rest
//! while the gate starts. The gate stays outside, and serves the listeners that it is handed.

#![allow(unsafe_code)]

mod channel;
mod command;
mod diagnosis;
mod files;
mod id_mapped;
mod identity;
mod init;
mod network;
mod sockets;
mod sys;

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustix::fs::{Access, FileType};

pub(crate) use diagnosis::apparmor_profile;
pub(crate) use files::Paths;
pub(crate) use network::original_destination;

use super::{Ending, Network, Outcome, Role};
use channel::{Channel, Order, Report, Start};
use files::{Placeholders, Places};
use identity::{Identity, Kind};
use sys::Side;

const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWIPC;

/// Where root mounts the trust files, since another user may not be able to reach root's state.
const SHARED_TRUST_FOLDER: &str = "/run/egressgate-sandbox";

/// Namespaces that wait for their command. Dropping this ends all that runs in them.
pub(crate) struct Sandbox {
    /// Declared before the placeholders, which must outlast the workload.
    _init: sys::Child,
    placeholders: Placeholders,
    channel: Arc<Channel>,
    identity: Identity,
    working_folder: PathBuf,
    lent: Vec<PathBuf>,
}

impl Sandbox {
    pub(crate) fn fork(user: Option<&str>, network: Network) -> anyhow::Result<Self> {
        refuse_folders_as_streams()?;
        diagnosis::check_machine()?;
        let identity = Identity::choose(user)?;
        let working_folder = std::env::current_dir().context("cannot find the working folder")?;
        let loans = match identity.kind {
            Kind::StandIn => {
                id_mapped::lend(identity.home.iter().chain([&working_folder]).cloned())?
            }
            _ => Vec::new(),
        };
        if !matches!(identity.kind, Kind::Caller) {
            id_mapped::open_pipes();
        }
        let lent = loans.iter().map(|loan| loan.folder.clone()).collect();
        let (channel, inner_channel) = Channel::pair()?;
        let fork = || {
            let host_network =
                sockets::network_of(&channel).context("cannot tell networks apart")?;
            Ok((
                host_network,
                sys::fork_into(NAMESPACES).context("cannot make namespaces")?,
            ))
        };
        let init = match fork().map_err(diagnosis::explain)? {
            (_, Side::Parent(init)) => init,
            (host_network, Side::Child) => {
                drop(channel);
                let (identity, working_folder) = (&identity, &working_folder);
                init::main(
                    &inner_channel,
                    init::Blueprint {
                        identity,
                        loans,
                        working_folder,
                        network,
                        host_network,
                    },
                )
            }
        };
        let mapped = identity
            .map_into(init.0)
            .with_context(|| format!("cannot give user {} a namespace", identity.uid));
        mapped.map_err(diagnosis::explain)?;
        channel.send(&Order::Proceed)?;
        // After the fork, so that the command keeps the limit that it was given.
        crate::util::raise_descriptor_limit();
        let (channel, placeholders) = (Arc::new(channel), Placeholders::default());
        Ok(Self {
            _init: init,
            placeholders,
            channel,
            identity,
            working_folder,
            lent,
        })
    }

    /// Starts the command. `files` are put in the trust folder.
    pub(crate) fn start(
        &mut self,
        command: Vec<OsString>,
        mut variables: Vec<(OsString, OsString)>,
        paths: &Paths,
        gate_files: &[PathBuf],
        files: &[(String, Vec<u8>)],
    ) -> anyhow::Result<()> {
        let mut sockets = paths.sockets.clone();
        sockets.retain(|socket| !is_a_gates_own(socket, gate_files));
        let places = Places {
            working_folder: &self.working_folder,
            home: self.identity.home.clone(),
            trust_folder: &self.trust_folder()?,
            gate_files,
            sockets: &sockets,
            needs_account: matches!(self.identity.kind, Kind::StandIn),
        };
        let rules = files::rules(paths, &places);
        self.placeholders = Placeholders::put(&rules, |folder| self.may_write(folder))?;
        variables.extend(self.identity.variables());
        // If the sandbox has failed meanwhile, its report says why.
        let _ = self.channel.send(&Order::Start(Start {
            command,
            variables,
            rules,
            allowed_sockets: sockets.iter().map(Into::into).collect(),
            files: files.iter().map(|(name, _)| name.clone()).collect(),
        }));
        for (_, contents) in files {
            let _ = self.channel.send_bytes(contents, None);
        }
        Ok(())
    }

    pub(crate) fn is_root(&self) -> bool {
        self.identity.uid == 0
    }

    pub(crate) fn signal(&self, signal: i32) {
        let _ = self.channel.send(&Order::Signal(signal));
    }

    /// A call that blocks until the command has ended.
    pub(crate) fn waiter(
        &self,
        notices: Vec<String>,
    ) -> impl FnOnce() -> anyhow::Result<Outcome> + use<> {
        let channel = self.channel.clone();
        move || await_outcome(&channel, notices)
    }

    pub(crate) fn listeners(&self) -> anyhow::Result<Vec<(Role, OwnedFd)>> {
        let mut listeners = Vec::new();
        loop {
            match receive(&self.channel)? {
                (Report::Listener(role), Some(socket)) => listeners.push((role, socket)),
                (Report::Ready, _) => return Ok(listeners),
                _ => bail!("a listener was lost on its way out of the sandbox"),
            }
        }
    }

    /// An existing folder that the sandbox can lay its trust files over.
    pub(crate) fn trust_folder(&self) -> anyhow::Result<PathBuf> {
        // This has to exist in any case, or the workload could make it.
        let state = crate::util::paths::state_dir()?;
        let folder = match self.identity.kind {
            Kind::Caller => &state,
            _ => Path::new(SHARED_TRUST_FOLDER),
        };
        for folder in [&state, folder] {
            crate::util::paths::create_private_dir(folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
        }
        Ok(folder.into())
    }

    fn may_write(&self, folder: &Path) -> bool {
        let Ok(found) = folder.metadata() else {
            return false;
        };
        let by_permission = match self.identity.kind {
            Kind::Caller => rustix::fs::access(folder, Access::WRITE_OK).is_ok(),
            _ => found.mode() & 0o022 != 0,
        };
        by_permission
            || found.uid() == self.identity.uid
            || self.lent.iter().any(|lent| folder.starts_with(lent))
    }
}

fn await_outcome(channel: &Channel, mut notices: Vec<String>) -> anyhow::Result<Outcome> {
    let ending = loop {
        match receive(channel)?.0 {
            Report::Ended(status) => break Ending::Ended(ExitStatus::from_raw(status)),
            Report::NotStarted(code) => {
                break Ending::NotStarted(std::io::Error::from_raw_os_error(code));
            }
            Report::Notice(notice) if !notices.contains(&notice) => notices.push(notice),
            _ => {}
        }
    };
    Ok(Outcome { ending, notices })
}

fn receive(channel: &Channel) -> anyhow::Result<(Report, Option<OwnedFd>)> {
    match channel
        .receive()
        .context("the sandbox ended unexpectedly")?
    {
        (Report::Failed(cause), _) => bail!(cause),
        report => Ok(report),
    }
}

/// No policy opens a control socket: the workload could approve its own requests there.
fn is_a_gates_own(socket: &Path, gate_files: &[PathBuf]) -> bool {
    let mut own = gate_files
        .iter()
        .cloned()
        .chain(crate::util::paths::state_dir())
        .flat_map(|path| path.canonicalize());
    socket
        .canonicalize()
        .is_ok_and(|socket| own.any(|own| socket.starts_with(own)))
}

/// An open folder leads into the host's own mounts, where nothing is covered.
fn refuse_folders_as_streams() -> anyhow::Result<()> {
    for stream in [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ] {
        let kind = FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode);
        ensure!(kind != FileType::Directory, "a standard stream is a folder");
    }
    Ok(())
}
