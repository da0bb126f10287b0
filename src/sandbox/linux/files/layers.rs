//! The sandbox's mounts: two copies of the host's tree, one on top of the other.
//!
//! The workload sees the upper one, in which protected paths are covered. In the lower one, every
//! name on the way to such a path is a mount point, and the kernel lets nobody remove or rename a
//! name that is a mount point anywhere in their namespace. Down there, these pins split no folder
//! into two file systems, and a nested sandbox cannot shed them by changing its root.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags, mkdirat, openat,
    openat2, statx,
};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, fsconfig_create, fsmount, fsopen, mount, mount_bind, mount_change, move_mount,
    open_tree,
};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::ttyname;

use super::super::id_mapped::IdMappedMount;
use super::super::identity::{Identity, Kind, STAND_IN_NAME};
use super::super::sys;

// What the store holds.
pub(super) const TRUST: &str = "trust";
pub(super) const RESOLV_CONF: &str = "resolv.conf";
pub(super) const HOSTS: &str = "hosts";
pub(super) const PASSWD: &str = "passwd";
pub(super) const GROUP: &str = "group";

pub(in super::super) struct Layers {
    lower: OwnedFd,
    /// A file system in memory, for what is laid over the host's files.
    store: OwnedFd,
    pub(super) store_device: (u32, u32),
    masks: usize,
}

impl Layers {
    /// Makes the upper layer this process's root, with a fresh `/proc`.
    pub(in super::super) fn build(loans: Vec<IdMappedMount>) -> anyhow::Result<Self> {
        let propagation = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
        mount_change("/", propagation).context("cannot change mounts")?;
        for loan in loans {
            let folder = loan.folder.clone();
            loan.attach()
                .with_context(|| format!("cannot lend {}", folder.display()))?;
        }
        let layers = Self::stack().context("cannot copy the mounts")?;
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        mount("proc", "/proc", "proc", flags, None).context("cannot mount /proc")?;
        hide_other_terminals().context("cannot mount /dev/pts")?;
        Ok(layers)
    }

    fn stack() -> io::Result<Self> {
        let lower = locate(CWD, Path::new("/"))?;
        let upper = copy(&lower)?;
        let tmpfs = fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&tmpfs)?;
        let store = fsmount(
            &tmpfs,
            FsMountFlags::FSMOUNT_CLOEXEC,
            MountAttrFlags::MOUNT_ATTR_NOSUID,
        )?;
        // It has to be mounted somewhere to be copied from, and nothing will look here.
        attach(&store, locate(&lower, Path::new("proc"))?)?;
        attach(&upper, &lower)?;
        rustix::process::fchdir(&upper)?;
        rustix::process::chroot(".")?;
        let found = statx(&store, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
        Ok(Self {
            lower,
            store,
            store_device: (found.stx_dev_major, found.stx_dev_minor),
            masks: 0,
        })
    }

    /// Writes the sandbox's own versions of the system's files.
    pub(in super::super) fn stock(&self, identity: &Identity) -> io::Result<()> {
        self.make_folder(TRUST.as_ref())?;
        // The stub answers every name, so a search domain would always match.
        self.make_file(RESOLV_CONF.as_ref(), b"nameserver 127.0.0.1\nsearch .\n")?;
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let machine = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        self.make_file(
            HOSTS.as_ref(),
            local_hosts(&read("/etc/hosts"), &machine).as_bytes(),
        )?;
        if let Identity {
            uid,
            gid,
            kind: Kind::StandIn,
            ..
        } = identity
        {
            // ssh and the JVM take the home folder from here.
            let home = identity.home.as_ref().and_then(|home| home.to_str());
            let home = home
                .filter(|home| !home.contains([':', '\n']))
                .unwrap_or("/");
            let user = format!(
                "{}\n{STAND_IN_NAME}:x:{uid}:{gid}::{home}:/bin/bash\n",
                read("/etc/passwd").trim_end()
            );
            let group = format!(
                "{}\n{STAND_IN_NAME}:x:{gid}:\n",
                read("/etc/group").trim_end()
            );
            self.make_file(PASSWD.as_ref(), user.as_bytes())?;
            self.make_file(GROUP.as_ref(), group.as_bytes())?;
        }
        Ok(())
    }

    pub(in super::super) fn add_trust_file(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        self.make_file(&Path::new(TRUST).join(name), contents)
    }

