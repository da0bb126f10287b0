//! Aliases for the workload, and the secrets behind them.

mod alias;
mod claims;
mod client_token;
mod inspection;
mod known;
mod matcher;
mod secret;

use std::sync::Arc;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use percent_encoding::utf8_percent_encode;
use secrecy::{ExposeSecret, SecretString};

use claims::Claims;
use claims::Slot;
pub(crate) use claims::basic_login;
pub(crate) use client_token::{ClientToken, TokenDigest};
use inspection::Substitutions;
pub(crate) use inspection::{InspectedHead, Outbound};
use known::KnownSecrets;
pub use matcher::{LeakDetector, Scrubber, SecretMatcher};
use secret::LiveSecret;

use crate::config::{Config, ConfigError, CredentialSpec, ReviewBackend};
use crate::http::Head;
use crate::policy::{HostIndex, HostPattern, Ports, Reason, Refusal, Target};
use crate::proxy::hooks::Hooks;

/// The credentials of one policy, and the hooks that guard them. No secret is read anywhere else.
pub(crate) struct Vault {
    credentials: Vec<Arc<Credential>>,
    /// The automatic reviewer's key, and the alias that hides it.
    reviewer_key: Option<(LiveSecret, Arc<str>)>,
    proxy_token: Option<LiveSecret>,
    hooks: Hooks,
    known: Arc<KnownSecrets>,
    /// The hosts of every credential on the gate: one client may be shown what another sent there.
    guarded: Arc<HostIndex<()>>,
}

struct Credential {
    spec: CredentialSpec,
    alias: Arc<str>,
    secret: LiveSecret,
}

/// `Basic` logins are short. The bound keeps the scrubber's tables small.
const MAX_LOGIN_LEN: usize = 1024;

impl Vault {
    /// Fetches every secret. Aliases carry over from `previous`, since workloads hold them.
    pub(crate) async fn open(
        config: &Config,
        hooks: Hooks,
        checks_clients: bool,
        previous: Option<&Self>,
    ) -> Result<Self, ConfigError> {
        let failed = |location: &str| {
            let location = location.to_owned();
            move |error: anyhow::Error| ConfigError::new(location, format!("{error:#}"))
        };
        let known = match previous {
            Some(previous) => previous.known.clone(),
            None => Arc::new(KnownSecrets::new().map_err(failed("credentials"))?),
        };
        let mut vault = Self {
            credentials: Vec::new(),
            reviewer_key: None,
            proxy_token: None,
            hooks,
            known,
            guarded: Arc::new(guarded_hosts(config)),
        };
        if let Some(source) = config.serve.proxy_token.as_ref().filter(|_| checks_clients) {
            let token = LiveSecret::open(source).await;
            vault.proxy_token = Some(token.map_err(failed("[serve] proxy_token"))?);
        }
        vault.add(&config.credentials, previous).await?;
        if let Some(ReviewBackend::Model {
            api_key: Some(source),
            ..
        }) = config.auto_review.as_ref().map(|review| &review.backend)
        {
            let alias = previous.and_then(|p| Some(p.reviewer_key.as_ref()?.1.clone()));
            let key = vault.take_in(source, alias).await;
            vault.reviewer_key = Some(key.map_err(failed("[auto_review] api_key"))?);
        }
        Ok(vault)
    }

    /// A named client's vault: the gate's credentials, with which `config` starts, and its own.
    pub(crate) async fn for_client(
        &self,
        config: &Config,
        hooks: Hooks,
        previous: Option<&Self>,
    ) -> Result<Self, ConfigError> {
        let shared = self.credentials.len().min(config.credentials.len());
        let mut vault = Self {
            credentials: self.credentials[..shared].to_vec(),
            reviewer_key: None,
            proxy_token: None,
            hooks,
            known: self.known.clone(),
            guarded: self.guarded.clone(),
        };
        vault.add(&config.credentials[shared..], previous).await?;
        Ok(vault)
    }

    async fn add(
        &mut self,
        specs: &[CredentialSpec],
        previous: Option<&Self>,
    ) -> Result<(), ConfigError> {
        for spec in specs {
            let held =
                previous.and_then(|p| p.credentials.iter().find(|c| c.spec.name == spec.name));
            let alias = spec.alias.as_deref().map(Arc::from);
            let alias = alias.or(held.map(|c| c.alias.clone()));
            let (secret, alias) = self.take_in(&spec.source, alias).await.map_err(|error| {
                ConfigError::new(format!("credential `{}`", spec.name), format!("{error:#}"))
            })?;
            self.credentials.push(Arc::new(Credential {
                spec: spec.clone(),
                alias,
                secret,
            }));
        }
        Ok(())
    }

    pub(crate) fn hooks(&self) -> &Hooks {
        &self.hooks
    }

    /// Each credential's variable, with its alias.
    pub(crate) fn aliases(&self) -> Vec<(String, String)> {
        self.credentials
            .iter()
            .map(|c| (c.spec.env.clone(), c.alias.to_string()))
            .collect()
    }

    pub(crate) fn matcher(&self) -> Arc<SecretMatcher> {
        self.known.matcher()
    }

    pub(crate) async fn reviewer_key(&self) -> anyhow::Result<Option<Arc<SecretString>>> {
        match &self.reviewer_key {
            Some((secret, alias)) => self.reveal(secret, alias).await.map(Some),
            None => Ok(None),
        }
    }

