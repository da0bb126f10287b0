//! `[clients.NAME]`: who shares a gate, and the config that each of them gets.

mod overlay;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::unknown;
use super::file::{File, Secret, Text};
use super::layer::{At, Layer, LayerKind, Result};
use super::stack::Stack;
use super::{Config, ConfigError, SecretSource};

/// A client of a shared gate. With both `token` and `networks`, it needs both.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Client {
    /// The proxy password that identifies it.
    token: Option<At<Secret>>,
    /// The CIDR ranges that it connects from.
    networks: Option<At<Vec<Text>>>,
    /// A policy file for this client alone, on top of the gate's.
    policy: Option<Text>,
}

/// One named client, without its token.
#[derive(Debug)]
pub(crate) struct ClientSpec {
    pub(crate) name: Arc<str>,
    pub(crate) token: Option<SecretSource>,
    /// Empty means anywhere.
    pub(crate) networks: Vec<IpNet>,
    /// The gate's layers and its own. An error here concerns no other client.
    pub(crate) config: Result<Arc<Config>>,
}

const MAX_NAME_LEN: usize = 64;

impl Config {
    /// The config of the client `name`.
    pub(crate) fn of_client(&self, name: &str) -> Result<&Arc<Self>> {
        let position = (self.clients).binary_search_by(|client| (*client.name).cmp(name));
        let position = position.map_err(|_| {
            let names = self.clients.iter().map(|client| &*client.name);
            ConfigError::new("[clients]", unknown("client", name, names))
        })?;
        self.clients[position].config.as_ref().map_err(Clone::clone)
    }

    /// The clients whose layers are valid.
    pub(crate) fn client_configs(&self) -> impl Iterator<Item = (&str, &Arc<Self>)> {
        (self.clients.iter()).filter_map(|c| Some((&*c.name, c.config.as_ref().ok()?)))
    }

    /// Validates the clients of `layers`, from which this config was made.
    pub(super) fn add_clients(&mut self, layers: &mut Vec<(Layer, File)>) -> Result<()> {
        let mut stack = Stack::new(layers, None)?;
        let declared = stack.clients()?;
        self.programs.extend(stack.programs);
        let mut clients = Vec::new();
        for client in declared {
            let config = (client.layer).and_then(|own| overlay::config(self, layers, own));
            clients.push(ClientSpec {
                name: client.name.into(),
                token: client.token,
                networks: client.networks,
                config: config.map(Arc::new),
            });
        }
        for ClientSpec { name, config, .. } in &clients {
            if let Ok(config) = config {
                self.programs.extend(config.programs.iter().cloned());
                let warnings = config.warnings.iter();
                (self.warnings).extend(warnings.map(|text| format!("client `{name}`: {text}")));
            }
        }
        self.clients = clients;
        Ok(())
    }
}

struct Declared {
    name: String,
    token: Option<SecretSource>,
    networks: Vec<IpNet>,
    layer: Result<Layer>,
}

impl Stack<'_> {
    fn clients(&mut self) -> Result<Vec<Declared>> {
        let mut tables = BTreeMap::new();
        for (layer, file) in self.layers {
            tables.extend((file.clients.iter()).map(|(name, table)| (name, (layer, table))));
        }
        let mut owners = HashMap::new();
        let mut declared = Vec::new();
        for (name, (layer, table)) in tables {
            let client = self.client(name, layer, table)?;
            for network in client.networks.iter().filter(|_| client.token.is_none()) {
                if let Some(other) = owners.insert(*network, name).filter(|other| *other != name) {
                    let cause = format!("clients `{name}` and `{other}` both have {network}");
                    return Err(layer.error(table, cause));
                }
            }
            declared.push(client);
        }
        Ok(declared)
    }

    fn client(&mut self, name: &str, layer: &Layer, table: &At<Client>) -> Result<Declared> {
        let invalid = |cause| Err(layer.error(table, format!("client `{name}` {cause}")));
        let is_plain = (name.bytes()).all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
        if !is_plain || !(1..=MAX_NAME_LEN).contains(&name.len()) {
            return invalid("needs a name of at most 64 letters, digits, or any of -_.");
        }
        if table.token.is_none() && table.networks.is_none() {
            return invalid("needs a `token` or `networks`, to be told from the others");
        }
        // `trust` vouches for one file, and would not cover the layers that it names.
        if layer.kind == LayerKind::Project {
            return invalid("cannot be in a project's policy; give the file with --config");
        }
        let gate_token = self.top(|file| file.serve.proxy_token.as_ref());
        if table.token.is_some()
            && !layer.is_managed()
            && gate_token.is_some_and(|(source, _)| source.is_managed())
        {
            return invalid("cannot have a `token`, as the managed policy sets proxy_token");
        }
        let token = table.token.as_ref().map(|token| self.secret(layer, token));
        let network = |text: &Text| Ok(layer.network(text)?.trunc());
        Ok(Declared {
            name: name.into(),
            token: token.transpose()?,
            networks: layer.items(table.networks.as_ref(), network)?,
            layer: match &table.policy {
                Some(path) => Layer::read_regular(LayerKind::Client, &layer.resolve(path)),
                None => Ok(Layer::from_text(LayerKind::Client, name, "")),
            },
        })
    }
}
