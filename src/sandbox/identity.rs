//! Who the command is on the host.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use rustix::process::{getegid, geteuid};

/// Stands in for root. Debian and systemd both leave this id unassigned.
pub(super) const STAND_IN_ID: u32 = 65529;

/// The ids are the same inside and outside.
pub(crate) struct Identity {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) name: OsString,
    pub(crate) home: Option<PathBuf>,
    pub(crate) kind: IdentityKind,
}

#[derive(PartialEq)]
pub(crate) enum IdentityKind {
    /// Whoever started the gate.
    Caller,
    /// Another user, chosen by root.
    Account { groups: Vec<u32> },
    /// An id of no user, which reaches root's folders through id-mapped mounts.
    StandIn,
}

impl Identity {
    /// `user` is the value of `--user`.
    pub(crate) fn choose(user: Option<&str>) -> anyhow::Result<Self> {
        let caller = Self {
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
            name: std::env::var_os("USER").unwrap_or("user".into()),
            home: std::env::home_dir().filter(|home| home.is_absolute()),
            kind: IdentityKind::Caller,
        };
        let is_root = caller.uid == 0;
        let sudo_caller = std::env::var("SUDO_UID")
            .ok()
            .filter(|id| is_root && id != "0");
        let Some(user) = user.or(sudo_caller.as_deref()) else {
            return Ok(match is_root {
                true => Self {
                    uid: STAND_IN_ID,
                    gid: STAND_IN_ID,
                    name: "egressgate".into(),
                    kind: IdentityKind::StandIn,
                    ..caller
                },
                false => caller,
            });
        };
        let account =
            super::find_account(user).with_context(|| format!("there is no user `{user}`"))?;
        if account.uid == caller.uid {
            return Ok(caller);
        }
        ensure!(is_root, "only root can run a command as another user");
        Ok(account)
    }

    /// The variables that say who the user is, where the gate's own would be wrong.
    pub(crate) fn variables(&self) -> Vec<(OsString, OsString)> {
        match self.kind {
            IdentityKind::Caller => Vec::new(),
            _ => ["USER", "LOGNAME"]
                .map(|name| (name.into(), self.name.clone()))
                .into(),
        }
    }
}