    pub(crate) fn has_proxy_token(&self) -> bool {
        self.proxy_token.is_some()
    }

    pub(crate) async fn proxy_token(&self) -> anyhow::Result<Option<Arc<SecretString>>> {
        match &self.proxy_token {
            Some(token) => token.current().await.map(Some),
            None => Ok(None),
        }
    }

    /// Whether responses from `target` may hold a secret. A server is the same on every port.
    pub(crate) fn guards(&self, target: &Target) -> bool {
        self.guarded.covers(target)
    }

    fn claims(&self, head: &Head) -> Result<Claims, Refusal> {
        let matcher = self.matcher();
        if matcher.is_empty() {
            return Ok(Claims::default());
        }
        let intent = head.intent();
        let host = intent.target().host.bare();
        let line = [
            &host,
            intent.method().as_str(),
            intent.path(),
            head.query().unwrap_or(""),
        ];
        let in_header = |(name, value): (&http::HeaderName, &HeaderValue)| {
            matcher.found_in_name(name.as_ref()) || matcher.found_in_name(value.as_bytes())
        };
        if line
            .iter()
            .any(|part| matcher.found_in_name(part.as_bytes()))
            || head.headers().iter().any(in_header)
        {
            return Err(leak());
        }
        Claims::find(&self.credentials, head)
    }

    /// What replaces the aliases in `head`, and the matcher that takes it out of the response.
    async fn substitutions(
        &self,
        head: &Head,
        mut claims: Claims,
    ) -> anyhow::Result<(Substitutions, Arc<SecretMatcher>)> {
        let mut secrets = Substitutions::default();
        let mut swaps = Vec::new();
        // From the end of the query, so that one swap does not move the next.
        claims.0.sort_by_key(|(_, slot)| match slot {
            Slot::Query(range) => std::cmp::Reverse(range.start),
            _ => std::cmp::Reverse(0),
        });
        for (credential, slot) in claims.0 {
            let secret = self
                .reveal(&credential.secret, &credential.alias)
                .await
                .map_err(|error| {
                    tracing::error!("credential `{}`: {error:#}", credential.spec.name);
                    anyhow::anyhow!(
                        "the secret behind ${} cannot be fetched",
                        credential.spec.env
                    )
                })?;
            let (secret, alias) = (secret.expose_secret(), &*credential.alias);
            swaps.push((secret.to_owned(), alias.to_owned()));
            let (name, value) = match slot {
                Slot::Header { name, scheme } => (name, [&scheme, secret.as_bytes()].concat()),
                Slot::Basic {
                    name,
                    before,
                    after,
                } => {
                    ensure!(before.len() <= MAX_LOGIN_LEN, "the user name is over 1 KiB");
                    let login = |key: &str| {
                        BASE64_STANDARD.encode([&before, key.as_bytes(), &after].concat())
                    };
                    swaps.push((login(secret), login(alias)));
                    (name, format!("Basic {}", login(secret)).into())
                }
                Slot::Query(range) => {
                    let path = (secrets.path.as_ref()).unwrap_or(head.intent().path_and_query());
                    let mut query = path.query().unwrap_or_default().to_owned();
                    query.replace_range(
                        range,
                        &utf8_percent_encode(secret, matcher::RESERVED).to_string(),
                    );
                    secrets.path = Some(format!("{}?{query}", path.path()).try_into()?);
                    continue;
                }
            };
            let mut value = HeaderValue::try_from(value)?;
            value.set_sensitive(true);
            secrets.headers.push((name, value));
        }
        Ok((secrets, self.known.reversing(&swaps)?))
    }

    async fn take_in(
        &self,
        source: &crate::config::SecretSource,
        alias: Option<Arc<str>>,
    ) -> anyhow::Result<(LiveSecret, Arc<str>)> {
        let secret = LiveSecret::open(source).await?;
        let value = secret.current().await?;
        let alias = alias.unwrap_or_else(|| alias::like(value.expose_secret()).into());
        ensure!(
            !alias.contains(value.expose_secret()),
            "the secret is the alias; start the gate where the variable holds the real one"
        );
        self.known.learn(&value, &alias)?;
        Ok((secret, alias))
    }

    /// No value leaves the vault before the scrubber knows it.
    async fn reveal(
        &self,
        secret: &LiveSecret,
        alias: &Arc<str>,
    ) -> anyhow::Result<Arc<SecretString>> {
        let value = secret.current().await?;
        self.known.learn(&value, alias)?;
        Ok(value)
    }
}

impl Credential {
    fn serves(&self, target: &Target) -> bool {
        self.spec
            .hosts
            .iter()
            .any(|pattern| pattern.matches(target))
    }
}

fn guarded_hosts(config: &Config) -> HostIndex<()> {
    let of_clients = config
        .client_configs()
        .flat_map(|(_, client)| &client.credentials);
    let hosts = config
        .credentials
        .iter()
        .chain(of_clients)
        .flat_map(|spec| &spec.hosts);
    let mut index = HostIndex::default();
    for scope in std::collections::HashSet::<_>::from_iter(hosts.map(|host| &host.scope)) {
        let (scope, ports) = (scope.clone(), Ports::Any);
        index.insert(&HostPattern { scope, ports }, ());
    }
    index
}

pub(crate) fn leak() -> Refusal {
    Refusal::new(
        Reason::SecretLeak,
        "the request holds a real secret; only aliases may be used",
    )
}
