//! Folders of hooks: what they hold, and the command's private copies of them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use crate::sandbox::linux::folder::Folder;
use crate::sandbox::linux::mounts::{Mounts, SET_ASIDE, set_aside_name};

/// Hooks keep their helpers no deeper than this.
const MAX_DEPTH: usize = 6;

/// The command can install and run hooks in its copy, and the host's git never runs them.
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
            let _ = copy_tree(&real.into(), &copy, MAX_DEPTH, false);
        }
        mounts.bind(&copy, path)?;
        Ok(Self {
            path: path.into(),
            at_start: digests(&copy),
            copy,
        })
    }

    /// Saves the changed files beside the real ones. Returns what the user should know.
    pub(super) fn close(&self, mounts: &Mounts) -> Option<String> {
        let mut changed = digests(&self.copy);
        changed.retain(|name, digest| self.at_start.get(name) != Some(digest));
        if changed.is_empty() {
            return None;
        }
        let names = super::listed(changed.keys().map(|name| name.display()));
        let notice = format!("Kept from the host's {}: {names}.", self.path.display());
        // What is in a git folder or is all ignored, as husky's is, a tool has installed.
        let git_folders = &mounts.view.repository.git_folders;
        if !mounts.view.is_writable(&self.path)
            || git_folders.iter().any(|git| self.path.starts_with(git))
            || self
                .copy
                .read(".gitignore")
                .is_ok_and(|(text, _)| text.trim_ascii() == b"*")
        {
            return Some(notice);
        }
        let saved = mounts
            .original(&self.path)
            .map(Folder::from)
            .and_then(|real| {
                let save = |(name, kind): (OsString, _)| {
                    let new_name = set_aside_name(name.as_ref());
                    copy(
                        [&self.copy, &real],
                        [&name, &new_name],
                        kind,
                        MAX_DEPTH,
                        true,
                    )
                };
                let entries = entries(&self.copy).filter(|(name, _)| changed.contains_key(name));
                entries.map(save).fold(Ok(()), Result::and)
            });
        Some(match saved {
            Ok(()) => format!("{notice} Each is saved there as NAME{SET_ASIDE}XXXXXX."),
            Err(error) => format!("{notice} Not all could be saved: {error}."),
        })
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

fn copy_tree(from: &Folder, to: &Folder, depth: usize, as_text: bool) -> io::Result<()> {
    entries(from)
        .map(|(name, kind)| copy([from, to], [&name, &name], kind, depth, as_text))
        .fold(Ok(()), Result::and)
}

/// With `as_text`, the copy is neither executable nor a link.
fn copy(
    [from, to]: [&Folder; 2],
    [name, new_name]: [&OsStr; 2],
    kind: FileType,
    depth: usize,
    as_text: bool,
) -> io::Result<()> {
    match kind {
        FileType::Symlink if as_text => to.write(
            new_name,
            from.read_link(name)?.as_os_str().as_bytes(),
            0o600,
        ),
        FileType::Symlink => to.link(new_name, &from.read_link(name)?),
        FileType::Directory if depth > 0 => copy_tree(
            &from.folder(name)?,
            &to.make_folder(new_name)?,
            depth - 1,
            as_text,
        ),
        _ => {
            let (contents, status) = from.read(name)?;
            let mask = if as_text { 0o666 } else { 0o777 };
            to.write(new_name, &contents, u32::from(status.stx_mode) & mask)
        }
    }
}
