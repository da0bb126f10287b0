//! The passwords that clients give the gate.

use aws_lc_rs::digest::{SHA256, digest};
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;

use super::LiveSecret;
use crate::config::SecretSource;

/// The SHA-256 of a token. The time that a lookup by it takes says nothing about any token.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TokenDigest([u8; 32]);

/// A named client's token.
pub(crate) struct ClientToken(LiveSecret<secrecy::SecretString>);

impl TokenDigest {
    pub(crate) fn of(token: &[u8]) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest(&SHA256, token).as_ref());
        Self(bytes)
    }

    pub(crate) fn is_of(&self, token: &secrecy::SecretString) -> bool {
        let other = Self::of(token.expose_secret().as_bytes());
        self.0.ct_eq(&other.0).into()
    }
}

impl ClientToken {
    /// The token, and the digest of its present value.
    pub(crate) async fn open(source: &SecretSource) -> anyhow::Result<(Self, TokenDigest)> {
        let secret = LiveSecret::password(source).await?;
        let digest = TokenDigest::of(secret.current().await?.expose_secret().as_bytes());
        Ok((Self(secret), digest))
    }

    pub(crate) async fn current(&self) -> Option<std::sync::Arc<secrecy::SecretString>> {
        self.0.current().await.ok()
    }

    /// False as soon as the source has changed or gone.
    pub(crate) async fn is_still(&self, digest: &TokenDigest) -> bool {
        self.current()
            .await
            .is_some_and(|token| digest.is_of(&token))
    }
}
