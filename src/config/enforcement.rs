//! `enforcement`, and the managed policy's say in it.

use super::layer::LayerKind;
use super::stack::Stack;
use crate::policy::{Enforcement, Policy};

impl Stack<'_> {
    pub(super) fn set_enforcement(&mut self, policy: &mut Policy) {
        let layers = self.layers;
        let top = |is_managed: bool| {
            (layers.iter().rev())
                .filter(|(layer, _)| layer.kind != LayerKind::Default)
                .filter(|(layer, _)| layer.is_managed() == is_managed)
                .find_map(|(layer, file)| Some((layer, file.enforcement?)))
        };
        let observer = match (top(true), top(false)) {
            // As with `mode`, the managed policy has no cause to loosen what a user asks for.
            (_, Some((_, Enforcement::Enforce))) => None,
            (Some((managed, Enforcement::Observe)), _) => Some(managed),
            (_, None) => None,
            (Some(_), Some((layer, _))) => {
                self.outranks(layer, "enforcement = \"observe\"", "\"enforce\"");
                None
            }
            (None, Some((layer, _))) if policy.managed_only => {
                let demand = "managed_allowed_domains_only";
                self.outranks(layer, "enforcement = \"observe\"", demand);
                None
            }
            (None, Some((layer, _))) => Some(layer),
        };
        if let Some(layer) = observer {
            policy.enforcement = Enforcement::Observe;
            policy.observed_by_managed = layer.is_managed();
            self.warnings.push(format!(
                "NOT ENFORCING: {} sets enforcement = \"observe\", so what the allowlist and the \
                 rules would refuse is let through, and logged with would_deny",
                layer.name
            ));
        }
    }
}
