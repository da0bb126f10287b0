//! Where the log's bytes go.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// The log's destination.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Destination {
    /// Standard output.
    Stdout,
    /// A file, which is appended to, or a named pipe or device.
    File(PathBuf),
}

impl std::fmt::Display for Destination {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Stdout => f.write_str("standard output"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// One open destination.
pub(super) struct Sink {
    file: File,
    mode: u32,
    /// The path to open again when the file there has been rotated.
    followed: Option<PathBuf>,
    /// Bytes that were taken from the queue and are not written yet.
    pub(super) unwritten: Vec<u8>,
    /// Bytes that were ever written.
    pub(super) written: u64,
    /// It is a regular file on a local disk, so a write waits for no reader and no server.
    pub(super) is_local_file: bool,
    /// The file ends in the middle of a line that this gate will not finish.
    is_torn: bool,
}

pub(super) const PRIVATE: u32 = 0o600;

impl Sink {
    /// `mode` is for a file that has to be made.
    pub(super) fn open(destination: &Destination, mode: u32) -> io::Result<Self> {
        let (file, is_torn): (File, _) = match destination {
            Destination::Stdout => (io::stdout().as_fd().try_clone_to_owned()?.into(), false),
            Destination::File(path) => {
                let file = (OpenOptions::new().append(true).create(true).mode(mode)).open(path)?;
                // The lock tells whoever prunes old logs that this one is live.
                let _ = file.try_lock_shared();
                let length = file.metadata()?.len();
                (file, ends_mid_line(path, length))
            }
        };
        Ok(Self {
            is_local_file: file.metadata()?.is_file() && is_on_local_disk(&file),
            file,
            mode,
            followed: None,
            unwritten: Vec::new(),
            written: 0,
            is_torn,
        })
    }

    /// Moves on to a new file whenever this one is renamed or removed. Not for a path that the
    /// workload might change, since it could then have any file appended to.
    pub(super) fn follow(&mut self, path: &Path) {
        let is_file = self.file.metadata().is_ok_and(|file| file.is_file());
        self.followed = is_file.then(|| path.into());
    }

    /// Until a new file can be opened, the old one stays in use.
    pub(super) fn reopen_if_rotated(&mut self) {
        let Some(path) = &self.followed else {
            return;
        };
        let identity = |file: std::fs::Metadata| (file.dev(), file.ino());
        if path.metadata().map(identity).ok() != self.file.metadata().map(identity).ok()
            && let Ok(fresh) = Self::open(&Destination::File(path.clone()), self.mode)
        {
            (self.file, self.is_torn) = (fresh.file, fresh.is_torn);
            self.is_local_file = fresh.is_local_file;
        }
    }

    /// Writes what is unwritten. After an error, the rest is kept.
    pub(super) fn drain(&mut self) -> io::Result<()> {
        if self.is_torn && !self.unwritten.is_empty() {
            self.file.write_all(b"\n")?;
            self.is_torn = false;
        }
        while !self.unwritten.is_empty() {
            match self.file.write(&self.unwritten) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    self.unwritten.drain(..written);
                    self.written += written as u64;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

fn ends_mid_line(path: &Path, length: u64) -> bool {
    let mut last = [0];
    length > 0
        && File::open(path)
            .and_then(|file| file.read_exact_at(&mut last, length - 1))
            .is_ok()
        && last != *b"\n"
}

#[cfg(target_os = "linux")]
fn is_on_local_disk(file: &File) -> bool {
    /// From statfs(2): ext4, XFS, Btrfs, F2FS, tmpfs and overlayfs; and ZFS.
    const LOCAL: [u32; 7] = [
        0xef53,
        0x5846_5342,
        0x9123_683e,
        0xf2f5_2010,
        0x0102_1994,
        0x794c_7630,
        0x2fc1_2fc1,
    ];
    rustix::fs::fstatfs(file).is_ok_and(|system| LOCAL.contains(&(system.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
fn is_on_local_disk(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_flags & libc::MNT_LOCAL as u32 != 0)
}
