//! Which clients have lately accepted the gate's certificate.
//!
//! Many clients reject a certificate by hanging up, some only after the handshake. A connection pool
//! drops a spare connection in just the same way, but it has also used another.

use std::hash::BuildHasher;
use std::time::Duration;

use rustls::server::ClientHello;
use tokio::time::Instant;

use crate::policy::Host;

pub(crate) struct TrustingClients {
    hasher: foldhash::fast::RandomState,
    last_seen: quick_cache::sync::Cache<ClientKind, Instant>,
}

/// A TLS library and its settings, as far as a ClientHello shows them, at one host.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ClientKind(u64);

/// A pool opens its spare connections in the same burst as those that it uses.
const MEMORY: Duration = Duration::from_secs(10);
const MAX_KINDS: usize = 1024;

impl TrustingClients {
    pub(crate) fn new() -> Self {
        Self {
            hasher: Default::default(),
            last_seen: quick_cache::sync::Cache::new(MAX_KINDS),
        }
    }

    pub(crate) fn kind(&self, hello: &ClientHello<'_>, host: &Host) -> ClientKind {
        // Browsers add a random suite of the form 0x?a?a to each hello.
        let suites = hello.cipher_suites().iter().map(|&suite| u16::from(suite));
        let suites: Vec<u16> = suites.filter(|suite| suite & 0x0f0f != 0x0a0a).collect();
        let protocols: Vec<&[u8]> = hello.alpn().into_iter().flatten().collect();
        ClientKind(self.hasher.hash_one((suites, protocols, host)))
    }

    pub(crate) fn add(&self, kind: ClientKind) {
        self.last_seen.insert(kind, Instant::now());
    }

    pub(crate) fn include(&self, kind: ClientKind) -> bool {
        let seen = self.last_seen.get(&kind);
        seen.is_some_and(|seen| seen.elapsed() < MEMORY)
    }
}
