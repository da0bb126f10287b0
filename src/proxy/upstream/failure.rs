//! Why a request got no answer from its origin.

use std::error::Error;

use http::StatusCode;

use crate::policy::Refusal;
use crate::util::text::with_causes;

/// Either the gate would not send a request, or it could not.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SendError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Failed(#[from] UpstreamError),
}

/// A failure upstream. It is not a refusal.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct UpstreamError {
    pub(crate) cause: String,
    pub(crate) is_timeout: bool,
}

impl UpstreamError {
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            is_timeout: false,
        }
    }

    pub(crate) fn during(step: &str, error: &(dyn Error + 'static)) -> Self {
        Self::new(format!("{step} failed: {}", with_causes(error)))
    }

    pub(crate) fn timeout(step: &str) -> Self {
        Self {
            cause: format!("{step} timed out"),
            is_timeout: true,
        }
    }

    pub(crate) fn status(&self) -> StatusCode {
        if self.is_timeout {
            StatusCode::GATEWAY_TIMEOUT
        } else {
            StatusCode::BAD_GATEWAY
        }
    }

    /// The SOCKS5 reply code: "TTL expired", or "host unreachable".
    pub(crate) fn socks_reply(&self) -> u8 {
        if self.is_timeout { 6 } else { 4 }
    }
}

/// Runs one step of reaching an origin, and names it in any fault.
pub(super) async fn step<T, E: Error + 'static>(
    name: &str,
    deadline: tokio::time::Instant,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, UpstreamError> {
    match tokio::time::timeout_at(deadline, work).await {
        Ok(outcome) => outcome.map_err(|error| UpstreamError::during(name, &error)),
        Err(_) => Err(UpstreamError::timeout(name)),
    }
}
