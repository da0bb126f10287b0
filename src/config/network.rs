//! `[network]` and `[[rules]]`, made into a [`Policy`].

use std::sync::Arc;

use super::file::{File, Mode, Text};
use super::layer::{Layer, Result};
use super::stack::Stack;
use super::{ApprovalPolicy, ConfigError, CredentialSpec, HookSpec, ModelSettings};
use crate::policy::{Action, Entry, Grant, List, Policy, Ports, Rule, Scope};

/// Hosts in the three lists and in rules, over all layers.
const MAX_ENTRIES: usize = 100_000;

impl Stack<'_> {
    pub(super) fn policy(
        &mut self,
        approvals: ApprovalPolicy,
        credentials: &[CredentialSpec],
        hooks: &[HookSpec],
        models: &ModelSettings,
    ) -> Result<Policy> {
        self.check_size()?;
        let mut policy = self
            .gate
            .map_or_else(Policy::default, |gate| Policy::over(&gate.policy));
        policy.asks = approvals == ApprovalPolicy::OnRequest;
        policy.managed_only = self.managed_only();
        for (layer, file) in self.layers {
            // The managed policy can tighten the mode. It has no cause to loosen it.
            match (
                file.network.mode.map(|mode| mode == Mode::Limited),
                layer.is_managed(),
            ) {
                (Some(true), true) => (policy.limited, policy.limited_by_managed) = (true, true),
                (Some(limited), false) => policy.limited = limited,
                _ => {}
            }
        }
        let message = self.top(|file| file.network.unlisted_message.as_deref());
        policy.unlisted_message = message.map(|(_, text)| text.trim().into());
        self.set_enforcement(&mut policy);
        for (layer, file) in self.own_layers() {
            self.add_layer(&mut policy, layer, file)?;
            self.add_table_rules(&mut policy, layer, file)?;
            self.add_mcp_rules(&mut policy, layer, file)?;
        }

        for (hosts, _) in &models.apis {
            policy.inspected.insert(hosts, "[models]".into());
        }
        let with_credentials = credentials
            .iter()
            .map(|c| ("credentials", &c.name, &c.hosts));
        let with_hooks = hooks.iter().map(|hook| ("hooks", &hook.name, &hook.hosts));
        for (table, name, hosts) in with_credentials.chain(with_hooks) {
            for pattern in hosts {
                policy
                    .inspected
                    .insert(pattern, format!("[{table}.{name}]").into());
            }
        }
        let tunnels = self.own_layers().flat_map(|(layer, file)| {
            (file.network.tunnel_domains.iter()).map(move |text| (layer, text))
        });
        for (layer, text) in tunnels {
            let entry = entry(layer, text, List::Tunnel)?;
            // A tunnel carries any request, so it would undo a managed limited mode.
            if !self.may_grant(layer)
                || (policy.limited_by_managed
                    && !self.outranks(layer, "tunnel_domains", "mode = \"limited\""))
            {
                continue;
            }
            if let Scope::Exact(host) = &entry.pattern.scope
                && let Some((_, table)) = (policy.parts())
                    .flat_map(|part| part.inspected.on_any_port(host))
                    .find(|(ports, _)| ports.overlaps(entry.pattern.ports))
            {
                let cause = format!(
                    "{} cannot be in tunnel_domains, because {table} needs it inspected; \
                     give the two different ports, or remove one",
                    entry.pattern
                );
                return Err(layer.error(text, cause));
            }
            policy.add_entry(entry);
        }
        Ok(policy)
    }

    fn add_layer(&mut self, policy: &mut Policy, layer: &Layer, file: &File) -> Result<()> {
        let network = &file.network;
        let grants = !network.allowed_domains.is_empty()
            || !network.allowed_networks.is_empty()
            || file.rules.iter().any(|rule| rule.action == Action::Allow);
        let grants = grants && self.may_grant(layer);
        for text in &network.allowed_domains {
            let entry = entry(layer, text, List::Allowed)?;
            if grants {
                policy.add_entry(entry);
            }
        }
        for text in &network.denied_domains {
            policy.add_entry(entry(layer, text, List::Denied)?);
        }
        for text in &network.allowed_networks {
            policy
                .networks
                .extend(Some(layer.network(text)?).filter(|_| grants));
        }
        for table in &file.rules {
            let allows = table.action == Action::Allow;
            if table.only_reads && !allows {
                return Err(layer.error(table, "only an allow rule can have only_reads"));
            }
            let rule = Rule {
                hosts: layer.hosts(&table.hosts, if allows { Ports::Web } else { Ports::Any })?,
                filter: layer.filter(table.methods.as_ref(), table.paths.as_ref())?,
                action: table.action,
                grant: match table.only_reads {
                    true => Grant::Reads,
                    false => Grant::Plain,
                },
                message: table.message.clone(),
                managed: layer.is_managed(),
                label: layer.label(table, "[[rules]]"),
            };
            if grants || !allows {
                policy.add_rule(rule);
            }
        }
        for table in &file.expected_refusals {
            let filter = Arc::new(layer.filter(table.methods.as_ref(), table.paths.as_ref())?);
            for pattern in layer.hosts(&table.hosts, Ports::Any)? {
                policy.expected_refusals.insert(&pattern, filter.clone());
            }
        }
        Ok(())
    }

    fn check_size(&self) -> Result<()> {
        let mut count = 0;
        for (layer, File { network, rules, .. }) in self.layers {
            count += network.allowed_domains.len()
                + network.denied_domains.len()
                + network.tunnel_domains.len()
                + rules.iter().map(|rule| rule.hosts.len()).sum::<usize>();
            if count > MAX_ENTRIES {
                let cause = format!("the policy has {count} entries, over the limit of 100,000");
                return Err(ConfigError::new(&layer.name, cause));
            }
        }
        Ok(())
    }
}

fn entry(layer: &Layer, text: &Text, list: List) -> Result<Entry> {
    let (key, unstated) = match list {
        List::Allowed => ("allowed_domains", Ports::Web),
        List::Denied => ("denied_domains", Ports::Any),
        List::Tunnel => ("tunnel_domains", Ports::Web),
    };
    Ok(Entry {
        list,
        pattern: layer.host(text, unstated)?,
        managed: layer.is_managed(),
        label: layer.label(text, format_args!("{key}: {}", text.trim())),
    })
}
