//! One client's layer, on top of the gate's.
//!
//! The gate's hosts and rules are shared and not copied, so a client costs what its own layer does.

use crate::config::file::File;
use crate::config::layer::{Layer, LayerKind, Result};
use crate::config::{Config, ConfigError, CredentialSpec, sources};

/// Settings of the process, of which there is one for all clients.
const GATE_WIDE: [&str; 11] = [
    "approvals_reviewer",
    "auto_review.",
    "clients.",
    "dns.",
    "limits.",
    "log.",
    "network.upstream_proxy",
    "network.upstream_proxy_bypass",
    "sandbox.",
    "serve.",
    "tls.",
];

/// The config of `layers` with `own` among them. `layers` is left as it was.
pub(super) fn config(gate: &Config, layers: &mut Vec<(Layer, File)>, own: Layer) -> Result<Config> {
    let file = own.parse()?;
    check_keys(gate, &own, &file)?;
    let mut added = sources::presets(&own, &file, layers)?;
    for (_, preset) in &mut added {
        // They come from the gate's own variables, which may hold another client's secrets.
        preset.credentials.clear();
        preset
            .hooks
            .retain(|name, _| !gate.hooks.iter().any(|hook| hook.name == *name));
    }
    added.push((own, file));
    for (mut layer, file) in added {
        layer.for_client = true;
        let position = layers.partition_point(|(other, _)| other.kind <= layer.kind);
        layers.insert(position, (layer, file));
    }
    let config = Config::validate(layers, Some(gate));
    let own = layers.extract_if(.., |(layer, _)| layer.for_client);
    let own: Vec<_> = own.map(|(layer, _)| layer).collect();
    let mut config = config?;
    config.layers = own;
    config.warnings.retain(|text| !gate.warnings.contains(text));
    check_credentials(gate, &config)?;
    (config.credentials).splice(0..0, gate.credentials.iter().cloned());
    Ok(config)
}

fn check_keys(gate: &Config, layer: &Layer, file: &File) -> Result<()> {
    for setting in layer.settings() {
        let key = &setting.key;
        let covers = |wide: &&str| key == wide || (wide.ends_with('.') && key.starts_with(wide));
        if GATE_WIDE.iter().any(covers) {
            let cause = format!("`{key}` is for the whole gate, and cannot be in a client's layer");
            return Err(ConfigError::new(setting.place, cause));
        }
    }
    let taken = |name| format!("`{name}` is defined for the whole gate; choose another name");
    for (name, table) in &file.hooks {
        if gate.hooks.iter().any(|hook| hook.name == *name) {
            return Err(layer.error(table, taken(name)));
        }
    }
    for (name, table) in &file.credentials {
        if gate.credentials.iter().any(|shared| shared.name == *name) {
            return Err(layer.error(table, taken(name)));
        }
        // Two clients with the same `env` would otherwise get the same secret.
        if !table.names_source() {
            let cause = format!("credential `{name}` is a client's, so it must name its `secret`");
            return Err(layer.error(table, cause));
        }
    }
    Ok(())
}

/// A client gets the gate's variables and aliases too, so its own must differ from them.
fn check_credentials(gate: &Config, client: &Config) -> Result<()> {
    for own in &client.credentials {
        if let Some(shared) = gate.credentials.iter().find(|shared| clash(own, shared)) {
            let layer = client.layers.iter().find(|l| l.kind == LayerKind::Client);
            let cause = format!(
                "credential `{}` and the gate's `{}` have the same `env`, or one's `alias` holds the other's",
                own.name, shared.name
            );
            return Err(ConfigError::new(layer.map_or("", |l| &l.name), cause));
        }
    }
    Ok(())
}

fn clash(a: &CredentialSpec, b: &CredentialSpec) -> bool {
    let mut aliases = a.alias.iter().zip(&b.alias);
    a.env.iter().any(|name| b.env.contains(name))
        || aliases.any(|(a, b)| a.contains(b) || b.contains(a))
}
