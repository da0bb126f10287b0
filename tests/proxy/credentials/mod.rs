//! Aliases, and the secrets behind them.

mod encodings;
mod leaks;
mod misuse;
mod scrubbing;
mod sources;
mod swapping;

pub use sources::sent_secret;

use crate::support::{Gate, Setup};

pub const SECRET: &str = "sk-real-4f9a1c7e2b8d6053a9e1";
/// Not of the secret's length, so that a swap also changes lengths.
pub const ALIAS: &str = "sk-alias-00000000000000000000000001";

/// A credential `key` for `allowed.test`, and a second allowed host. `more` continues the
/// credential's table, and must name its hooks.
pub fn policy(more: &str) -> String {
    format!(
        "network.allowed_domains = ['allowed.test:*', 'other.test:*']
         [hooks.any]
         paths = ['/**']
         [credentials.key]
         env = 'API_KEY'
         alias = '{ALIAS}'
         hosts = ['allowed.test:*']
         {more}"
    )
}

/// A gate with that credential, behind a hook that passes everything.
pub fn keyed(more: &str) -> Setup {
    Gate::with(&policy(&format!("hooks = ['any']\n{more}"))).env("API_KEY", SECRET)
}
