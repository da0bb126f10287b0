//! How far an allow rule's grant goes at a service that the gate understands.

use super::{Action, Policy, RequestAttrs, Rule};

/// What an allow rule leaves to the service check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grant {
    /// Nothing: the method and the path decide.
    Plain,
    /// The body must be a GraphQL query or a request for LFS downloads.
    Reads,
    /// Everything: the rule stands for a table such as `[[repositories]]`.
    Table,
}

impl Policy {
    /// The `only_reads` rule that allows this request, if nothing else does.
    pub(crate) fn read_only_rule<'a>(&'a self, attrs: &'a RequestAttrs) -> Option<&'a Rule> {
        let is_listed =
            self.listed(attrs.target()).is_some() && (!self.limited || attrs.only_reads());
        let has_wider_rule = || self.granting(attrs).any(|rule| rule.grant != Grant::Reads);
        (self.granting(attrs).next()).filter(|_| !is_listed && !has_wider_rule())
    }

    /// The rules that allow this request by naming its path. Only these add to a table's host.
    pub(crate) fn rules_naming<'a>(
        &'a self,
        attrs: &'a RequestAttrs,
    ) -> impl Iterator<Item = &'a Rule> {
        self.granting(attrs).filter(|rule| {
            let names_something = |path: &str| path.bytes().any(|b| !b"/*".contains(&b));
            rule.grant == Grant::Plain
                && rule.filter.paths.iter().any(|path| {
                    names_something(path.as_str()) && path.surely_matches(attrs.readings())
                })
        })
    }

    fn granting<'a>(&'a self, attrs: &'a RequestAttrs) -> impl Iterator<Item = &'a Rule> {
        let rules = self.rules_for(attrs.target()).map(|(rule, _)| rule);
        rules.filter(|rule| {
            rule.action == Action::Allow
                && (rule.managed || !self.limited_by_managed || attrs.only_reads())
                && rule.filter.surely_matches(attrs)
        })
    }
}
