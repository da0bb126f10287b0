//! A connection to a client or an origin, with or without TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

use super::{Account, Reservation, Resource};

/// A connection whose first bytes can be looked at and put back.
pub(crate) struct PeekableStream {
    socket: Socket,
    unread: BytesMut,
    /// How much to read ahead, or 0. rustls asks for 4 KiB at a time, a system call each.
    read_ahead: usize,
    max_read_ahead: usize,
    /// rustls holds a handshake's messages until they are whole.
    handshake: Option<Reservation>,
}

/// TCP, or a CONNECT tunnel inside TLS to an upstream proxy.
pub(crate) type Socket = Either<TcpStream, Box<Stream>>;

/// A [`PeekableStream`], or TLS over one. TLS that ends without `close_notify` is an error.
pub(crate) enum Stream {
    Plain(PeekableStream),
    Tls(Box<TlsStream<PeekableStream>>),
}

/// The most that hyper reads or queues at once.
pub(crate) const HTTP1_BUFFER: usize = 128 << 10;
const MIN_READ_AHEAD: usize = 8 << 10;
const HANDSHAKE_MEMORY: usize = 12 << 10;
/// Shorter than the time for which NAT gateways remember a silent connection.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

impl PeekableStream {
    pub(crate) fn new(tcp: TcpStream) -> Self {
        Self::of(Either::Left(tcp))
    }

    /// What `stream` carries, as a connection of its own.
    pub(crate) fn inside(stream: Stream) -> Self {
        Self::of(Either::Right(Box::new(stream)))
    }

    fn of(socket: Socket) -> Self {
        Self {
            socket,
            unread: BytesMut::new(),
            read_ahead: 0,
            max_read_ahead: MIN_READ_AHEAD,
            handshake: None,
        }
    }

    pub(crate) fn for_tls(self) -> Self {
        Self {
            read_ahead: MIN_READ_AHEAD,
            ..self
        }
    }

    /// Charges for all that is read, until this becomes a [`Stream`].
    pub(crate) fn charge_handshake_to(&mut self, account: &Account) {
        self.handshake = Some(account.charge(Resource::Memory, HANDSHAKE_MEMORY));
    }

    /// The bytes that have been looked at, and not consumed.
    pub(crate) fn peeked(&self) -> &[u8] {
        &self.unread
    }

    /// Looks at more bytes. `false` means that the peer has closed.
    pub(crate) async fn peek_more(&mut self) -> io::Result<bool> {
        // An idle connection holds no buffer.
        self.tcp().readable().await?;
        self.unread.reserve(2 << 10);
        Ok(self.socket.read_buf(&mut self.unread).await? > 0)
    }

    pub(crate) fn consume(&mut self, count: usize) {
        self.unread.advance(count);
    }

    pub(crate) fn put_back(&mut self, bytes: &[u8]) {
        self.unread = [bytes, &self.unread].concat().as_slice().into();
    }

    pub(crate) fn into_parts(self) -> (Socket, Bytes) {
        (self.socket, Bytes::copy_from_slice(&self.unread))
    }

    pub(crate) fn tcp(&self) -> &TcpStream {
        tcp_under(&self.socket)
    }

    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        match &mut self.socket {
            Either::Left(tcp) => Pin::new(tcp),
            Either::Right(tls) => Pin::new(&mut **tls),
        }
    }

    fn poll_read_ahead(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = self.tcp().poll_read_ready(cx)?.is_ready().then(|| {
            self.unread.reserve(self.read_ahead);
            tokio_util::io::poll_read_buf(Pin::new(&mut self.socket), cx, &mut self.unread)
        });
        let Some(Poll::Ready(count)) = outcome else {
            self.unread = BytesMut::new();
            return Poll::Pending;
        };
        let count = count?;
        if let Some(handshake) = &mut self.handshake {
            handshake.set(handshake.amount() + 2 * count);
        }
        self.read_ahead = (count * 2).clamp(MIN_READ_AHEAD, self.max_read_ahead);
        Poll::Ready(Ok(()))
    }
}

impl Stream {
    pub(crate) fn tls(stream: impl Into<TlsStream<PeekableStream>>) -> Self {
        let mut stream = stream.into();
        stream.get_mut().0.handshake = None;
        Self::Tls(Box::new(stream))
    }

    pub(crate) fn tcp(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket.tcp(),
            Self::Tls(tls) => tls.get_ref().0.tcp(),
        }
    }

    pub(super) fn limit_read_ahead(&mut self, bytes: usize) {
        if let Self::Tls(tls) = self {
            tls.get_mut().0.max_read_ahead = bytes.max(MIN_READ_AHEAD);
        }
    }

    pub(super) fn limit_write_buffer(&mut self, bytes: usize) {
        match self {
            Self::Plain(_) => {}
            Self::Tls(tls) => match &mut **tls {
                TlsStream::Client(tls) => tls.get_mut().1.set_buffer_limit(Some(bytes)),
                TlsStream::Server(tls) => tls.get_mut().1.set_buffer_limit(Some(bytes)),
            },
        }
    }

    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        match self {
            Self::Plain(socket) => socket.writer(),
            Self::Tls(tls) => Pin::new(&mut **tls),
        }
    }
}

pub(crate) fn tcp_under(socket: &Socket) -> &TcpStream {
    match socket {
        Either::Left(tcp) => tcp,
        Either::Right(tls) => tls.tcp(),
    }
}

/// The TLS error inside `error`, if it is one.
pub(crate) fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

/// Bounds how long written bytes may go unacknowledged, where the system can.
pub(super) fn set_ack_timeout(_tcp: &TcpStream, _timeout: Option<Duration>) {
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(_tcp).set_tcp_user_timeout(_timeout);
}

/// Sends small writes at once, and notices a peer that has vanished without a word.
pub(crate) fn tune(tcp: &impl std::os::fd::AsFd) -> io::Result<()> {
    let socket = socket2::SockRef::from(tcp);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(KEEPALIVE_AFTER))
}

/// Makes closing `tcp` a reset, so that the peer cannot mistake it for a clean end.
pub(crate) fn reset_on_close(tcp: &TcpStream) {
    let _ = socket2::SockRef::from(tcp).set_linger(Some(Duration::ZERO));
}

impl AsyncRead for PeekableStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            if self.read_ahead == 0 || matches!(self.socket, Either::Right(_)) {
                self.unread = BytesMut::new();
                return Pin::new(&mut self.socket).poll_read(cx, buf);
            }
            ready!(self.poll_read_ahead(cx))?;
        }
        let count = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_read(cx, buf),
            Self::Tls(tls) => Pin::new(&mut **tls).poll_read(cx, buf),
        }
    }
}

macro_rules! write_through {
    ($type:ty) => {
        impl AsyncWrite for $type {
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().writer().poll_write(cx, buf)
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bufs: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().writer().poll_write_vectored(cx, bufs)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.get_mut().writer().poll_flush(cx)
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.get_mut().writer().poll_shutdown(cx)
            }
        }
    };
}

write_through!(PeekableStream);
write_through!(Stream);
