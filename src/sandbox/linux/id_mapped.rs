//! Lends root's working folder and home to the stand-in id, through id-mapped mounts.
//!
//! Inside, the folder's owner appears as the stand-in. New files come out as the owner's.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::{CWD, Mode, fchmod, fstatfs};
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount, move_mount, open_tree};
use rustix::stdio::{stderr, stdin, stdout};

use super::identity::STAND_IN_ID;
use super::sys::{self, Side};

/// Writing in one of these would be as good as being root.
const SYSTEM_FOLDERS: [&str; 18] = [
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/proc",
    "/run/systemd",
    "/run/udev",
    "/sbin",
    "/sys",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/bin",
    "/usr/local/sbin",
    "/usr/sbin",
    "/var/spool",
];

/// One folder, as a mount that is not attached yet.
pub(super) struct IdMappedMount {
    pub(super) folder: PathBuf,
    owner: (u32, u32),
    mount: OwnedFd,
    /// The highest folder above it that the stand-in may not enter.
    closed_parent: Option<PathBuf>,
}

/// Prepares a loan of each of `folders` that exists and is not the system's. This needs root.
pub(super) fn lend(folders: impl Iterator<Item = PathBuf>) -> anyhow::Result<Vec<IdMappedMount>> {
    let mut folders: Vec<_> = folders
        .filter_map(|folder| folder.canonicalize().ok())
        .collect();
    folders.retain(|folder| !is_system_folder(folder));
    folders.sort();
    let mut loans: Vec<IdMappedMount> = Vec::new();
    for folder in folders {
        let owner = folder
            .metadata()
            .map(|folder| (folder.uid(), folder.gid()))?;
        let outer = loans.iter().rfind(|loan| folder.starts_with(&loan.folder));
        if outer.is_some_and(|outer| outer.owner == owner) {
            continue;
        }
        let mount = mapped_mount(&folder, owner).with_context(|| {
            format!(
                "the command does not run as root, and {} cannot be lent to another id here. \
                 Name a user who can work there with --user NAME, or keep root with --user root",
                folder.display()
            )
        })?;
        let is_closed = |parent: &&Path| parent.metadata().is_ok_and(|dir| dir.mode() & 1 == 0);
        let closed_parent = folder.ancestors().skip(1).filter(is_closed).last();
        let closed_parent = closed_parent
            .filter(|_| outer.is_none())
            .map(Path::to_owned);
        loans.push(IdMappedMount {
            folder,
            owner,
            mount,
            closed_parent,
        });
    }
    Ok(loans)
}

/// Lets another user open standard streams that are pipes anew, as `>/dev/stderr` does. Such a pipe
/// has no name, so only those who hold it can get at it.
pub(super) fn open_pipes() {
    const PIPE_FILE_SYSTEM: rustix::fs::FsWord = 0x5049_5045;
    for stream in [stdin(), stdout(), stderr()] {
        if fstatfs(stream).is_ok_and(|found| found.f_type == PIPE_FILE_SYSTEM) {
            let _ = fchmod(stream, Mode::from(0o666));
        }
    }
}

impl IdMappedMount {
    /// Lays the mount over its folder. This runs inside, as the stand-in.
    pub(super) fn attach(self) -> io::Result<()> {
        if let Some(parent) = &self.closed_parent {
            // The stand-in could see nothing there anyway. Two loans may share the empty folder.
            if !parent
                .metadata()
                .is_ok_and(|parent| parent.uid() == STAND_IN_ID)
            {
                mount("tmpfs", parent, "tmpfs", MountFlags::NOSUID, c"mode=755")?;
            }
            fs::create_dir_all(&self.folder)?;
        }
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        Ok(move_mount(&self.mount, "", CWD, &self.folder, flags)?)
    }
}

fn is_system_folder(folder: &Path) -> bool {
    let mut system = SYSTEM_FOLDERS.iter().map(Path::new);
    system.any(|system| folder.starts_with(system) || system.starts_with(folder))
}

fn mapped_mount(folder: &Path, (uid, gid): (u32, u32)) -> io::Result<OwnedFd> {
    // The kernel takes a mapping only as a user namespace, which takes a process to make.
    let Side::Parent(holder) = sys::fork_into(libc::CLONE_NEWUSER)? else {
        std::thread::sleep(std::time::Duration::from_secs(60));
        sys::exit()
    };
    fs::write(format!("/proc/{}/uid_map", holder.0), mapping(uid))?;
    fs::write(format!("/proc/{}/gid_map", holder.0), mapping(gid))?;
    let namespace = File::open(format!("/proc/{}/ns/user", holder.0))?;

    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let mount = open_tree(CWD, folder, flags | OpenTreeFlags::AT_RECURSIVE)?;
    // Otherwise what is mounted on it inside would appear on the host.
    let private = libc::mount_attr {
        attr_set: 0,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    sys::set_mount(&mount, libc::AT_RECURSIVE, &private)?;
    let userns_fd = namespace.as_raw_fd() as u64;
    let mapped = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_IDMAP,
        userns_fd,
        ..private
    };
    // Mounts below the folder may be of a kind that cannot be mapped.
    sys::set_mount(&mount, libc::AT_RECURSIVE, &mapped)
        .or_else(|_| sys::set_mount(&mount, 0, &mapped))?;
    Ok(mount)
}

/// `owner` becomes the stand-in, and the ids below the stand-in's stay themselves.
fn mapping(owner: u32) -> String {
    let kept = [
        0..owner.min(STAND_IN_ID),
        owner.saturating_add(1)..STAND_IN_ID,
    ];
    let kept = kept.into_iter().filter(|ids| !ids.is_empty());
    kept.map(|ids| format!("{0} {0} {1}\n", ids.start, ids.len()))
        .chain([format!("{owner} {STAND_IN_ID} 1\n")])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_systems_own_folders_are_never_lent() {
        for folder in [
            "/",
            "/etc",
            "/etc/cron.d",
            "/usr",
            "/usr/local",
            "/var",
            "/run",
        ] {
            assert!(is_system_folder(Path::new(folder)), "{folder}");
        }
        for folder in ["/root", "/usr/src/app", "/var/lib/jenkins/job", "/etcetera"] {
            assert!(!is_system_folder(Path::new(folder)), "{folder}");
        }
    }
}
