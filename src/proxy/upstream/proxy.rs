//! Going through `upstream_proxy`.

use std::net::SocketAddr;

use http::header::{HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use http::{HeaderMap, Request, Response};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use super::dial::DialAuthority;
use super::tls::Peer;
use super::{SendError, Upstream, UpstreamError};
use crate::config::UpstreamProxy;
use crate::http::hop_by_hop;
use crate::http::stream::PeekableStream;
use crate::policy::{Host, Target};

impl Upstream {
    /// The proxy through which `target` is reached. Loopback means this machine, never the proxy's.
    pub(super) fn proxy_for(&self, target: &Target) -> Option<&UpstreamProxy> {
        let is_local = || {
            target.host.is_localhost() || matches!(target.host, Host::Ip(ip) if ip.is_loopback())
        };
        self.config
            .upstream
            .proxy
            .as_ref()
            .filter(|proxy| !is_local() && !proxy.bypass.covers(target))
    }

    /// A stream of bytes to the target, direct or through a CONNECT, and the address dialled.
    pub(super) async fn stream(
        &self,
        dial_authority: DialAuthority<'_>,
        deadline: Instant,
    ) -> Result<(PeekableStream, SocketAddr), SendError> {
        let Some(proxy) = self.proxy_for(dial_authority.target()) else {
            return self.dial(dial_authority, deadline).await;
        };
        let (socket, address) = self.dial_proxy(proxy, deadline).await?;
        let tunnel = tokio::time::timeout_at(
            deadline,
            Box::pin(connect(socket, proxy, dial_authority.target())),
        )
        .await;
        Ok((
            tunnel.map_err(|_| UpstreamError::timeout("CONNECT through the upstream proxy"))??,
            address,
        ))
    }

    pub(super) async fn dial_proxy(
        &self,
        proxy: &UpstreamProxy,
        deadline: Instant,
    ) -> Result<(PeekableStream, SocketAddr), UpstreamError> {
        let opened = async {
            let (socket, address) =
                (self.dial(DialAuthority::Configured(&proxy.target), deadline)).await?;
            if !proxy.is_tls {
                return Ok((socket, address));
            }
            let secured =
                (self.tls).secure(socket, &proxy.target.host, Peer::Proxy, None, deadline);
            Ok((PeekableStream::inside(Box::pin(secured).await?.0), address))
        };
        opened.await.map_err(|failure: SendError| {
            let cause = format!("the upstream proxy cannot be reached: {failure}");
            match failure {
                SendError::Failed(fault) => UpstreamError { cause, ..fault },
                SendError::Refused(_) => UpstreamError::new(cause),
            }
        })
    }
}

impl UpstreamProxy {
    pub(super) fn sign(&self, headers: &mut HeaderMap) {
        headers.extend(
            self.authorization
                .clone()
                .map(|login| (PROXY_AUTHORIZATION, login)),
        );
    }
}

pub(super) fn rejection<B>(response: &Response<B>) -> UpstreamError {
    let failure = UpstreamError::new(format!("the upstream proxy answered {}", response.status()));
    let offers = |scheme: &str| {
        let challenges = hop_by_hop::tokens(response.headers(), &PROXY_AUTHENTICATE);
        let mut schemes = challenges.filter_map(|text| text.split(|&b| b == b' ').next());
        schemes.any(|offered| offered.eq_ignore_ascii_case(scheme.as_bytes()))
    };
    if offers("Basic") {
        failure.with_remedy("check the user name and password in upstream_proxy")
    } else if ["NTLM", "Negotiate", "Kerberos", "Digest"]
        .into_iter()
        .any(offers)
    {
        failure.with_remedy(
            "it wants NTLM, Kerberos or Digest, and the gate speaks only Basic: run a local relay \
             such as Px or Cntlm, and name that in upstream_proxy",
        )
    } else {
        failure
    }
}

async fn connect(
    socket: PeekableStream,
    proxy: &UpstreamProxy,
    target: &Target,
) -> Result<PeekableStream, UpstreamError> {
    fn failed(error: impl std::error::Error + 'static) -> UpstreamError {
        UpstreamError::during("CONNECT through the upstream proxy", &error)
    }
    let authority = target.to_string();
    let request = Request::connect(&authority).header(HOST, &authority);
    let mut request = request.body(Empty::<bytes::Bytes>::new()).map_err(failed)?;
    proxy.sign(request.headers_mut());
    let mut builder = hyper::client::conn::http1::Builder::new();
    let handshake = builder
        .title_case_headers(true)
        .handshake(TokioIo::new(socket));
    let (mut sender, connection) = handshake.await.map_err(failed)?;
    let upgraded = async {
        let response = sender.send_request(request).await.map_err(failed)?;
        if !response.status().is_success() {
            return Err(rejection(&response));
        }
        hyper::upgrade::on(response).await.map_err(failed)
    };
    let driven = async { connection.with_upgrades().await.map_err(failed) };
    let (upgraded, ()) = tokio::try_join!(upgraded, driven)?;
    let parts = upgraded
        .downcast::<TokioIo<PeekableStream>>()
        .map_err(|_| UpstreamError::new("the tunnel was lost"))?;
    let mut socket = parts.io.into_inner();
    // A server that speaks first may have done so already.
    socket.put_back(&parts.read_buf);
    Ok(socket)
}
