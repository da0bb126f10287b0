//! Signal dispositions, on any Unix.

#![allow(unsafe_code)]

/// The signals that are passed on to the command.
pub(crate) const FORWARDED: [i32; 6] = [
    libc::SIGTERM,
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGUSR1,
    libc::SIGUSR2,
];

pub(crate) fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid action, and the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

pub(crate) fn ignore(signal: i32) {
    // SAFETY: sets no handler.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

pub(crate) fn restore_default(signal: i32) {
    // SAFETY: sets no handler.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Ends this process as if `signal` had killed it.
pub(crate) fn die_of(signal: i32) {
    restore_default(signal);
    // SAFETY: takes no pointer.
    unsafe { libc::raise(signal) };
}
