//! The settings of Anthropic's sandbox-runtime.

use std::path::Path;

use serde_json::{Map, Value};

use super::settings::Settings;
use super::{Conversion, Import};
use crate::policy::{HostPattern, Ports};

/// Converts `.srt-settings.json`, or the `sandbox` object of Claude Code's settings.
pub fn srt(text: &str) -> anyhow::Result<Import> {
    let mut settings = Settings::new("", serde_json::from_str(text)?);
    let mut out = Conversion::default();
    // Tables are written in the order in which they are made.
    out.table(&["network"]);
    if settings.keys().iter().any(|key| key == "sandbox") {
        settings.within("sandbox", |sandbox| convert(sandbox, &mut out))?;
    } else {
        convert(&mut settings, &mut out)?;
    }
    out.finish("sandbox-runtime", settings.unused())
}

fn convert(settings: &mut Settings, out: &mut Conversion) -> anyhow::Result<()> {
    settings.within("network", |network| convert_network(network, out))?;
    let (mut hidden, read_only): (Vec<String>, _) = settings.within("filesystem", |files| {
        Ok((files.take("denyRead")?, files.take("denyWrite")?))
    })?;
    settings.within("credentials", |credentials| {
        for file in credentials.take::<Vec<Map<String, Value>>>("files")? {
            let mut file = Settings::new("credentials.files.", file);
            let path: String = file.take("path")?;
            if file.take::<String>("mode")? == "mask" {
                out.notes.push(format!(
                    "{path} is hidden, not masked: give its secret a [credentials] table"
                ));
            }
            hidden.push(path);
        }
        let variables = credentials.take::<Vec<Map<String, Value>>>("envVars")?;
        variables
            .into_iter()
            .try_for_each(|variable| convert_variable(variable, out))
    })?;
    set_paths(out, "hidden_paths", hidden);
    set_paths(out, "read_only_paths", read_only);
    Ok(())
}

fn convert_network(network: &mut Settings, out: &mut Conversion) -> anyhow::Result<()> {
    network
        .take::<Vec<String>>("allowedDomains")?
        .iter()
        .for_each(|entry| out.allow(entry));
    network
        .take::<Vec<String>>("deniedDomains")?
        .iter()
        .for_each(|entry| out.deny(entry));
    // The allowlist is strict here unless approval_policy says otherwise.
    network.take::<bool>("strictAllowlist")?;
    network.within("tlsTerminate", |tls| {
        let tunnels = grants(out, tls.take("excludeDomains")?);
        out.set_list(&["network"], "tunnel_domains", tunnels);
        Ok(())
    })?;
    network.within("parentProxy", |parent| {
        let (https, http): (Option<String>, Option<String>) =
            (parent.take("https")?, parent.take("http")?);
        if https.is_some() && http.is_some() && https != http {
            out.notes
                .push("parentProxy.https is used for plain HTTP too".into());
        }
        if let Some(url) = https.or(http) {
            out.set(&["network"], "upstream_proxy", url);
            let no_proxy: String = parent.take("noProxy")?;
            // Each stands for a name and all below it.
            let entries = no_proxy
                .split(',')
                .map(|entry| entry.trim().trim_start_matches(['*', '.']))
                .filter(|entry| !entry.is_empty());
            let tree = |entry: &str| {
                Some(format!("**.{entry}"))
                    .filter(|tree| HostPattern::parse(tree, Ports::Web).is_ok())
            };
            let bypass = grants(
                out,
                entries
                    .map(|entry| tree(entry).unwrap_or(entry.into()))
                    .collect(),
            );
            out.set_list(&["network"], "upstream_proxy_bypass", bypass);
        }
        Ok(())
    })?;
    set_paths(
        out,
        "allowed_unix_sockets",
        network.take("allowUnixSockets")?,
    );
    Ok(())
}

fn convert_variable(variable: Map<String, Value>, out: &mut Conversion) -> anyhow::Result<()> {
    let mut variable = Settings::new("credentials.envVars.", variable);
    let (name, mode): (String, String) = (variable.take("name")?, variable.take("mode")?);
    let hosts = grants(out, variable.take("injectHosts")?);
    if mode != "mask" || hosts.is_empty() || !variable.unused().is_empty() {
        out.notes.push(format!(
            "the workload would see {name}, since only a mask of the whole value with injectHosts can be converted: \
             unset it, or give it a [credentials] table"
        ));
        return Ok(());
    }
    let id = name.to_lowercase().replace('_', "-");
    let credential = ["credentials", &id];
    out.set(&credential, "env", &name);
    out.set(&credential, "optional", true);
    out.set_list(&credential, "hosts", hosts);
    out.set_list(&credential, "hooks", [&id]);
    out.set_list(&["hooks", &id], "paths", ["/**"]);
    out.notes.push(format!("{name} is swapped in the Authorization header only, and [hooks.{id}] passes every request: narrow it"));
    Ok(())
}

fn grants(out: &mut Conversion, entries: Vec<String>) -> Vec<HostPattern> {
    entries
        .iter()
        .filter_map(|entry| out.grant(entry))
        .collect()
}

fn set_paths(out: &mut Conversion, key: &str, paths: Vec<String>) {
    let paths = paths
        .iter()
        .map(|path| path.strip_suffix("/**").unwrap_or(path));
    let (patterns, plain): (Vec<_>, Vec<_>) =
        paths.partition(|path| path.contains(['*', '?', '[']));
    out.notes.extend(
        patterns
            .iter()
            .map(|path| format!("{path} is left out: {key} takes no wildcards")),
    );
    if plain
        .iter()
        .any(|path| !path.starts_with('~') && Path::new(path).is_relative())
    {
        out.notes.push(format!(
            "a relative path in {key} is relative to the policy file, so keep that in the project"
        ));
    }
    out.set_list(&["sandbox"], key, plain);
}
