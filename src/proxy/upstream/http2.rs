//! An HTTP/2 connection to an origin, which the requests of many clients share.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::Poll;

use h2::client::{Builder, SendRequest};
use http::header::CONTENT_LENGTH;
use http::{Method, Request, Response};
use http_body::Body;
use tokio::sync::oneshot;

use super::failure::{ExchangeError, Progress};
use super::http1::UNREAD_UPLOAD;
use super::liveness::{Liveness, Watchdog};
use super::replay::Replay;
use crate::http::http2::{
    BodyReceiver, BodySender, DataChunk, MAX_SEND_BUFFER, SendFailure, StreamWindow, Windows,
};
use crate::http::stream::Stream;
use crate::http::{Account, Incoming, MAX_HEAD, MeteredStream};

pub(super) struct Connection {
    pub(super) address: SocketAddr,
    sender: SendRequest<DataChunk>,
    shared: Arc<Shared>,
}

/// With the task that drives the connection.
struct Shared {
    windows: Arc<Windows>,
    liveness: Liveness,
    max_streams: AtomicUsize,
    /// Unread streams keep the windows small, so others are better off on another connection.
    is_congested: AtomicBool,
}

/// A response, and what keeps an upload going that has outlasted the response's head.
pub(super) type Answer = (Response<Incoming>, Option<oneshot::Sender<()>>);

/// h2's and rustls's buffers, with room for the largest frame.
pub(super) const FOOTPRINT: usize = 192 << 10;
/// The least that RFC 9113 advises a server to accept.
const MAX_STREAMS: usize = 100;
const CONGESTED_AT: usize = 16;
/// Most responses fit, and so need no round trip for more.
const FIRST_WINDOW: usize = 256 << 10;
/// More than the streams' windows together, so that a stalled stream cannot stop another.
const CONNECTION_WINDOW: u32 = 64 << 20;
const MAX_FRAME: u32 = 128 << 10;

impl Connection {
    /// Also gives the place of the first request, which `account` pays for.
    pub(super) async fn start(
        stream: Stream,
        address: SocketAddr,
        own_account: &Account,
        account: &Account,
    ) -> Result<(Arc<Self>, StreamWindow), h2::Error> {
        let io = MeteredStream::new(stream, own_account).reading_past_resets();
        let stream = io.state.clone();
        let mut builder = Builder::new();
        builder
            .enable_push(false)
            .initial_max_send_streams(1)
            .initial_window_size(FIRST_WINDOW as u32)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buffer_size(MAX_SEND_BUFFER)
            .max_frame_size(MAX_FRAME)
            .max_header_list_size(4 * MAX_HEAD as u32);
        let (sender, mut connection) = builder.handshake(io).await?;
        let shared = Arc::new(Shared {
            windows: Windows::new(FIRST_WINDOW),
            liveness: Liveness::new(),
            max_streams: AtomicUsize::new(1),
            is_congested: AtomicBool::new(false),
        });
        let driven = shared.clone();
        tokio::spawn(async move {
            let mut watchdog = Watchdog::new(&driven.liveness, connection.ping_pong());
            let windows = &driven.windows;
            poll_fn(|cx| {
                windows.driver.register(cx.waker());
                windows.announce(|size| connection.set_initial_window_size(size));
                if Pin::new(&mut connection).poll(cx).is_ready() {
                    return Poll::Ready(());
                }
                if windows.announce(|size| connection.set_initial_window_size(size)) {
                    cx.waker().wake_by_ref();
                }
                let limit = connection.max_concurrent_send_streams().min(MAX_STREAMS);
                driven.max_streams.store(limit, Relaxed);
                watchdog.poll_dead(cx, stream.reads(), || {
                    let is_congested = windows.lagging_streams() >= CONGESTED_AT;
                    driven.is_congested.store(is_congested, Relaxed);
                })
            })
            .await;
            // Before the streams fail, so that their requests do not pick this connection again.
            drop(watchdog);
        });
        let first = shared.windows.open(account);
        let connection = Self {
            address,
            sender,
            shared,
        };
        Ok((Arc::new(connection), first))
    }

