//! The policy that `egressgate init` writes.

use super::Registries;
use super::draft::{allow_rule, comment, list};

/// A package manager's registries, and the user's answer.
pub struct Offer {
    /// What was offered.
    pub registries: Registries,
    /// If not, its rule is written as a comment.
    pub accepted: bool,
}

/// A commented policy that allows nothing but downloads from the accepted registries.
pub fn starter(offers: &[Offer]) -> String {
    let mut policy = String::from(include_str!("starter.toml"));
    for Offer {
        registries,
        accepted,
    } in offers
    {
        let rule = allow_rule(
            list(&registries.hosts),
            list(["GET", "HEAD"]),
            list([""; 0]),
        );
        policy += &format!(
            "\n# Downloads for {}, but no uploads.\n",
            registries.manager
        );
        policy += &if *accepted {
            rule
        } else {
            rule.lines().map(comment).collect()
        };
    }
    policy
}
