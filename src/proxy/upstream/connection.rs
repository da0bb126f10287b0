//! Opening an HTTP connection to an origin.

use std::net::SocketAddr;
use std::sync::Arc;

use super::dial::DialAuthority;
use super::failure::step;
use super::pool::Key;
use super::tls::Peer;
use super::{SendError, Upstream, http1, http2};
use crate::http::http2::StreamWindow;
use crate::http::stream::Stream;
use crate::http::{Account, Transport};

/// The use of a connection for one request.
pub(super) enum Connection {
    Http1(http1::Connection),
    Http2(Arc<http2::Connection>, StreamWindow),
}

impl Connection {
    pub(super) fn address(&self) -> SocketAddr {
        match self {
            Self::Http1(connection) => connection.address,
            Self::Http2(connection, _) => connection.address,
        }
    }
}

impl Upstream {
    pub(super) async fn connect(
        &self,
        dial_authority: DialAuthority<'_>,
        key: &Key,
        account: &Account,
    ) -> Result<Connection, SendError> {
        let (transport, deadline) = (key.transport, self.deadline());
        let (socket, address) = match self.proxy_for(&key.target) {
            Some(proxy) if transport == Transport::Plain => {
                self.dial_proxy(proxy, deadline).await?
            }
            _ => self.stream(dial_authority, deadline).await?,
        };
        let (stream, speaks_http2) = if transport.is_tls() {
            let offers_http2 = transport == Transport::Tls;
            let secured = self.tls.secure(
                socket,
                &key.target.host,
                Peer::Origin { offers_http2 },
                key.certificate.as_ref(),
                deadline,
            );
            secured.await?
        } else {
            (Stream::Plain(socket), transport == Transport::PlainHttp2)
        };
        Ok(if speaks_http2 {
            let started = http2::Connection::start(stream, address, &self.local.account, account);
            let (connection, window) = step("starting HTTP/2", deadline, started).await?;
            Connection::Http2(connection, window)
        } else {
            let started = http1::Connection::start(stream, address, &self.local.account);
            Connection::Http1(step("starting HTTP", deadline, started).await?)
        })
    }
}
