//! Sending one request, and deciding whether it may be sent again.

use std::net::SocketAddr;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;

use super::connection::Connection;
use super::dial::DialAuthority;
use super::pool::{Key, Vetting};
use super::{Lease, RequestHead, SendError, Transport, Upstream, UpstreamError};
use crate::http::Upload;
use crate::proxy::credentials::Outbound;

/// An open connection to a vetted address, for one request.
pub(crate) struct Route<'a> {
    upstream: &'a Upstream,
    dial_authority: DialAuthority<'a>,
    key: Key,
    connection: Connection,
    is_reused: bool,
}

impl<'a> Route<'a> {
    pub(super) async fn open(
        upstream: &'a Upstream,
        dial_authority: DialAuthority<'a>,
        transport: Transport,
    ) -> Result<Self, SendError> {
        let vetting = match dial_authority {
            DialAuthority::Recorded(permit) if permit.is_exact() => Vetting::ExactEntry,
            DialAuthority::Recorded(_) => Vetting::Other,
            DialAuthority::Configured(_) => Vetting::Configured,
        };
        let key = Key {
            target: dial_authority.target().clone(),
            transport,
            vetting,
        };
        let (connection, is_reused) = match upstream.pool.take(&key) {
            Some(connection) => (connection, true),
            None => (
                Box::pin(fresh(upstream, dial_authority, &key)).await?,
                false,
            ),
        };
        Ok(Self {
            upstream,
            dial_authority,
            key,
            connection,
            is_reused,
        })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.connection.address
    }

    /// Sends a workload's request.
    pub(crate) async fn send(
        self,
        outbound: Outbound,
        body: Upload,
    ) -> Result<(Response<Incoming>, Lease), SendError> {
        #[expect(clippy::disallowed_methods, reason = "this connection is vetted")]
        let head = outbound.reveal(&self.key.target, self.key.transport.is_tls());
        let head = head.ok_or_else(|| {
            UpstreamError::new("a secret leaves only over verified TLS to its own host")
        })?;
        self.exchange(head, body).await
    }

    /// An origin may close an idle connection at any moment, so a request that
    /// fails on one is sent again on a new one, if it never left or if it is safe to repeat.
    pub(super) async fn exchange(
        mut self,
        mut outbound: RequestHead,
        mut body: Upload,
    ) -> Result<(Response<Incoming>, Lease), SendError> {
        let transport = self.key.transport;
        let proxy = self
            .upstream
            .proxy_for(&self.key.target)
            .filter(|_| transport == Transport::Plain);
        loop {
            let spare =
                std::mem::take(&mut self.is_reused).then(|| (outbound.clone(), body.try_clone()));
            let request = self
                .connection
                .sender
                .request(outbound, body, transport, proxy)?;
            let mut error = match self.connection.sender.send(request).await {
                Ok(response)
                    if proxy.is_some()
                        && response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED =>
                {
                    return Err(super::proxy::rejection(response.status()).into());
                }
                Ok(response) => {
                    return Ok((
                        response,
                        self.upstream.pool.lease(self.key, self.connection),
                    ));
                }
                Err(error) => error,
            };
            let unsent = error.take_message().map(Request::into_body);
            let error = error.into_error();
            (outbound, body) = match (spare, unsent) {
                (Some((head, _)), Some(body)) => (head, body),
                (Some((head, Some(body))), None) if head.is_idempotent && !error.is_parse() => {
                    (head, body)
                }
                _ => {
                    return Err(
                        UpstreamError::during("the exchange with the origin", &error).into(),
                    );
                }
            };
            self.connection =
                Box::pin(fresh(self.upstream, self.dial_authority, &self.key)).await?;
        }
    }
}

async fn fresh(
    upstream: &Upstream,
    dial_authority: DialAuthority<'_>,
    key: &Key,
) -> Result<Connection, SendError> {
    let connection = upstream.connect(dial_authority, key.transport).await?;
    upstream.pool.share(key, &connection);
    Ok(connection)
}
