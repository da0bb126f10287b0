//! A connection to a client or an origin, with or without TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

/// A TCP connection whose first bytes can be looked at and put back.
pub(crate) struct PeekableStream {
    tcp: TcpStream,
    unread: BytesMut,
    /// How much to read ahead, or 0. rustls asks for 4 KiB at a time, a system call each.
    read_ahead: usize,
}

/// A [`PeekableStream`], or TLS over one.
pub(crate) enum Stream {
    Plain(PeekableStream),
    Tls(Box<TlsStream<PeekableStream>>),
}

/// What hyper reads or queues at once. A stalled transfer holds about five of these.
pub(crate) const HTTP1_BUFFER: usize = 128 << 10;
const MIN_READ_AHEAD: usize = 8 << 10;
const MAX_READ_AHEAD: usize = 128 << 10;
/// Ciphertext that rustls may queue, which is also the most that one write carries.
const TLS_WRITE_BUFFER: usize = 144 << 10;
/// Shorter than the time for which NAT gateways remember a silent connection.
const KEEPALIVE_AFTER: std::time::Duration = std::time::Duration::from_secs(60);

impl PeekableStream {
    pub(crate) fn new(tcp: TcpStream) -> Self {
        Self {
            tcp,
            unread: BytesMut::new(),
            read_ahead: 0,
        }
    }

    pub(crate) fn for_tls(self) -> Self {
        Self {
            read_ahead: MIN_READ_AHEAD,
            ..self
        }
    }

    /// The bytes that have been looked at, and not consumed.
    pub(crate) fn peeked(&self) -> &[u8] {
        &self.unread
    }

    /// Looks at more bytes. `false` means that the peer has closed.
    pub(crate) async fn peek_more(&mut self) -> io::Result<bool> {
        // An idle connection holds no buffer.
        self.tcp.readable().await?;
        self.unread.reserve(2 << 10);
        Ok(self.tcp.read_buf(&mut self.unread).await? > 0)
    }

    pub(crate) fn consume(&mut self, count: usize) {
        self.unread.advance(count);
    }

    pub(crate) fn put_back(&mut self, bytes: &[u8]) {
        self.unread = [bytes, &self.unread].concat().as_slice().into();
    }

    pub(crate) fn into_parts(self) -> (TcpStream, Bytes) {
        (self.tcp, Bytes::copy_from_slice(&self.unread))
    }

    pub(crate) fn tcp(&self) -> &TcpStream {
        &self.tcp
    }

    fn writer(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(&mut self.tcp)
    }

    fn poll_read_ahead(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = self.tcp.poll_read_ready(cx)?.is_ready().then(|| {
            self.unread.reserve(self.read_ahead);
            tokio_util::io::poll_read_buf(Pin::new(&mut self.tcp), cx, &mut self.unread)
        });
        let Some(Poll::Ready(count)) = outcome else {
            self.unread = BytesMut::new();
            return Poll::Pending;
        };
        self.read_ahead = (count? * 2).clamp(MIN_READ_AHEAD, MAX_READ_AHEAD);
        Poll::Ready(Ok(()))
    }
}

impl Stream {
    pub(crate) fn tls(stream: impl Into<TlsStream<PeekableStream>>) -> Self {
        let mut stream = stream.into();
        match &mut stream {
            TlsStream::Client(tls) => tls.get_mut().1.set_buffer_limit(Some(TLS_WRITE_BUFFER)),
            TlsStream::Server(tls) => tls.get_mut().1.set_buffer_limit(Some(TLS_WRITE_BUFFER)),
        }
        Self::Tls(Box::new(stream))
    }

    pub(crate) fn tcp(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => &socket.tcp,
            Self::Tls(tls) => &tls.get_ref().0.tcp,
        }
    }

    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        match self {
            Self::Plain(socket) => Pin::new(&mut socket.tcp),
            Self::Tls(tls) => Pin::new(&mut **tls),
        }
    }
}

/// Sends small writes at once, and notices a peer that has vanished without a word.
pub(crate) fn tune(tcp: &impl std::os::fd::AsFd) -> io::Result<()> {
    let socket = socket2::SockRef::from(tcp);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(KEEPALIVE_AFTER))
}

/// Makes closing `tcp` a reset, so that the peer cannot mistake it for a clean end.
pub(crate) fn reset_on_close(tcp: &TcpStream) {
    let _ = socket2::SockRef::from(tcp).set_linger(Some(std::time::Duration::ZERO));
}

impl AsyncRead for PeekableStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            if self.read_ahead == 0 {
                self.unread = BytesMut::new();
                return Pin::new(&mut self.tcp).poll_read(cx, buf);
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
            // Many peers close without close_notify. HTTP's own framing shows a cut message.
            Self::Tls(tls) => Poll::Ready(match ready!(Pin::new(&mut **tls).poll_read(cx, buf)) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
                outcome => outcome,
            }),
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
