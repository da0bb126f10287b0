//! Where the user's files are, and which of them may be read.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::sandbox::{Identity, IdentityKind};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// The absolute path in a variable.
pub(super) fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
}

/// `~/rest` or `$NAME/rest`. Nothing, if the variable is not set.
pub(super) fn expand(text: &str, home: &Path) -> Option<PathBuf> {
    let (start, rest) = text.split_once('/').unwrap_or((text, ""));
    let start = match start {
        "~" => home.into(),
        "" => "/".into(),
        "$XDG_CONFIG_HOME" => variable(&start[1..]).unwrap_or_else(|| home.join(".config")),
        "$XDG_DATA_HOME" => variable(&start[1..]).unwrap_or_else(|| home.join(".local/share")),
        "$CARGO_HOME" => variable(&start[1..]).unwrap_or_else(|| home.join(".cargo")),
        _ => variable(start.strip_prefix('$')?)?,
    };
    Some(start.join(rest).components().collect())
}

/// Root reads another user's settings, whose links must not lead it to files closed to that user.
pub(super) fn may_read(identity: &Identity, path: &Path) -> bool {
    path.metadata().is_ok_and(|found| {
        let is_open = !matches!(identity.kind, IdentityKind::Account { .. })
            || found.uid() == identity.uid
            || found.mode() & 0o004 != 0;
        found.is_file() && found.len() <= MAX_FILE_BYTES && is_open
    })
}
