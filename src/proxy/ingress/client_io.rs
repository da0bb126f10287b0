//! The socket that hyper's HTTP/1 server is given.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Interest, ReadBuf};
use tokio::time::Sleep;

use super::session::Session;
use crate::http::stream::{Stream, reset_on_close};

/// It mends three things that hyper cannot be configured to do:
///
/// - A client that half-closes gets its response, and yet one that has gone is noticed.
/// - hyper's own bare answer to a malformed request is held back, so that the gate can record the
///   refusal first and then explain it.
/// - An HTTP/1.0 response that is cut short ends in a reset, since nothing else would show it.
pub(super) struct ClientIo {
    pub(super) stream: Stream,
    session: Arc<Session>,
    /// Runs from the client's half-close, and starts again with each write.
    grace: Option<Pin<Box<Sleep>>>,
    /// The next look at a client whose request is held.
    lookout: Option<Pin<Box<Sleep>>>,
    is_muted: bool,
    resets_on_close: bool,
}

/// Closing with unread bytes sends a reset, which can destroy a response before it is read.
const LINGER: Duration = Duration::from_secs(2);
const LOOKOUT_INTERVAL: Duration = Duration::from_millis(250);

impl ClientIo {
    pub(super) fn new(stream: Stream, session: Arc<Session>) -> Self {
        Self {
            stream,
            session,
            grace: None,
            lookout: None,
            is_muted: false,
            resets_on_close: false,
        }
    }

    fn before_write(&mut self, start: &[u8]) {
        let session = &self.session;
        self.is_muted |= session.is_mid_head.get()
            && !session.is_backed_up.get()
            && start.starts_with(b"HTTP/1.");
        if session.speaks_http10.get() && !std::mem::replace(&mut self.resets_on_close, true) {
            reset_on_close(self.stream.tcp());
        }
    }

    /// hyper does not read past a body that nobody wants yet, so it would miss the client's end.
    fn has_left_its_question(&mut self, cx: &mut Context<'_>) -> bool {
        while self.session.had_body.get() && self.session.client.only_awaits_approval() {
            let pause = || Box::pin(tokio::time::sleep(LOOKOUT_INTERVAL));
            if self
                .lookout
                .get_or_insert_with(pause)
                .as_mut()
                .poll(cx)
                .is_pending()
            {
                break;
            }
            self.lookout = None;
            let state = self.stream.tcp().ready(Interest::READABLE).now_or_never();
            if state.is_some_and(|state| state.is_ok_and(|state| state.is_read_closed())) {
                return true;
            }
        }
        false
    }
}

/// Says goodbye, and reads what the client is still sending.
pub(super) async fn linger(mut stream: Stream) {
    let drained = async {
        let _ = stream.shutdown().await;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = tokio::time::timeout(LINGER, drained).await;
}

impl AsyncRead for ClientIo {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let filled = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        let Self { session, grace, .. } = &mut *self;
        let client = &session.client;
        if buf.filled().len() > filled {
            if client.idle_since().is_some() {
                session.is_mid_head.set(true);
            }
        } else if client.is_owed_a_response() {
            let grace = grace.get_or_insert_with(|| {
                Box::pin(tokio::time::sleep(client.limits.half_close_timeout))
            });
            ready!(grace.as_mut().poll(cx));
            // A client that is slow to read is still there. Its next read or its reset wakes this.
            if session.is_backed_up.get() {
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientIo {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.before_write(bufs.first().map_or(&[], |first| first));
        if self.is_muted {
            return Poll::Ready(Ok(bufs.iter().map(|buf| buf.len()).sum()));
        }
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        if outcome.is_ready() && self.grace.take().is_some() {
            // So that the next read starts the timer again.
            cx.waker().wake_by_ref();
        }
        self.session.note_backlog(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.has_left_its_question(cx) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        let outcome = Pin::new(&mut self.stream).poll_flush(cx);
        self.session.note_backlog(outcome)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.resets_on_close) {
            socket2::SockRef::from(self.stream.tcp()).set_linger(None)?;
        }
        if self.is_muted {
            Poll::Ready(Ok(()))
        } else {
            Pin::new(&mut self.stream).poll_shutdown(cx)
        }
    }
}
