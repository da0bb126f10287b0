//! `[credentials]` and `[hooks]`, validated.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;

use super::error::unknown;
use super::file::{self, File};
use super::layer::{At, Layer, LayerKind, Result};
use super::stack::Stack;
use crate::policy::{Filter, HostPattern, Ports};
use crate::util::program::PinnedProgram;

/// Anything shorter would turn up in ordinary text, and be refused or scrubbed there.
pub(crate) const MIN_SECRET_LEN: usize = 8;

/// One credential, without its secret.
#[derive(Clone, Debug)]
pub struct CredentialSpec {
    /// The name of its table.
    pub name: String,
    /// The variable in which the workload finds the alias.
    pub env: String,
    /// The hosts that may receive the secret.
    pub hosts: Vec<HostPattern>,
    /// The hooks that guard it, as positions in [`Config::hooks`](super::Config::hooks).
    pub hooks: Vec<usize>,
    /// Where the secret is.
    pub source: SecretSource,
    /// The alias, if it is fixed.
    pub alias: Option<String>,
    /// The headers in which the alias is swapped.
    pub headers: Vec<HeaderName>,
    /// The query parameters in which it is swapped.
    pub query: Vec<String>,
    /// Requests to its hosts must carry an alias.
    pub required: bool,
    /// Other values may pass in its headers.
    pub allow_foreign: bool,
}

/// Where the gate finds a secret.
#[derive(Clone, Debug)]
pub enum SecretSource {
    /// In its own environment.
    Env(String),
    /// In a file.
    File(PathBuf),
    /// In a program's output.
    Command {
        /// The program.
        program: Arc<PinnedProgram>,
        /// How long its answer is used.
        ttl: Option<Duration>,
    },
}

/// One hook.
#[derive(Clone, Debug)]
pub struct HookSpec {
    /// The name of its table.
    pub name: String,
    /// The methods and paths that pass.
    pub filter: Filter,
    /// Hosts whose every request it inspects.
    pub hosts: Vec<HostPattern>,
    /// A program that decides as well.
    pub program: Option<Arc<PinnedProgram>>,
    /// How long the program may take.
    pub timeout: Duration,
    /// It reads the request's body.
    pub body: bool,
    /// The program keeps running between requests.
    pub persistent: bool,
    /// The embedding program supplies a hook of this name.
    pub embedded: bool,
}

const HOOK_TIMEOUT: Duration = Duration::from_secs(5);

impl<'a> Stack<'a> {
    pub(super) fn hooks(&mut self) -> Result<Vec<HookSpec>> {
        let tables = self.by_name(|file| &file.hooks);
        tables
            .into_iter()
            .map(|(name, (layer, hook))| self.hook(name, layer, hook))
            .collect()
    }

    pub(super) fn credentials(&mut self, hooks: &[HookSpec]) -> Result<Vec<CredentialSpec>> {
        let mut tables: Vec<_> = self.by_name(|file| &file.credentials).into_iter().collect();
        tables.sort_by_key(|(_, (layer, _))| std::cmp::Reverse(layer.kind));
        let mut specs = Vec::<CredentialSpec>::new();
        for (name, (layer, table)) in tables {
            let spec = self.credential(name, layer, table, hooks)?;
            let is_set = std::env::var_os(&spec.env).is_some_and(|value| !value.is_empty());
            let rival = specs.iter().find(|other| {
                // The longer alias would be taken for a misuse of the shorter.
                let mut aliases = other.alias.iter().zip(&spec.alias);
                other.env == spec.env || aliases.any(|(a, b)| a.contains(b) || b.contains(a))
            });
            match rival {
                _ if table.optional && !is_set => {}
                // The user's own credential for a variable stands in for a preset's.
                Some(_) if layer.kind == LayerKind::Preset => {}
                Some(rival) => {
                    let cause = format!(
                        "credentials `{name}` and `{}` have the same `env`, or one's `alias` holds the other's",
                        rival.name
                    );
                    return Err(layer.error(table, cause));
                }
                None => specs.push(spec),
            }
        }
        specs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(specs)
    }

    /// An administrator who forgets `hosts` would believe in a check that never runs.
    pub(super) fn check_managed_hooks(
        &mut self,
        hooks: &[HookSpec],
        credentials: &[CredentialSpec],
    ) {
        for (position, hook) in hooks.iter().enumerate() {
            let guards = credentials.iter().any(|c| c.hooks.contains(&position));
            if let Some((layer, _)) = self.top(|file| file.hooks.get(&hook.name))
                && layer.is_managed()
                && layer.path.is_some()
                && hook.hosts.is_empty()
                && !guards
            {
                self.warnings.push(format!(
                    "{}: hook `{}` inspects nothing; hosts = [\"*\"] makes it mandatory for every request",
                    layer.name, hook.name
                ));
            }
        }
    }

