//! Patterns for names that have slashes in them: branches and repositories.

use super::path::glob;

/// Such as `agent/**`. `*` stays within a segment, and `**` is any number of them: at least one,
/// at the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NamePattern(String);

impl NamePattern {
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        for segment in text.split('/') {
            if matches!(segment, "" | "." | "..") {
                return Err("it has an empty segment, or one of dots; a/** is all that is below a");
            }
            if segment.contains("**") && segment != "**" {
                return Err("** must be a whole segment, as in agent/**");
            }
        }
        Ok(Self(text.into()))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        self.matches_by(name, u8::eq)
    }

    pub(crate) fn matches_ignoring_case(&self, name: &str) -> bool {
        self.matches_by(name, u8::eq_ignore_ascii_case)
    }

    fn matches_by(&self, name: &str, same: fn(&u8, &u8) -> bool) -> bool {
        let mut pattern = Vec::from_iter(self.0.split('/'));
        if pattern.last() == Some(&"**") {
            pattern.push("*");
        }
        glob(
            &pattern,
            &Vec::from_iter(name.split('/')),
            |&wanted| wanted == "**",
            |wanted, found| glob(wanted.as_bytes(), found.as_bytes(), |&b| b == b'*', same),
        )
    }
}
