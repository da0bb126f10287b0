//! Patterns for the names of models and tools.

use super::path::glob;

/// A list of names such as `gpt-6*`, in which `*` stands for any text.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wildcards(Vec<String>);

impl Wildcards {
    pub(crate) fn new<'a>(patterns: impl IntoIterator<Item = &'a String>) -> Self {
        Self(patterns.into_iter().map(|p| p.trim().into()).collect())
    }

    pub(crate) fn patterns(&self) -> &[String] {
        &self.0
    }

    /// Whether one of them is `name`. Grants use this.
    pub(crate) fn matches(&self, name: &str) -> bool {
        self.matches_by(name, u8::eq)
    }

    /// Whether a server that ignores case would take one of them for `name`. Restrictions use this.
    pub(crate) fn may_match(&self, name: &str) -> bool {
        self.matches_by(name, u8::eq_ignore_ascii_case)
    }

    fn matches_by(&self, name: &str, same: fn(&u8, &u8) -> bool) -> bool {
        (self.0.iter()).any(|p| glob(p.as_bytes(), name.as_bytes(), |&b| b == b'*', same))
    }
}