    /// A place for one more request, if there is one.
    pub(super) fn open(&self, account: &Account) -> Option<StreamWindow> {
        let shared = &self.shared;
        let is_usable = shared.liveness.takes_requests() && !shared.is_congested.load(Relaxed);
        is_usable.then(|| shared.windows.try_open(account, self.max_streams()))?
    }

    pub(super) fn max_streams(&self) -> usize {
        self.shared.max_streams.load(Relaxed)
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.shared.windows.streams() > 0
    }

    pub(super) fn liveness(&self) -> &Liveness {
        &self.shared.liveness
    }

    /// Whether the origin is still there. After a silence this takes a round trip.
    pub(super) async fn confirm(&self) -> bool {
        (self.liveness().confirm(&self.shared.windows.driver)).await
    }

    /// If the exchange fails, `body` is left for another attempt.
    pub(super) async fn send(
        &self,
        window: StreamWindow,
        mut request: Request<()>,
        body: &mut Option<Replay>,
        account: &Account,
    ) -> Result<Answer, ExchangeError> {
        let is_empty = body.as_ref().is_none_or(Body::is_end_stream);
        if let Some(length @ 1..) = body.as_ref().and_then(|body| body.size_hint().exact()) {
            let length = || length.into();
            (request.headers_mut().entry(CONTENT_LENGTH)).or_insert_with(length);
        }
        let is_head = request.method() == Method::HEAD;
        let opened = self.sender.clone().send_request(request, is_empty);
        let (mut response, stream) = opened.map_err(|error| {
            self.liveness().retire();
            ExchangeError::new(Progress::Unprocessed, &error)
        })?;
        self.liveness().expect_answer();
        let mut sender = (!is_empty).then(|| BodySender::new(stream, account));
        let answered = poll_fn(|cx| {
            if let Some((sending, body)) = sender.as_mut().zip(body.as_mut())
                && let Poll::Ready(outcome) = sending.poll_send(body, cx)
                && let (Some(sending), Err(SendFailure::Body(error))) = (sender.take(), outcome)
            {
                sending.cancel();
                return Poll::Ready(Err(ExchangeError::new(Progress::Failed, &error)));
            }
            (Pin::new(&mut response).poll(cx)).map_err(|error| self.classify(&error))
        });
        let (parts, stream) = answered.await?.into_parts();
        self.liveness().answered();
        let upload = sender.zip(body.take()).map(|(sender, body)| {
            let (keep_going, response_ended) = oneshot::channel();
            tokio::spawn(finish_upload(sender, body, response_ended));
            keep_going
        });
        let body = BodyReceiver::new(stream, window, (!is_head).then_some(&parts.headers));
        Ok((Response::from_parts(parts, Incoming::http2(body)), upload))
    }

    fn classify(&self, error: &h2::Error) -> ExchangeError {
        if !error.is_reset() {
            self.liveness().retire();
        }
        let progress = match error.reason() {
            // h2 gives a peer's GOAWAY only to the streams after the last that the peer processes.
            _ if error.is_remote() && error.is_go_away() => Progress::Unprocessed,
            Some(h2::Reason::REFUSED_STREAM) if error.is_remote() => Progress::Refused,
            _ if self.liveness().is_dead() => return ExchangeError::silence(),
            _ if error.is_io() => Progress::ConnectionLost,
            _ => Progress::Failed,
        };
        ExchangeError::new(progress, error)
    }
}

async fn finish_upload(mut sender: BodySender, mut body: Replay, ended: oneshot::Receiver<()>) {
    body.stop_keeping();
    let mut outcome = tokio::select! {
        biased;
        outcome = poll_fn(|cx| sender.poll_send(&mut body, cx)) => Some(outcome),
        _ = ended => None,
    };
    while outcome.is_none() {
        let before = sender.blockage();
        let sending = poll_fn(|cx| sender.poll_send(&mut body, cx));
        outcome = tokio::time::timeout(UNREAD_UPLOAD, sending).await.ok();
        if before.is_some() && sender.blockage() == before {
            break;
        }
    }
    if !matches!(outcome, Some(Ok(()))) {
        sender.cancel();
    }
}
