//! One credential in force.

use std::sync::Arc;

use super::alias::Aliases;
use super::kinds::{self, IssuedTokens, Kind, Parts};
use super::known::KnownSecrets;
use crate::config::{Config, CredentialKind, CredentialSpec};

pub(super) struct Credential {
    pub(super) spec: Arc<CredentialSpec>,
    pub(super) kind: Box<dyn Kind>,
    pub(super) aliases: Arc<Aliases>,
    issued: Arc<IssuedTokens>,
    /// The workload is given its aliases. A login that was looked for and not found has none.
    pub(super) is_offered: bool,
}

impl Credential {
    /// Aliases carry over from `previous`, since workloads hold them.
    pub(super) fn new(
        spec: &CredentialSpec,
        config: &Config,
        known: &Arc<KnownSecrets>,
        previous: Option<&Self>,
    ) -> anyhow::Result<Self> {
        let fixed = spec.alias.as_deref();
        let aliases = match previous {
            Some(same) if fixed.is_none() || spec.alias == same.spec.alias => same.aliases.clone(),
            _ => {
                let file = spec.defined_in.as_deref().unwrap_or("".as_ref());
                let scope = format!("{}\0{}", file.display(), spec.name);
                Arc::new(Aliases::new(scope, fixed, known.clone()))
            }
        };
        let issued = match (previous.map(|p| (&p.spec.kind, &p.issued)), &spec.kind) {
            (Some((CredentialKind::OAuth(old), issued)), CredentialKind::OAuth(new))
                if old == new =>
            {
                issued.clone()
            }
            _ => Arc::default(),
        };
        let spec = Arc::new(spec.clone());
        let kind = kinds::new(&Parts {
            spec: &spec,
            aliases: &aliases,
            issued: &issued,
            config,
        })?;
        Ok(Self {
            spec,
            kind,
            aliases,
            issued,
            is_offered: true,
        })
    }

    /// Each of its variables, with the alias that goes there.
    pub(super) fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let one_alias = || vec![self.aliases.main().to_string(); self.spec.env.len()];
        let values = self.kind.variables().unwrap_or_else(one_alias);
        self.spec.env.iter().cloned().zip(values)
    }

    /// Tells the user the cause, and gives the error that the workload may read.
    pub(super) fn failed(&self, error: &anyhow::Error) -> anyhow::Error {
        let (spec, advice) = (&self.spec, login_advice(&self.spec));
        let cause = format!("{error:#}");
        let cause = self.aliases.known().matcher().redact(&cause).into_owned();
        tracing::error!("credential `{}`: {cause}{advice}", spec.name);
        anyhow::anyhow!(
            "the secret behind {} cannot be fetched{advice}",
            spec.label()
        )
    }
}

/// The end of a sentence about a login that does not work.
pub(super) fn login_advice(spec: &CredentialSpec) -> String {
    let advice = |command| format!("; to sign in, run `{command}` outside the sandbox");
    spec.login.as_ref().map(advice).unwrap_or_default()
}
