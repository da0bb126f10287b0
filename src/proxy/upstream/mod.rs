//! The way to origins. This is the only code that resolves a name or opens an outbound socket.

mod connection;
mod dial;
mod failure;
mod local;
mod pool;
mod proxy;
mod resolver;
mod route;
#[cfg(target_os = "linux")]
mod splice;
mod tls;
mod tunnel;

use std::net::SocketAddr;
use std::sync::Arc;

use http::{Request, Response};
use hyper::body::Incoming;

use crate::http::{RequestHead, Transport};
pub(crate) use connection::http2_limits;
use dial::DialAuthority;
pub(crate) use failure::{SendError, UpstreamError};
pub(crate) use local::Local;
pub(crate) use pool::Lease;
use pool::Pool;
use resolver::Resolver;
pub(crate) use route::Route;
use tls::TlsConnector;
pub(crate) use tunnel::{ByteCounter, both_ways, relay};

use crate::audit::Receipt;
use crate::config::Config;
use crate::http::Upload;
use crate::http::stream::PeekableStream;
use crate::policy::Target;

/// The resolver, the dialler and the pool of one policy. A reload makes a new one, so that no
/// connection outlives the address policy that vetted it.
pub(crate) struct Upstream {
    config: Arc<Config>,
    local: Arc<Local>,
    resolver: Arc<Resolver>,
    tls: Arc<TlsConnector>,
    pool: Arc<Pool>,
}

impl Upstream {
    pub(crate) fn new(config: Arc<Config>, local: Arc<Local>) -> Self {
        Self {
            resolver: Arc::new(Resolver::new(config.upstream.dns_servers.clone())),
            tls: Arc::new(TlsConnector::new(config.upstream.extra_roots.clone())),
            pool: Pool::new(),
            config,
            local,
        }
    }

    /// A named client has its own pool, as its `allowed_networks` may differ from another's.
    pub(crate) fn for_client(&self, config: Arc<Config>) -> Self {
        Self {
            config,
            local: self.local.clone(),
            resolver: self.resolver.clone(),
            tls: self.tls.clone(),
            pool: Pool::new(),
        }
    }

    /// A connection on which to send one recorded request.
    pub(crate) async fn route<'a>(
        &'a self,
        receipt: &'a Receipt,
        transport: Transport,
    ) -> Result<Route<'a>, SendError> {
        Route::open(self, DialAuthority::Recorded(receipt.permit()), transport).await
    }

    /// A stream to the host of a recorded tunnel, and the address that was dialled.
    pub(crate) async fn tunnel(
        &self,
        receipt: &Receipt,
    ) -> Result<(PeekableStream, SocketAddr), SendError> {
        self.stream(DialAuthority::Recorded(receipt.permit()), self.deadline())
            .await
    }

    /// Sends the gate's own request, unless its URL is not one that the config names for that.
    pub(crate) async fn call(
        &self,
        request: Request<bytes::Bytes>,
    ) -> anyhow::Result<(Response<Incoming>, Lease)> {
        let (mut parts, body) = request.into_parts();
        let url = url::Url::parse(&parts.uri.to_string())?;
        let mut endpoints = self.config.own_endpoints();
        anyhow::ensure!(
            endpoints.any(|endpoint| endpoint.origin() == url.origin()),
            "the policy names no such endpoint"
        );
        let (transport, port) = match parts.uri.scheme_str() {
            Some("https") => (Transport::Tls, 443),
            _ => (Transport::Plain, 80),
        };
        let authority = parts
            .uri
            .authority()
            .map_or("", |authority| authority.as_str());
        let target = Target::parse(authority, Some(port))?;
        parts
            .headers
            .insert(http::header::HOST, authority.try_into()?);
        let outbound = RequestHead {
            method: parts.method,
            path: parts
                .uri
                .path_and_query()
                .map_or("/", |path| path.as_str())
                .try_into()?,
            headers: parts.headers,
            extensions: parts.extensions,
            is_idempotent: false,
        };
        let route = Route::open(self, DialAuthority::Configured(&target), transport).await?;
        Ok(route
            .exchange(outbound, Upload::new(body.into(), None))
            .await?)
    }

    fn deadline(&self) -> tokio::time::Instant {
        tokio::time::Instant::now() + self.config.limits.connect_timeout
    }
}
