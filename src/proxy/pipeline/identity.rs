//! Who is at the other end of a connection, and so which generation judges its requests.

use std::net::IpAddr;
use std::sync::Arc;

use super::clients::Client;
use super::{Connection, Generation};
use crate::policy::{Reason, Refusal};
use crate::proxy::credentials::TokenDigest;

/// What a connection to a gate with named clients has proved. It never changes.
pub(super) struct Identity {
    /// `None` for one that only has the gate's `proxy_token`.
    name: Option<Arc<str>>,
    password: Password,
}

#[derive(Clone, Copy)]
enum Password {
    None,
    ProxyToken,
    Client(TokenDigest),
}

impl Connection {
    /// The `[clients.NAME]` that this connection is from.
    pub(crate) fn client_name(&self) -> Option<&str> {
        self.identity.get()?.name.as_deref()
    }

    pub(crate) fn needs_token(&self) -> bool {
        self.gate.generation.load().vault.has_proxy_token()
    }

    /// Whether [`authenticate`](Self::authenticate) also decides which policy applies.
    pub(crate) fn needs_identity(&self) -> bool {
        !self.gate.generation.load().clients.is_empty()
    }

    /// Checks the client's right to use the gate at all, and finds out which client it is.
    pub(crate) async fn authenticate(
        &self,
        password: impl FnOnce() -> Option<Vec<u8>>,
    ) -> Result<(), Refusal> {
        if let Some(refusal) = &self.rejection {
            return Err(refusal.clone());
        }
        if !self.needs_token() && !self.needs_identity() {
            return Ok(());
        }
        let gate = self.gate.generation.load_full();
        let given = password().filter(|password| !password.is_empty());
        let password = Box::pin(gate.verify(given.map(|given| TokenDigest::of(&given)))).await?;
        if gate.clients.is_empty() {
            return Ok(());
        }
        let client = gate.identify(password, self.address.ip())?;
        let name = client.map(|client| &client.name);
        let identity = self.identity.get_or_init(|| Identity {
            name: name.cloned(),
            password,
        });
        if identity.name.as_ref() != name {
            let detail = "this connection is another client's; open a new one";
            return Err(Refusal::new(Reason::ClientNotAllowed, detail));
        }
        client.map_or(Ok(()), |client| {
            self.account.assign(&client.name);
            client.generation().map(drop).map_err(broken)
        })
    }

    /// The generation that judges this connection's requests now.
    pub(super) fn generation(&self) -> Arc<Generation> {
        self.generation_in(&self.gate.generation.load()).clone()
    }

    pub(crate) fn config(&self) -> Arc<crate::config::Config> {
        self.generation_in(&self.gate.generation.load())
            .config
            .clone()
    }

    pub(super) fn is_current(&self, generation: &Arc<Generation>) -> bool {
        Arc::ptr_eq(self.generation_in(&self.gate.generation.load()), generation)
    }

    pub(super) async fn reloaded_until(&self, holds: impl Fn(&Generation) -> bool) {
        loop {
            let reloaded = self.gate.reloaded.notified();
            if holds(&self.generation()) {
                return;
            }
            reloaded.await;
        }
    }

    /// Never the gate's own for a named client, and never another client's.
    pub(super) fn generation_in<'a>(&self, gate: &'a Arc<Generation>) -> &'a Arc<Generation> {
        match &gate.clients.deny_all {
            None => gate,
            Some(deny_all) => self.served_by(gate).unwrap_or(deny_all),
        }
    }

    /// Nothing if, in `gate`, what the connection has proved makes it someone else, or nobody.
    pub(super) fn served_by<'a>(&self, gate: &'a Arc<Generation>) -> Option<&'a Arc<Generation>> {
        if gate.clients.is_empty() {
            return self.client_name().is_none().then_some(gate);
        }
        let identity = self.identity.get()?;
        let client = gate.identify(identity.password, self.address.ip()).ok()?;
        if client.map(|client| &client.name) != identity.name.as_ref() {
            return None;
        }
        client.map_or(Some(gate), |client| client.generation().ok())
    }
}

impl Generation {
    /// A wrong password is refused, so that a typo does not pass for the client of its network.
    async fn verify(&self, given: Option<TokenDigest>) -> Result<Password, Refusal> {
        let Some(digest) = given else {
            let is_required = self.vault.has_proxy_token();
            return (!is_required)
                .then_some(Password::None)
                .ok_or_else(wrong_token);
        };
        let client = self.clients.with_token(&digest);
        if let Some((token, _)) = client.and_then(|client| client.token.as_ref()) {
            let is_valid = token.is_still(&digest).await;
            return is_valid
                .then_some(Password::Client(digest))
                .ok_or_else(wrong_token);
        }
        match self.vault.proxy_token().await {
            Ok(Some(token)) if digest.is_of(&token) => Ok(Password::ProxyToken),
            _ => Err(wrong_token()),
        }
    }

    /// The named client, or `None` for a holder of the `proxy_token` in no client's network.
    fn identify(&self, password: Password, address: IpAddr) -> Result<Option<&Client>, Refusal> {
        if let Password::Client(digest) = &password {
            let client = self.clients.with_token(digest).ok_or_else(wrong_token)?;
            let detail = "this token is not for this address";
            return (client.may_connect_from(address).then_some(Some(client)))
                .ok_or_else(|| Refusal::new(Reason::ClientNotAllowed, detail));
        }
        match (self.clients.at(address), password) {
            (Some(client), _) => Ok(Some(client)),
            (None, Password::ProxyToken) if self.vault.has_proxy_token() => Ok(None),
            // 407, since many programs give their password only when asked.
            _ => Err(Refusal::new(
                Reason::ProxyAuthRequired,
                "this client is unknown: it gave no token, and its address is no client's",
            )),
        }
    }
}

fn wrong_token() -> Refusal {
    Refusal::new(
        Reason::ProxyAuthRequired,
        "the proxy token is missing or wrong",
    )
}

/// The cause may quote the policy, so only the log has it.
fn broken(error: Option<&crate::config::ConfigError>) -> Refusal {
    let detail = "this client's policy has an error, which the gate's log names";
    Refusal {
        rule: error.map(|error| error.to_string().into()),
        ..Refusal::new(Reason::ClientNotAllowed, detail)
    }
}
