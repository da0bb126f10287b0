//! The sandbox's first process. It builds the sandbox, starts the command and watches over it.
//!
//! When it ends, the kernel ends every other process inside.

use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{
    DumpableBehavior, Pid, WaitOptions, WaitStatus, set_dumpable_behavior, wait,
};

use super::channel::{Channel, Order, Report};
use super::files::{Guard, Layers};
use super::id_mapped::IdMappedMount;
use super::identity::Identity;
use super::network;
use super::sys::{self, Signals, end_all_others, kill};
use super::{command, diagnosis, sockets};
use crate::sandbox::signal::FORWARDED;

/// How often protected files are looked at, for file systems that send no notice of a change.
const RECHECK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 250_000_000,
};

pub(super) const INIT_NAME: &std::ffi::CStr = c"sandbox-init";

const JOB_STOPS: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

/// What is known before the gate runs.
pub(super) struct Blueprint<'a> {
    pub(super) identity: &'a Identity,
    pub(super) loans: Vec<IdMappedMount>,
    pub(super) working_folder: &'a Path,
    pub(super) network: crate::sandbox::Network,
    /// Tells the host's sockets from the sandbox's.
    pub(super) host_network: u64,
}

pub(super) fn main(channel: &Channel, blueprint: Blueprint) -> ! {
    // A panic must not unwind into the gate's code.
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let report = run(channel, blueprint).unwrap_or_else(|error| {
            end_all_others();
            Report::Failed(format!("{error:#}"))
        });
        channel.send(&report)
    }));
    sys::exit()
}

fn run(channel: &Channel, blueprint: Blueprint) -> anyhow::Result<Report> {
    let watched = Signals::of([libc::SIGCHLD, libc::SIGIO]);
    let original_mask = watched.block();
    // These stay pending, as a sign that the whole process group was sent them.
    Signals::of(FORWARDED.into_iter().chain(JOB_STOPS)).block();
    // SAFETY: sets no handler. Were SIGCHLD ignored, the command's status would be lost.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };

    channel.receive::<Order>()?;
    let Blueprint {
        identity,
        loans,
        working_folder,
        network,
        host_network,
    } = blueprint;
    let build = || {
        seal(identity)?;
        for (role, socket) in network::build(&network)? {
            channel.send_with(&Report::Listener(role), socket.as_fd())?;
        }
        channel.send(&Report::Ready)?;
        let layers = Layers::build(loans)?;
        layers
            .stock(identity)
            .context("cannot write the sandbox's own files")?;
        Ok(layers)
    };
    let layers = build().map_err(diagnosis::explain)?;

    let (Order::Start(start), _) = channel.receive()? else {
        bail!("the gate did not say what to run");
    };
    for name in &start.files {
        layers.add_trust_file(name, &channel.receive_bytes()?.0)?;
    }
    let ledger = sockets::Ledger::new(&start.allowed_sockets, host_network);
    let mut guard = Guard::raise(layers, start.rules)?;
    std::env::set_current_dir(working_folder).with_context(|| {
        format!(
            "the command's user cannot enter {}",
            working_folder.display()
        )
    })?;

    // What came before the command was there has to be passed on.
    Signals::of(FORWARDED).take();
    let (calls, command) = command::spawn(&start.command, &start.variables, original_mask)?;
    let command = match command {
        Ok(command) => command,
        Err(error) => {
            return Ok(Report::NotStarted(
                error.raw_os_error().unwrap_or(libc::EINVAL),
            ));
        }
    };
    sockets::supervise(calls, ledger)?;
    // The gate's death ends this too, as the end of the channel.
    let status = watch(channel, command, &watched, &mut guard);
    end_all_others();
    guard.finish()?;
    Ok(Report::Ended(status?.as_raw()))
}

/// This process is a copy of the gate, so nothing inside may look into it.
fn seal(identity: &Identity) -> anyhow::Result<()> {
    sys::wipe_command_line().context("cannot clear the environment")?;
    identity.assume().context("cannot change user")?;
    // A change of user would reset this.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

    // A signal that is sent to the gate by name must not come here too.
    rustix::thread::set_name(INIT_NAME)?;
    sys::close_inherited_on_exec().context("cannot close inherited descriptors")
}

fn watch(
    channel: &Channel,
    command: Pid,
    watched: &Signals,
    guard: &mut Guard,
) -> anyhow::Result<WaitStatus> {
    let pending = watched.pending()?;
    loop {
        let mut events = [
            PollFd::new(channel, PollFlags::IN),
            PollFd::new(&pending, PollFlags::IN),
        ];
        let timed_out = rustix::io::retry_on_intr(|| poll(&mut events, Some(&RECHECK)))? == 0;
        if !events[0].revents().is_empty()
            && let (Order::Signal(signal), _) = channel.receive()?
        {
            forward(command, signal);
        }
        if Signals::of([libc::SIGIO]).take() || timed_out {
            for notice in guard.renew()? {
                channel.send(&Report::Notice(notice))?;
            }
        }
        Signals::of([libc::SIGCHLD]).take();
        while let Some((process, status)) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
            match (process == command, status.stopped()) {
                (true, false) => return Ok(status),
                (true, true) => stop_the_job(command),
                (false, _) => {}
            }
        }
    }
}

/// The command shares the gate's process group, so it already has what was sent to the group.
fn forward(command: Pid, signal: i32) {
    if !(Signals::of([signal]).take() && is_in_gates_group(command)) {
        kill(command.as_raw_pid(), signal);
    }
}

/// A shell takes the terminal back only when the gate stops, so a command that has suspended
/// itself takes its group along.
fn stop_the_job(command: Pid) {
    let group_is_stopped = Signals::of(JOB_STOPS).take();
    if !group_is_stopped && is_in_gates_group(command) && std::fs::File::open("/dev/tty").is_ok() {
        kill(0, libc::SIGTSTP);
    }
}

fn is_in_gates_group(process: Pid) -> bool {
    // SAFETY: takes no pointer. A group from outside has no number here.
    unsafe { libc::getpgid(process.as_raw_pid()) == 0 }
}
