//! Folders of hooks: what they hold, and the command's private copies of them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use crate::sandbox::linux::folder::Folder;
use crate::sandbox::linux::mounts::{Mounts, SET_ASIDE};

/// Hooks keep their helpers no deeper than this.
const MAX_DEPTH: usize = 6;

/// The command can install and run hooks in its copy, and the host never gets them.
pub(super) struct PrivateHooks {
    pub(super) path: PathBuf,
    copy: Folder,
    pub(super) at_start: BTreeMap<OsString, String>,
}

impl PrivateHooks {
    pub(super) fn mount(mounts: &Mounts, path: &Path) -> io::Result<Self> {
        let copy = mounts.new_folder()?;
        mounts.root.make_folder(path)?;
        if let Ok(real) = mounts.original(path) {
            // A hook that cannot be read cannot be run either.
            let _ = copy_tree(&real.into(), &copy, MAX_DEPTH);
        }
        mounts.bind(&copy, path)?;
        Ok(Self {
            path: path.into(),
            at_start: digests(&copy),
            copy,
        })
    }

    pub(super) fn notice(&self) -> Option<String> {
        let mut changed = digests(&self.copy);
        changed.retain(|name, digest| self.at_start.get(name) != Some(digest));
        let names = super::listed(changed.keys().map(|name| name.display()));
        (!changed.is_empty())
            .then(|| format!("Kept from the host's {}: {names}.", self.path.display()))
    }
}

/// A digest of each entry that git could run, or that a hook could call.
pub(super) fn digests(hooks: &Folder) -> BTreeMap<OsString, String> {
    entries(hooks)
        .map(|(name, kind)| (name.clone(), digest(hooks, name.as_ref(), kind, MAX_DEPTH)))
        .collect()
}

fn digest(folder: &Folder, path: &Path, kind: FileType, depth: usize) -> String {
    let contents = match kind {
        FileType::Symlink => folder
            .read_link(path)
            .map(|target| target.as_os_str().as_bytes().into()),
        FileType::Directory if depth > 0 => folder.entries(path).map(|mut entries| {
            entries.sort_by(|a, b| a.0.cmp(&b.0));
            let line = |(name, kind): (OsString, _)| {
                format!(
                    "{name:?} {}",
                    digest(folder, &path.join(&name), kind, depth - 1)
                )
            };
            entries
                .into_iter()
                .map(line)
                .collect::<String>()
                .into_bytes()
        }),
        _ => folder.read(path).map(|(contents, status)| {
            [&[u8::from(status.stx_mode & 0o111 != 0)], &contents[..]].concat()
        }),
    };
    format!("{kind:?} {}", super::digest(&contents.unwrap_or_default()))
}

fn entries(hooks: &Folder) -> impl Iterator<Item = (OsString, FileType)> {
    let entries = hooks
        .forcing("".as_ref(), || hooks.entries(""))
        .unwrap_or_default()
        .into_iter();
    entries.filter(|(name, _)| {
        let name = name.to_string_lossy();
        !name.ends_with(".sample") && !name.contains(SET_ASIDE)
    })
}

fn copy_tree(from: &Folder, to: &Folder, depth: usize) -> io::Result<()> {
    let copy = |(name, kind): (OsString, FileType)| match kind {
        FileType::Symlink => to.link(&name, &from.read_link(&name)?),
        FileType::Directory if depth > 0 => {
            copy_tree(&from.folder(&name)?, &to.make_folder(&name)?, depth - 1)
        }
        _ => from.read(&name).and_then(|(contents, status)| {
            to.write(&name, &contents, u32::from(status.stx_mode) & 0o777)
        }),
    };
    entries(from).map(copy).fold(Ok(()), Result::and)
}
