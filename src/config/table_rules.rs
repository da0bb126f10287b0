//! The rules that `[[repositories]]` and `[[registries]]` stand for.
//!
//! Each lets every request to a table's hosts go on to the service check, which then decides. A
//! table that may not grant has no rule, but its check still restricts.

use std::sync::Arc;

use super::file::File;
use super::layer::{Layer, Result};
use super::stack::Stack;
use super::{RegistryKind, registries, repositories};
use crate::policy::{Action, Filter, Grant, HostPattern, PathPattern, Policy, Ports, Rule};

impl Stack<'_> {
    pub(super) fn add_table_rules(
        &mut self,
        policy: &mut Policy,
        layer: &Layer,
        file: &File,
    ) -> Result<()> {
        for table in &file.repositories {
            let specs = repositories::specs_of(layer, table)?;
            // A tunnel for ssh would be a way round the table.
            for spec in &specs {
                let mut ssh = vec![HostPattern {
                    ports: Ports::One(22),
                    ..spec.host.clone()
                }];
                if spec.is_hosted_by_github() {
                    ssh.extend(HostPattern::parse("ssh.github.com", Ports::Any));
                    if let Ok(telemetry) = HostPattern::parse("cafe.github.com", Ports::Any) {
                        policy.expected_refusals.insert(&telemetry, Arc::default());
                    }
                }
                (ssh.iter()).for_each(|host| policy.inspected.insert(host, spec.label.clone()));
            }
            let hosts = specs.iter().flat_map(|spec| spec.hosts());
            let label = layer.label(table, "[[repositories]]");
            self.add_table_rule(policy, layer, hosts.map(|(host, _)| host), label);
        }
        for table in &file.registries {
            let spec = registries::spec_of(layer, table)?;
            self.add_table_rule(policy, layer, spec.hosts(), spec.label.clone());
            // `npm install` posts the dependency tree for an audit, and goes on if that is refused.
            if spec.kind == RegistryKind::Npm
                && let Ok(audits) =
                    PathPattern::parse(&format!("{}-/npm/v1/security/**", spec.index.path))
            {
                let filter = Filter {
                    methods: vec![http::Method::POST],
                    paths: vec![audits],
                };
                (policy.expected_refusals).insert(&spec.index.host(), Arc::new(filter));
            }
        }
        Ok(())
    }

    fn add_table_rule(
        &mut self,
        policy: &mut Policy,
        layer: &Layer,
        all_hosts: impl Iterator<Item = HostPattern>,
        label: Arc<str>,
    ) {
        let mut hosts = Vec::new();
        for host in all_hosts {
            if !hosts.contains(&host) {
                policy.inspected.insert(&host, label.clone());
                hosts.push(host);
            }
        }
        if self.may_grant(layer) {
            policy.add_rule(Rule {
                hosts,
                filter: Filter::default(),
                action: Action::Allow,
                grant: Grant::Table,
                message: None,
                managed: layer.is_managed(),
                label,
            });
        }
    }
}