    /// A higher layer's table replaces, whole, a lower one of the same name.
    fn by_name<T>(
        &self,
        key: fn(&'a File) -> &'a BTreeMap<String, T>,
    ) -> BTreeMap<&'a str, (&'a Layer, &'a T)> {
        let tables = self.own_layers().flat_map(|(layer, file)| {
            key(file)
                .iter()
                .map(move |(name, table)| (name.as_str(), (layer, table)))
        });
        tables.collect()
    }

    fn hook(&mut self, name: &str, layer: &Layer, table: &At<file::Hook>) -> Result<HookSpec> {
        let invalid = |cause| Err(layer.error(table, format!("hook `{name}` {cause}")));
        let filter = layer.filter(table.methods.as_ref(), table.paths.as_ref())?;
        let runs_code = table.command.is_some() || table.embedded;
        if !runs_code && filter.is_open() {
            return invalid("checks nothing; give it `methods`, `paths` or `command`");
        }
        if !runs_code && (table.body || table.persistent) {
            return invalid("has `body` or `persistent`, but no `command`");
        }
        if table.command.is_some()
            && !layer.is_managed()
            && self.is_set(|file| &file.allow_managed_hooks_only)
        {
            return invalid("runs a program, but the managed policy sets allow_managed_hooks_only");
        }
        Ok(HookSpec {
            name: name.into(),
            filter,
            hosts: layer.items(table.hosts.as_ref(), |text| layer.host(text, Ports::Any))?,
            program: table
                .command
                .as_ref()
                .map(|c| self.program(layer, c))
                .transpose()?,
            timeout: table
                .timeout
                .as_ref()
                .map_or(Ok(HOOK_TIMEOUT), |t| layer.duration(t))?,
            body: table.body,
            persistent: table.persistent,
            embedded: table.embedded,
        })
    }

    fn credential(
        &mut self,
        name: &str,
        layer: &Layer,
        table: &At<file::Credential>,
        hooks: &[HookSpec],
    ) -> Result<CredentialSpec> {
        let invalid = |cause| Err(layer.error(table, format!("credential `{name}` {cause}")));
        if table.hooks.is_empty() {
            return invalid("needs at least one hook in `hooks`: no secret leaves uninspected");
        }
        let is_another_layers = |wanted: &file::Text| {
            self.top(|file| file.hooks.get(wanted.trim()))
                .is_some_and(|(source, _)| !source.is_managed())
        };
        if layer.is_managed() && table.hooks.iter().any(is_another_layers) {
            return invalid("is managed, so its hooks must be in the managed policy too");
        }
        let hook = |wanted: &file::Text| {
            hooks
                .iter()
                .position(|hook| hook.name == wanted.trim())
                .ok_or_else(|| {
                    layer.error(
                        wanted,
                        unknown("hook", wanted, hooks.iter().map(|h| h.name.as_str())),
                    )
                })
        };
        let header = |text| layer.value(text, "a header for a secret", secret_header);
        let headers = match &table.headers {
            Some(names) => names.iter().map(header).collect::<Result<_>>()?,
            None => vec![http::header::AUTHORIZATION],
        };
        if headers.is_empty() && table.query.is_empty() {
            return invalid("has no `headers` and no `query`, so its alias is never swapped");
        }
        let env = layer.value(&table.env, "a variable's name", variable)?;
        Ok(CredentialSpec {
            name: name.into(),
            hosts: layer.hosts(&table.hosts, Ports::Web)?,
            hooks: table.hooks.iter().map(hook).collect::<Result<_>>()?,
            source: match &table.secret {
                Some(secret) => self.secret(layer, secret).map_err(|error| {
                    super::ConfigError::new(
                        error.place,
                        format!("credential `{name}`: {}", error.cause),
                    )
                })?,
                None => SecretSource::Env(env.clone()),
            },
            env,
            alias: table
                .alias
                .as_ref()
                .map(|a| layer.value(a, "an alias", alias))
                .transpose()?,
            headers,
            query: table.query.iter().map(|key| key.trim().into()).collect(),
            required: table.required,
            allow_foreign: table.allow_foreign,
        })
    }
}

fn variable(name: &str) -> std::result::Result<String, &'static str> {
    let is_word = name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    (is_word && name.starts_with(|c: char| !c.is_ascii_digit()))
        .then(|| name.into())
        .ok_or("it takes letters, digits and _, and no digit first")
}

fn alias(text: &str) -> std::result::Result<String, &'static str> {
    let is_plain = text
        .bytes()
        .all(|b| b.is_ascii_alphanumeric() || b"-._~".contains(&b));
    (is_plain && text.len() >= MIN_SECRET_LEN)
        .then(|| text.into())
        .ok_or("it takes at least 8 letters, digits, or any of -._~")
}

fn secret_header(name: &str) -> std::result::Result<HeaderName, String> {
    let name: HeaderName = name.parse().map_err(|_| "it is not a header's name")?;
    if crate::http::is_gate_header(&name) {
        return Err("the gate sets that header itself".into());
    }
    Ok(name)
}
