//! One HTTP connection to an origin.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING};
use http::uri::Scheme;
use http::{HeaderValue, Request, Response, Uri};
use http_body::Body;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::dial::DialAuthority;
use super::pool::MAX_STREAMS;
use super::{SendError, Upstream, UpstreamError};
use crate::config::UpstreamProxy;
use crate::http::Upload;
use crate::http::stream::{HTTP1_BUFFER, Stream};
use crate::http::{MAX_HEAD, MAX_HEADERS};
use crate::http::{RequestHead, Transport};

pub(super) struct Connection {
    pub(super) sender: Sender,
    pub(super) address: SocketAddr,
}

pub(super) enum Sender {
    Http1(http1::SendRequest<Upload>),
    /// The `Arc` holds the limit on streams, and its count of references is the streams in use.
    Http2(http2::SendRequest<Upload>, Arc<AtomicUsize>),
}

/// HTTP/2's settings, on both sides of the gate.
pub(crate) mod http2_limits {
    /// What one stream may have in flight, which bounds its speed on a long path, and its memory.
    pub(crate) const STREAM_WINDOW: u32 = 2 << 20;
    /// Several streams' worth, so that a stalled stream does not stop its neighbours.
    pub(crate) const CONNECTION_WINDOW: u32 = 16 << 20;
    pub(crate) const MAX_FRAME: u32 = 256 << 10;
}

impl Upstream {
    pub(super) async fn connect(
        &self,
        dial_authority: DialAuthority<'_>,
        transport: Transport,
    ) -> Result<Connection, SendError> {
        let deadline = self.deadline();
        let (socket, address) = match self.proxy_for(dial_authority.target()) {
            Some(proxy) if transport == Transport::Plain => {
                self.dial_proxy(proxy, deadline).await?
            }
            _ => self.stream(dial_authority, deadline).await?,
        };
        let (stream, speaks_http2) = if transport.is_tls() {
            self.tls
                .secure(
                    socket,
                    &dial_authority.target().host,
                    transport == Transport::Tls,
                    deadline,
                )
                .await?
        } else {
            (Stream::Plain(socket), transport == Transport::PlainHttp2)
        };
        let sender = Sender::start(stream, speaks_http2);
        Ok(Connection {
            sender: super::failure::step("starting HTTP", deadline, sender).await?,
            address,
        })
    }
}

impl Sender {
    async fn start(stream: Stream, speaks_http2: bool) -> hyper::Result<Self> {
        let io = TokioIo::new(stream);
        if speaks_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .initial_stream_window_size(http2_limits::STREAM_WINDOW)
                .initial_connection_window_size(MAX_STREAMS as u32 * http2_limits::STREAM_WINDOW)
                .max_frame_size(http2_limits::MAX_FRAME)
                .max_header_list_size(4 * MAX_HEAD as u32);
            let (sender, mut connection) = builder.handshake(io).await?;
            let limit = Arc::new(AtomicUsize::new(MAX_STREAMS));
            let announced = Arc::downgrade(&limit);
            tokio::spawn(std::future::poll_fn(move |cx| {
                if let Some(limit) = announced.upgrade() {
                    limit.store(
                        connection.current_max_send_streams().min(MAX_STREAMS),
                        Ordering::Relaxed,
                    );
                }
                std::pin::Pin::new(&mut connection).poll(cx)
            }));
            return Ok(Self::Http2(sender, limit));
        }
        let mut builder = http1::Builder::new();
        builder
            .preserve_header_case(true)
            .title_case_headers(true)
            .max_headers(MAX_HEADERS)
            .max_buf_size(HTTP1_BUFFER)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true);
        let (sender, connection) = builder.handshake(io).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(Self::Http1(sender))
    }

    /// Spells the request for this connection. `proxy` is the one that reads it, if any.
    pub(super) fn request(
        &self,
        outbound: RequestHead,
        body: Upload,
        transport: Transport,
        proxy: Option<&UpstreamProxy>,
    ) -> Result<Request<Upload>, UpstreamError> {
        let RequestHead {
            method,
            path,
            mut headers,
            extensions,
            ..
        } = outbound;
        let whole_uri = |host: Option<&HeaderValue>, path| {
            let scheme = if transport.is_tls() {
                Scheme::HTTPS
            } else {
                Scheme::HTTP
            };
            let uri = Uri::builder()
                .scheme(scheme)
                .authority(host.map_or(&[][..], HeaderValue::as_bytes));
            uri.path_and_query(path)
                .build()
                .map_err(|error| UpstreamError::during("writing the request", &error))
        };
        let uri = match (self, proxy) {
            (Self::Http2(..), _) => whole_uri(headers.remove(HOST).as_ref(), path)?,
            (Self::Http1(_), Some(proxy)) => {
                proxy.sign(&mut headers);
                whole_uri(headers.get(HOST), path)?
            }
            (Self::Http1(_), None) => path.into(),
        };
        if let Self::Http1(_) = self {
            // Left to itself, hyper would drop the body of a GET.
            if !body.is_end_stream() && !headers.contains_key(CONTENT_LENGTH) {
                headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
            if headers.contains_key(TE) {
                headers.append(CONNECTION, HeaderValue::from_static("te"));
            }
        }
        let mut request = Request::new(body);
        *request.method_mut() = method;
        *request.uri_mut() = uri;
        *request.headers_mut() = headers;
        *request.extensions_mut() = extensions;
        Ok(request)
    }

    pub(super) async fn send(
        &mut self,
        request: Request<Upload>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Upload>>> {
        match self {
            Self::Http1(sender) => sender.try_send_request(request).await,
            Self::Http2(sender, _) => sender.try_send_request(request).await,
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_closed(),
            Self::Http2(sender, _) => sender.is_closed(),
        }
    }
}