    /// Keeps `path` from being removed or renamed. False if it already was.
    pub(super) fn pin(&self, path: &Path) -> io::Result<bool> {
        let name = locate(&self.lower, path.strip_prefix("/").unwrap_or(path))?;
        let is_new = !is_mount(&name)?;
        if is_new {
            attach(&copy(&name)?, name)?;
        }
        Ok(is_new)
    }

    pub(super) fn make_read_only(&self, path: &Path) -> io::Result<()> {
        let target = locate(CWD, path)?;
        match is_mount(&target)? {
            true => seal(&target),
            false => attach(&sealed_copy(&target)?, target),
        }
    }

    pub(super) fn replace(&self, path: &Path, by: &Path) -> io::Result<()> {
        attach(&sealed_copy(&locate(&self.store, by)?)?, locate(CWD, path)?)
    }

    /// Covers `path` with an empty file, or with a folder that has just the paths `kept` in it.
    pub(super) fn hide(&mut self, path: &Path, kept: &[PathBuf]) -> io::Result<()> {
        self.masks += 1;
        let mask = PathBuf::from(self.masks.to_string());
        self.make_like(path, &mask)?;
        let mut copies = Vec::new();
        for kept in kept {
            if let Ok(inner) = kept.strip_prefix(path) {
                self.make_like(kept, &mask.join(inner))?;
                copies.push((sealed_copy(&locate(CWD, kept)?)?, kept));
            }
        }
        self.replace(path, &mask)?;
        copies
            .into_iter()
            .try_for_each(|(copy, kept)| attach(&copy, locate(CWD, kept)?))
    }

    fn make_like(&self, model: &Path, name: &Path) -> io::Result<()> {
        let parents: Vec<_> = name
            .ancestors()
            .skip(1)
            .filter(|parent| parent.file_name().is_some())
            .collect();
        parents
            .into_iter()
            .rev()
            .try_for_each(|parent| self.make_folder(parent))?;
        if model.is_dir() {
            self.make_folder(name)
        } else {
            self.make_file(name, b"")
        }
    }

    fn make_folder(&self, name: &Path) -> io::Result<()> {
        match mkdirat(&self.store, name, Mode::RWXU) {
            Err(Errno::EXIST) => Ok(()),
            made => Ok(made?),
        }
    }

    fn make_file(&self, name: &Path, contents: &[u8]) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
        File::from(openat(&self.store, name, flags, Mode::RUSR | Mode::WUSR)?).write_all(contents)
    }
}

/// What is typed into any of the user's terminals could be read there. The command's own gets the
/// name `/dev/console`, as in a container.
fn hide_other_terminals() -> io::Result<()> {
    if !Path::new("/dev/pts").is_dir() {
        return Ok(());
    }
    let own = [stdin(), stdout(), stderr()]
        .into_iter()
        .find_map(|stream| ttyname(stream, []).ok());
    if let Some(own) = own {
        // Without a name, it still works as a stream and as /dev/tty.
        let _ = mount_bind(own, "/dev/console");
    }
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    Ok(mount(
        "devpts",
        "/dev/pts",
        "devpts",
        flags,
        c"ptmxmode=0666,mode=0620",
    )?)
}

/// The loopback entries alone. Any other name must come to the stub, or the gate would see only
/// its address.
fn local_hosts(hosts: &str, machine: &str) -> String {
    let is_local = |line: &&str| {
        let address = line
            .split_whitespace()
            .next()
            .and_then(|word| word.parse::<IpAddr>().ok());
        address.is_some_and(|address| address.is_loopback())
    };
    let own = format!("127.0.0.1 {machine}");
    hosts
        .lines()
        .filter(is_local)
        .chain([&*own, ""])
        .collect::<Vec<_>>()
        .join("\n")
}

/// Opens the very name, and fails if a link has been put on the way to it.
fn locate(start: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat2(
        start,
        path,
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?)
}

fn is_mount(name: &OwnedFd) -> io::Result<bool> {
    let found = statx(name, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
    Ok(found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

fn copy(source: &OwnedFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(open_tree(
        source,
        "",
        flags | OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE,
    )?)
}

fn sealed_copy(source: &OwnedFd) -> io::Result<OwnedFd> {
    let copy = copy(source)?;
    seal(&copy).map(|()| copy)
}

fn seal(mount: &OwnedFd) -> io::Result<()> {
    let attr_set = libc::MOUNT_ATTR_RDONLY;
    let change = libc::mount_attr {
        attr_set,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    sys::set_mount(mount, libc::AT_RECURSIVE, &change)
}

fn attach(mount: &OwnedFd, target: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(mount, "", target, "", flags)?)
}
