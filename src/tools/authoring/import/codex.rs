//! Codex's `config.toml` and `requirements.toml`.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail, ensure};
use serde::Deserialize;

use super::settings::Settings;
use super::{Conversion, Import};
use crate::policy::Ports;

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Access {
    Allow,
    Deny,
    None,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Full,
    Limited,
}

/// The network settings of a profile, with those of the profiles that it extends beneath.
#[derive(Default)]
struct Network {
    enabled: Option<bool>,
    mode: Option<Mode>,
    domains: BTreeMap<String, Access>,
    sockets: BTreeMap<String, Access>,
}

/// Converts the permission profile `profile`, by default the one that Codex would use.
pub fn codex(text: &str, profile: Option<&str>) -> anyhow::Result<Import> {
    // The error's own Display quotes the line, and these settings may hold secrets.
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = 1 + before.filter(|&byte| byte == b'\n').count();
        anyhow!("line {line}: {}", error.message().trim())
    })?;
    let mut settings = Settings::new("", serde_json::from_value(serde_json::to_value(table)?)?);
    let mut out = Conversion::default();
    let mut network = Network::default();

    settings.within("experimental_network", |managed| network.read(managed))?;
    let default: Option<String> = settings.take("default_permissions")?;
    settings.within("permissions", |profiles| {
        network.read_profile(profiles, profile.map(String::from).or(default))
    })?;
    settings.within("network", |top_level| {
        if !top_level.keys().is_empty() {
            out.notes
                .push("[network] is imported, although Codex 0.177 ignores it".into());
        }
        network.read(top_level)
    })?;
    approvals(&mut settings, &mut out)?;

    if network.enabled == Some(false) {
        out.notes
            .push("the allowed hosts are left out, because the network has enabled = false".into());
    }
    for (entry, access) in &network.domains {
        match access {
            Access::Allow if network.enabled != Some(false) => out.allow(entry),
            Access::Deny => out.deny(entry),
            _ => {}
        }
    }
    // Codex ignores an entry's port.
    out.denied
        .iter_mut()
        .for_each(|pattern| pattern.ports = Ports::Any);
    if out
        .allowed
        .iter()
        .any(|pattern| matches!(pattern.ports, Ports::One(_)))
    {
        out.notes.push(
            "a host with a port is allowed on that port alone, whereas Codex ignores the port"
                .into(),
        );
    }
    if network.mode == Some(Mode::Limited) {
        out.set(&["network"], "mode", "limited");
    }
    let sockets = network
        .sockets
        .iter()
        .filter(|(_, access)| **access == Access::Allow);
    out.set_list(
        &["sandbox"],
        "allowed_unix_sockets",
        sockets.map(|(path, _)| path),
    );
    out.notes
        .push("to run Codex itself under this policy, add --preset codex".into());
    out.finish("Codex", settings.unused())
}

impl Network {
    fn read_profile(
        &mut self,
        profiles: &mut Settings,
        chosen: Option<String>,
    ) -> anyhow::Result<()> {
        let names = profiles.keys();
        let mut next = match (chosen, names.as_slice()) {
            (None, [only]) => Some(only.clone()),
            (None, [_, _, ..]) => bail!(
                "default_permissions is not set: choose one of {} with --profile",
                names.join(", ")
            ),
            (chosen, _) => chosen,
        };
        // Codex's own profiles, such as :workspace, list no hosts.
        while let Some(name) = next.take().filter(|name| !name.starts_with(':')) {
            ensure!(names.contains(&name), "there is no [permissions.{name}]");
            next = profiles.within(&name, |profile| {
                profile.within("network", |network| self.read(network))?;
                profile.take("extends")
            })?;
        }
        Ok(())
    }

    /// What was read earlier wins, except that a denial always holds.
    fn read(&mut self, settings: &mut Settings) -> anyhow::Result<()> {
        self.enabled = self.enabled.or(settings.take("enabled")?);
        self.mode = self.mode.or(settings.take("mode")?);
        let mut domains = Vec::from_iter(settings.take::<BTreeMap<String, Access>>("domains")?);
        for (key, access) in [
            ("allowed_domains", Access::Allow),
            ("denied_domains", Access::Deny),
        ] {
            domains.extend(
                settings
                    .take::<Vec<String>>(key)?
                    .into_iter()
                    .map(|entry| (entry, access)),
            );
        }
        for (entry, access) in domains {
            let kept = self.domains.entry(entry).or_insert(access);
            if access == Access::Deny {
                *kept = access;
            }
        }
        for (path, access) in settings.take::<BTreeMap<String, Access>>("unix_sockets")? {
            self.sockets.entry(path).or_insert(access);
        }
        Ok(())
    }
}

fn approvals(settings: &mut Settings, out: &mut Conversion) -> anyhow::Result<()> {
    match settings.take::<serde_json::Value>("approval_policy")? {
        serde_json::Value::Null => {}
        policy => match policy.as_str() {
            Some(same @ ("never" | "on-request")) => out.set(&[], "approval_policy", same),
            Some(other @ ("untrusted" | "on-failure")) => {
                out.set(&[], "approval_policy", "on-request");
                out.notes
                    .push(format!("approval_policy {other} becomes on-request"));
            }
            _ => out
                .notes
                .push("this approval_policy has no equivalent, so nothing is asked".into()),
        },
    }
    if settings
        .take::<Option<String>>("approvals_reviewer")?
        .is_some_and(|reviewer| reviewer != "user")
    {
        out.notes.push("approvals_reviewer is left as the user: \"auto_review\" needs a model's url in [auto_review]".into());
    }
    Ok(())
}
