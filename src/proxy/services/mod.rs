//! Services that the gate understands, at which a policy can name operations.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Response;

use crate::config::Config;
use crate::http::{Head, ReadLimits, RequestBody, ResponseFilter};
use crate::policy::{HostIndex, Refusal, Target};

/// The most of a body that a service reads, before and after decoding.
pub(crate) const MAX_BODY: usize = 64 << 20;

/// Decides on the requests to one service. A reload can make it see the same request twice.
pub(crate) trait Service: Send + Sync {
    /// Sees every request that the policy allows to the service's hosts, before the hooks do.
    fn check<'a>(&'a self, exchange: Exchange<'a>) -> BoxFuture<'a, Result<Finding, Denial>>;
}

/// A request, to read and perhaps to rewrite. What is left unread of its body streams.
pub(crate) struct Exchange<'a> {
    pub(crate) head: &'a mut Head,
    pub(crate) body: &'a mut RequestBody,
    pub(crate) limits: ReadLimits<'a>,
    pub(crate) config: &'a Config,
    pub(crate) subrequests: &'a dyn Subrequests,
}

/// Sends a request with no body as if the client had, for a check that must ask the service.
pub(crate) trait Subrequests: Sync {
    /// Gives the head of the response, with whatever its filter left in the extensions.
    fn send(&self, head: Head) -> BoxFuture<'_, http::response::Parts>;
}

/// A request that may go on. The default is for one that is no business of the service's.
#[derive(Default)]
pub(crate) struct Finding {
    /// What it does, such as `git.push refs/heads/main`.
    pub(crate) operation: Option<String>,
    /// The entry of the policy that wants an approval for it.
    pub(crate) ask: Option<Arc<str>>,
    pub(crate) response_filter: Option<ResponseFilter>,
}

/// A refusal, with what a service can add to it.
pub(crate) struct Denial {
    pub(crate) refusal: Refusal,
    pub(crate) operation: Option<String>,
    /// The refusal in the service's own protocol, in place of the gate's plain text.
    pub(crate) response: Option<Box<Response<Bytes>>>,
}

/// The services of one policy.
#[derive(Default)]
pub(crate) struct Services(HostIndex<Arc<dyn Service>>);

impl Services {
    pub(crate) fn new(_: &Config) -> Self {
        Self::default()
    }

    /// Those that a request to `target` must pass.
    pub(crate) fn of(&self, target: &Target) -> Vec<Arc<dyn Service>> {
        let mut services = Vec::<Arc<dyn Service>>::new();
        for service in self.0.matches(target) {
            if !services.iter().any(|seen| Arc::ptr_eq(seen, service)) {
                services.push(service.clone());
            }
        }
        services
    }
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        Self {
            refusal,
            operation: None,
            response: None,
        }
    }
}
