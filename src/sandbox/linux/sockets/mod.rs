//! Keeps the host's Unix sockets out of reach, while the workload's own work.
//!
//! A socket file can be connected to from any network namespace, and through a read-only mount.
//! So a seccomp filter holds each call that could name one. Checking such a call and letting it go
//! on would not do, since the workload can change the address or the descriptor in between.
//! The supervisor makes the call itself, unless the socket is harmless and cannot be swapped.

mod call;
mod control;
mod filter;
mod ledger;
mod proxy;
mod send;
mod workers;

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::{socket_domain, socket_type};
use rustix::net::{AddressFamily, SocketType, getsockname};

use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

pub(super) use call::Calls;
pub(super) use filter::install_filter;
pub(super) use ledger::Ledger;

use super::sys;
use call::Call;
use ledger::Binding;
use proxy::Errand;
use workers::Workers;

const SO_NETNS_COOKIE: i32 = 71;

/// How long a socket that was just bound is kept open here, at most.
const SETTLE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 10_000_000,
};

/// The supervisor's copy of a workload's socket.
struct Socket {
    fd: OwnedFd,
    is_unix: bool,
    is_stream: bool,
    is_datagram: bool,
    /// It was made in the host's network namespace.
    is_hosts: bool,
}

struct Supervisor {
    workers: Arc<Workers>,
    binding: Binding,
    /// Some processes share their descriptors, so a lone thread's can be swapped too.
    descriptors_are_shared: bool,
}

/// Answers `calls` on a thread of its own. If that fails, the sandbox ends.
pub(super) fn supervise(calls: Calls, ledger: Ledger) -> io::Result<()> {
    crate::util::raise_descriptor_limit();
    let workers = Workers::new(ledger);
    let supervisor = Supervisor {
        workers,
        binding: Binding::default(),
        descriptors_are_shared: false,
    };
    std::thread::Builder::new().spawn(move || {
        if supervisor.run(&calls).is_err() {
            sys::exit()
        }
    })?;
    Ok(())
}

/// A number that tells the network namespace of `socket` from every other.
pub(super) fn network_of(socket: impl AsFd) -> io::Result<u64> {
    let (mut cookie, mut size) = (0_u64, size_of::<u64>() as u32);
    let (socket, value) = (socket.as_fd().as_raw_fd(), (&raw mut cookie).cast());
    // SAFETY: the kernel writes at most `size` bytes.
    sys::checked(unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, SO_NETNS_COOKIE, value, &mut size)
    })?;
    Ok(cookie)
}

impl Supervisor {
    fn run(mut self, calls: &Calls) -> io::Result<()> {
        hold_capabilities(CapabilitySet::empty())?;
        loop {
            let mut event = [PollFd::new(calls, PollFlags::IN)];
            let timeout = (!self.binding.is_empty()).then_some(&SETTLE);
            rustix::io::retry_on_intr(|| poll(&mut event, timeout))?;
            let event = event[0].revents();
            if event.contains(PollFlags::HUP) {
                return Ok(());
            }
            // A caller that was interrupted has taken its call back.
            let call = event
                .contains(PollFlags::IN)
                .then(|| calls.next().ok())
                .flatten();
            self.binding.settle(&self.workers.ledger)?;
            if let Some(call) = call {
                self.answer(call);
            }
        }
    }

    fn answer(&mut self, call: Call) {
        if call.number == libc::SYS_clone {
            self.descriptors_are_shared = true;
            return call.proceed();
        }
        // In this order: a thread that was alone before the socket was fetched still has that socket.
        let found = call.caller().and_then(|caller| {
            let fd = caller.descriptor(call.arguments[0] as i32)?;
            Ok((caller, Socket::examine(fd, &self.workers.ledger)?))
        });
        match found {
            // Binding reaches nobody. At worst the new file is missed, and stays out of reach.
            found if call.number == libc::SYS_bind => {
                if let Ok((_, socket)) = found
                    && socket.is_unix
                    && is_unbound(&socket.fd)
                {
                    self.binding.add(socket.fd);
                }
                call.proceed();
            }
            Ok((caller, socket)) => {
                let takes_path =
                    socket.is_unix && (call.number == libc::SYS_connect || socket.is_datagram);
                if takes_path || socket.is_hosts || !caller.is_alone || self.descriptors_are_shared
                {
                    self.workers.assign(Errand {
                        call,
                        caller,
                        socket,
                    });
                } else {
                    drop(socket);
                    call.proceed();
                }
            }
            Err(error) => drop(call.finish(Err(error))),
        }
    }
}

impl Socket {
    fn examine(fd: OwnedFd, ledger: &Ledger) -> io::Result<Self> {
        let kind = socket_type(&fd)?;
        Ok(Self {
            is_unix: socket_domain(&fd)? == AddressFamily::UNIX,
            is_stream: kind == SocketType::STREAM,
            is_datagram: kind == SocketType::DGRAM,
            is_hosts: network_of(&fd)? == ledger.host_network,
            fd,
        })
    }
}

fn is_unbound(unix_socket: &OwnedFd) -> bool {
    getsockname(unix_socket)
        .is_ok_and(|name| name.addr_len() as usize <= size_of::<libc::sa_family_t>())
}

/// Leaves this thread able to look into the workload, and with `extra`. The calls that it makes
/// for the workload must have no privilege that the workload lacks.
fn hold_capabilities(extra: CapabilitySet) -> io::Result<()> {
    let sets = CapabilitySets {
        effective: CapabilitySet::SYS_PTRACE | extra,
        permitted: CapabilitySet::SYS_PTRACE | CapabilitySet::NET_ADMIN,
        inheritable: CapabilitySet::empty(),
    };
    Ok(set_capabilities(None, sets)?)
}
