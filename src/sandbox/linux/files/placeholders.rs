//! Holds the place of protected paths that do not exist, so that the workload cannot make them.
//!
//! A placeholder is a link that leads nowhere, since an empty `.bash_profile` would hide
//! `.profile` from the user's shell. Runs share placeholders, and the last one out removes them.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

use super::walk::{End, Survey};
use super::{Cover, IfMissing, Rule};

/// Nothing can be made here.
pub(super) const PLACEHOLDER_TARGET: &str = "/proc/egressgate-placeholder/safe-to-delete";

/// The placeholders that this run relies on. Dropping it removes those that no other run does.
#[derive(Default)]
pub(in super::super) struct Placeholders {
    /// By the folder that they are in, on which each run holds a shared lock.
    folders: BTreeMap<PathBuf, (File, Vec<PathBuf>)>,
}

impl Placeholders {
    /// `may_write` says whether the workload could make a file in a folder.
    pub(in super::super) fn put(
        rules: &[Rule],
        may_write: impl Fn(&Path) -> bool,
    ) -> anyhow::Result<Self> {
        let (mut placeholders, mut survey) = (Self::default(), Survey::default());
        for rule in rules {
            let Cover::ReadOnly(if_missing) = rule.cover else {
                continue;
            };
            let mut walk = survey.walk(rule.path());
            let (path, if_missing) = match walk.end {
                End::Missing(path) => (path, if_missing),
                End::Placeholder => (walk.steps.pop().unwrap_or_default(), IfMissing::Placeholder),
                End::Found(_) => continue,
            };
            let nearest = path.ancestors().skip(1).find(|folder| folder.exists());
            let made = match if_missing {
                _ if !nearest.is_some_and(|folder| folder.is_dir() && may_write(folder)) => {
                    continue;
                }
                IfMissing::DialAuthority => continue,
                IfMissing::Placeholder => placeholders.hold(&path),
                IfMissing::MakeFolder => make_folders(&path),
            };
            match made {
                Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => {}
                made => made.with_context(|| format!("cannot protect {}", path.display()))?,
            }
            survey.forget(&path);
        }
        Ok(placeholders)
    }

    fn hold(&mut self, path: &Path) -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        let (_, held) = match self.folders.entry(folder.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                make_folders(folder)?;
                new.insert((share(folder)?, Vec::new()))
            }
        };
        held.push(path.into());
        make(path, |path| symlink(PLACEHOLDER_TARGET, path))
    }
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        for (lock, held) in self.folders.values() {
            // Letting go first leaves one of two runs that end together able to take it.
            if lock.unlock().is_ok() && lock.try_lock().is_ok() {
                for path in held.iter().filter(|path| is_placeholder(path)) {
                    let _ = fs::remove_file(path);
                }
                let _ = lock.unlock();
            }
        }
    }
}

/// Waits only briefly, since a workload can lock a folder too. If a placeholder goes, the run stops.
fn share(folder: &Path) -> io::Result<File> {
    let lock = File::open(folder)?;
    for _ in 0..1000 {
        match lock.try_lock_shared() {
            Err(fs::TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
            _ => break,
        }
    }
    Ok(lock)
}

/// What root makes in a user's folder becomes that user's.
fn make(path: &Path, create: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    match create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Ok(()) if rustix::process::geteuid().is_root() => {
            let folder = path.parent().unwrap_or(path).metadata()?;
            lchown(path, Some(folder.uid()), Some(folder.gid()))
        }
        other => other,
    }
}

fn make_folders(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path
        .ancestors()
        .take_while(|folder| !folder.exists())
        .collect();
    missing
        .into_iter()
        .rev()
        .try_for_each(|folder| make(folder, |path| DirBuilder::new().mode(0o700).create(path)))
}

fn is_placeholder(path: &Path) -> bool {
    path.read_link()
        .is_ok_and(|target| target == Path::new(PLACEHOLDER_TARGET))
}
