//! Stand-ins that look enough like a secret for clients that check.

use rand::distr::{Alphanumeric, SampleString};

/// Prefixes that say what kind of token follows, and nothing about its value. Longest first.
const PREFIXES: [&str; 24] = [
    "sk-ant-admin01-",
    "sk-ant-api03-",
    "sk-ant-oat01-",
    "github_pat_",
    "sk-svcacct-",
    "sk-admin-",
    "dckr_pat_",
    "sk-proj-",
    "sk_live_",
    "sk_test_",
    "sk-ant-",
    "glpat-",
    "pypi-",
    "xoxb-",
    "xoxp-",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "npm_",
    "AIza",
    "hf_",
    "sk-",
];

/// A random alias with the secret's length and well-known prefix.
pub(super) fn like(secret: &str) -> String {
    let leaves_room = |prefix: &&str| secret.len() >= prefix.len() + crate::config::MIN_SECRET_LEN;
    let prefix = known_prefix(secret.as_bytes())
        .filter(leaves_room)
        .unwrap_or_default();
    prefix.to_owned() + &Alphanumeric.sample_string(&mut rand::rng(), secret.len() - prefix.len())
}

pub(super) fn known_prefix(token: &[u8]) -> Option<&'static str> {
    PREFIXES
        .into_iter()
        .find(|prefix| token.starts_with(prefix.as_bytes()))
}
