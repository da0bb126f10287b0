//! One config, with everything that is made from it. A reload swaps it whole.

use std::sync::Arc;

use super::clients::Clients;
use crate::config::{Config, ConfigError};
use crate::proxy::credentials::Vault;
use crate::proxy::hooks::{Embedded, Hooks};
use crate::proxy::services::Services;
use crate::proxy::upstream::{Local, Upstream};

pub(super) struct Generation {
    pub(super) config: Arc<Config>,
    pub(super) vault: Vault,
    pub(super) services: Services,
    pub(super) upstream: Upstream,
    /// Empty in a named client's own generation.
    pub(super) clients: Clients,
}

impl Generation {
    pub(super) async fn new(
        config: Config,
        previous: Option<&Self>,
        embedded: &Embedded,
        checks_clients: bool,
        local: &Arc<Local>,
    ) -> Result<Self, ConfigError> {
        let config = Arc::new(config);
        let hooks = Hooks::new(&config, None, embedded)?;
        let vault = Vault::open(&config, hooks, checks_clients, previous.map(|p| &p.vault)).await?;
        let upstream = Upstream::new(config.clone(), local.clone());
        let mut gate = Self::assemble(config, vault, upstream);
        if checks_clients {
            gate.clients = Clients::start(&gate, previous.map(|p| &p.clients), embedded).await?;
        }
        Ok(gate)
    }

    /// A named client's generation, which shares the gate's secrets, hook programs and resolver.
    pub(super) async fn for_client(
        &self,
        config: Arc<Config>,
        previous: Option<&Self>,
        embedded: &Embedded,
    ) -> Result<Self, ConfigError> {
        let hooks = Hooks::new(&config, Some(self.vault.hooks()), embedded)?;
        let vault = self
            .vault
            .for_client(&config, hooks, previous.map(|p| &p.vault));
        let vault = vault.await?;
        let upstream = self.upstream.for_client(config.clone());
        Ok(Self::assemble(config, vault, upstream))
    }

    fn assemble(config: Arc<Config>, vault: Vault, upstream: Upstream) -> Self {
        Self {
            services: Services::new(&config),
            clients: Clients::default(),
            config,
            vault,
            upstream,
        }
    }
}
