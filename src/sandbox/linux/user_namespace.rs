//! The ids of the sandbox's user namespace.

use std::{fs, io};

use rustix::process::{Gid, Pid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::sandbox::{Identity, IdentityKind};

/// Gives the user namespace of `process` these ids and no others.
pub(super) fn map_ids(identity: &Identity, process: Pid) -> io::Result<()> {
    let write = |file: &str, text: &str| fs::write(format!("/proc/{process}/{file}"), text);
    let line = |id: &u32| format!("{id} {id} 1\n");
    if identity.kind == IdentityKind::Caller {
        write("setgroups", "deny")?;
    }
    write("uid_map", &line(&identity.uid))?;
    write(
        "gid_map",
        &groups(identity).iter().map(line).collect::<String>(),
    )
}

/// Takes on these ids. The process must have one thread.
pub(super) fn assume(identity: &Identity) -> io::Result<()> {
    if identity.kind == IdentityKind::Caller {
        return Ok(());
    }
    let (uid, gid) = (Uid::from_raw(identity.uid), Gid::from_raw(identity.gid));
    set_thread_groups(&Vec::from_iter(
        groups(identity).iter().map(|&id| Gid::from_raw(id)),
    ))?;
    set_thread_res_gid(gid, gid, gid)?;
    Ok(set_thread_res_uid(uid, uid, uid)?)
}

fn groups(identity: &Identity) -> &[u32] {
    match &identity.kind {
        IdentityKind::Account { groups } => groups,
        _ => std::slice::from_ref(&identity.gid),
    }
}
