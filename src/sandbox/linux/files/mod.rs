//! The files that a workload may not read or change.

mod git;
mod guard;
mod layers;
mod placeholders;
mod rules;
mod walk;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(super) use guard::Guard;
pub(super) use layers::Layers;
pub(super) use placeholders::Placeholders;
pub(crate) use rules::Paths;
pub(super) use rules::{Places, rules};

/// What becomes of one path inside.
#[derive(Serialize, Deserialize)]
pub(super) struct Rule {
    /// Absolute. It may lead through links, and need not exist.
    path: OsString,
    cover: Cover,
}

#[derive(PartialEq, Eq, Serialize, Deserialize)]
enum Cover {
    /// It cannot be changed.
    ReadOnly(IfMissing),
    /// It cannot be removed or replaced.
    Pinned,
    /// It must not appear, and can have no placeholder.
    Forbidden,
    /// This file or folder of the sandbox's own is seen in its place.
    Replaced(String),
    /// It is empty, but for these paths in it.
    Hidden(Vec<OsString>),
}

/// How a read-only path that does not exist is kept from being made.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum IfMissing {
    /// It is not.
    DialAuthority,
    Placeholder,
    /// For a folder that the host may need during the run. It stays afterwards.
    MakeFolder,
}

impl Rule {
    fn new(path: impl Into<PathBuf>, cover: Cover) -> Self {
        let path = path.into();
        Self {
            path: std::path::absolute(&path).unwrap_or(path).into(),
            cover,
        }
    }

    fn path(&self) -> &Path {
        Path::new(&self.path)
    }
}
