//! AWS's keys, from the environment or in the JSON of a `credential_process`.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use aws_sigv4::sign::v4::{calculate_signature, generate_signing_key};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::config::{AWS_VARIABLES, SecretSource};
use crate::proxy::credentials::alias::Aliases;
use crate::proxy::credentials::secret::{LiveSecret, Options, validated};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Keys {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<String>,
}

/// Real keys, or their aliases.
pub(super) struct KeyPair {
    id: String,
    secret: SecretString,
    session_token: Option<SecretString>,
    /// By scope. Deriving one costs more than the signature that it makes.
    signing_keys: quick_cache::sync::Cache<String, Arc<[u8]>>,
}

const MAX_SCOPES: usize = 32;

impl KeyPair {
    fn new(id: &str, secret: &str, session_token: Option<&str>) -> Self {
        Self {
            id: id.into(),
            secret: secret.into(),
            session_token: session_token.map(Into::into),
            signing_keys: quick_cache::sync::Cache::new(MAX_SCOPES),
        }
    }

    pub(super) fn of_aliases(aliases: &Aliases) -> Self {
        let id = format!("AKIA{}", aliases.derive("key id", "", 16).to_uppercase());
        Self::new(&id, &aliases.derive("secret", "", 40), None)
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn secret(&self) -> &str {
        self.secret.expose_secret()
    }

    pub(super) fn session_token(&self) -> Option<&str> {
        self.session_token
            .as_ref()
            .map(|token| token.expose_secret())
    }

    /// The signature of `text`. `scope` names the day, the region and the service.
    pub(super) fn sign(
        &self,
        scope: &str,
        (time, region, service): (SystemTime, &str, &str),
        text: &str,
    ) -> String {
        let key = self.signing_keys.get(scope).unwrap_or_else(|| {
            let key = Arc::<[u8]>::from(
                generate_signing_key(self.secret(), time, region, service).as_ref(),
            );
            self.signing_keys.insert(scope.into(), key.clone());
            key
        });
        calculate_signature(key, text.as_bytes())
    }
}

pub(super) fn open(
    source: &SecretSource,
    aliases: &Arc<Aliases>,
) -> anyhow::Result<LiveSecret<KeyPair>> {
    let is_usual = matches!(source, SecretSource::Env(name) if name == AWS_VARIABLES[1]);
    let aliases = aliases.clone();
    LiveSecret::new(source, Options::default(), move |text| {
        let keys = match is_usual {
            true => from_environment(text)?,
            false => serde_json::from_str(text).ok().context(
                "it is not a credential_process's JSON, with AccessKeyId and SecretAccessKey",
            )?,
        };
        let expiry = (keys.expiration.as_deref()).map(|text| OffsetDateTime::parse(text, &Rfc3339));
        let expiry = expiry
            .transpose()
            .context("its expiry is not a time")?
            .map(SystemTime::from);
        ensure!(
            expiry.is_none_or(|time| time > SystemTime::now()),
            "its keys have expired"
        );

        let (id, secret) = (
            validated(&keys.access_key_id)?,
            validated(&keys.secret_access_key)?,
        );
        let token = keys
            .session_token
            .as_deref()
            .filter(|token| !token.is_empty());
        let (token, alias) = (
            token.map(validated).transpose()?,
            KeyPair::of_aliases(&aliases),
        );
        ensure!(
            id != alias.id(),
            "the key is the alias; start the gate where the variables hold the real ones"
        );
        aliases.pair("key id", id, alias.id().into())?;
        aliases.pair("secret", secret, alias.secret().into())?;
        if let Some(token) = token {
            let alias = aliases.derive("session", "", token.len());
            // S3 answers a wrong signature with the signed headers, as bytes in hex.
            let in_hex =
                |text: &str| Vec::from_iter(text.bytes().map(|b| format!("{b:02x}"))).join(" ");
            aliases.pair("session in hex", &in_hex(token), in_hex(&alias).into())?;
            aliases.pair("session", token, alias.into())?;
        }
        Ok((KeyPair::new(id, secret, token), expiry))
    })
}

fn from_environment(secret_access_key: &str) -> anyhow::Result<Keys> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    Ok(Keys {
        access_key_id: variable(AWS_VARIABLES[0]).context("AWS_ACCESS_KEY_ID is not set")?,
        secret_access_key: secret_access_key.into(),
        session_token: variable("AWS_SESSION_TOKEN"),
        expiration: variable("AWS_CREDENTIAL_EXPIRATION"),
    })
}
