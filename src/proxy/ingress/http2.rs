//! HTTP/2 from a client, inside a connection to one origin.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use hyper::server::conn::http2::{self, Builder};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::counter::RequestCounter;
use super::session::Session;
use crate::audit::Ingress;
use crate::http::stream::Stream;
use crate::http::{MAX_HEAD, Origin};
use crate::policy::Refusal;
use crate::proxy::pipeline::Connection;
use crate::proxy::upstream::http2_limits;

/// h2 refuses a malformed or oversized request without telling its caller. So this counts the
/// requests that arrive, and each one that never reaches the gate gets its record afterwards.
struct Watched {
    stream: Stream,
    session: Arc<Session>,
    requests: RequestCounter,
    /// The count when h2 last had nothing more to read.
    digested: Arc<AtomicU64>,
}

const MAX_STREAMS: u32 = 256;

pub(super) async fn serve(
    client: &Arc<Connection>,
    stream: Stream,
    origin: Origin,
    ingress: Ingress,
) {
    let session = Session::new(client, ingress, Some(origin));
    let for_requests = session.clone();
    let service = hyper::service::service_fn(move |request| {
        let (session, context) = (for_requests.clone(), for_requests.begin_request());
        Box::pin(async move {
            Ok::<_, Infallible>(context.forward(request, session.origin.as_ref()).await.0)
        })
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .auto_date_header(false)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD as u32)
        .max_frame_size(http2_limits::MAX_FRAME)
        .initial_stream_window_size(http2_limits::STREAM_WINDOW)
        .initial_connection_window_size(http2_limits::CONNECTION_WINDOW);
    let digested = Arc::new(AtomicU64::new(0));
    let io = Watched {
        stream,
        session: session.clone(),
        requests: RequestCounter::new(),
        digested: digested.clone(),
    };
    let mut connection = builder.serve_connection(TokioIo::new(io), service);
    let mut driven = pin!(session.drive(
        &mut connection,
        http2::Connection::graceful_shutdown,
        || session.cases() == 0
    ));
    let ended = std::future::poll_fn(|cx| {
        let ended = driven.as_mut().poll(cx);
        for _ in session.cases()..digested.load(Ordering::Relaxed) {
            let detail =
                "an HTTP/2 request was malformed, over 64 KiB of head, or one too many at once";
            session
                .begin_request()
                .record_refusal(&Refusal::malformed(detail));
        }
        ended
    });
    if let Some(Err(error)) = ended.await
        && let Some(cause) =
            std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<h2::Error>())
        && cause.is_library()
    {
        session
            .begin_request()
            .refuse(&Refusal::malformed(format!("HTTP/2: {cause}")))
            .await;
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let filled = buf.filled().len();
        let outcome = Pin::new(&mut self.stream).poll_read(cx, buf);
        match outcome {
            Poll::Ready(_) => self.requests.follow(&buf.filled()[filled..]),
            Poll::Pending => self.digested.store(self.requests.count, Ordering::Relaxed),
        }
        outcome
    }
}

impl AsyncWrite for Watched {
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
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        self.session.note_backlog(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_flush(cx);
        self.session.note_backlog(outcome)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
