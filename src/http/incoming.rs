//! A body that is arriving. While its reader lags, what may pile up behind it is charged for.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::{Account, Backlog, StreamState, http2};

/// From a client or an origin, in either version of HTTP.
pub(crate) struct Incoming(Source);

enum Source {
    Http1(hyper::body::Incoming, Option<Box<Meter>>),
    Http2(Box<http2::BodyReceiver>),
}

struct Meter {
    account: Account,
    source: Arc<StreamState>,
    backlog: Option<Backlog>,
}

/// A body no longer than this is covered by what its request is charged.
pub(super) const SMALL_BODY: u64 = 4 << 10;

impl Incoming {
    pub(crate) fn http1(
        body: hyper::body::Incoming,
        source: &Arc<StreamState>,
        account: &Account,
    ) -> Self {
        let is_small = matches!(body.size_hint().exact(), Some(..=SMALL_BODY));
        let meter = (!is_small).then(|| {
            Box::new(Meter {
                account: account.clone(),
                source: source.clone(),
                backlog: Some(Backlog::new(account, source.read_backlog())),
            })
        });
        Self(Source::Http1(body, meter))
    }

    pub(crate) fn http2(body: http2::BodyReceiver) -> Self {
        Self(Source::Http2(Box::new(body)))
    }
}

impl Meter {
    /// A reader that waits for more has taken all that there was.
    fn update(&mut self, may_pile_up: bool) {
        let bytes = self.source.read_backlog();
        match &mut self.backlog {
            _ if !may_pile_up => self.backlog = None,
            Some(backlog) => {
                backlog.moved();
                backlog.raise_to(bytes);
            }
            None => self.backlog = Some(Backlog::new(&self.account, bytes)),
        }
    }
}

impl Body for Incoming {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match &mut self.get_mut().0 {
            Source::Http1(body, meter) => {
                let next = Pin::new(&mut *body).poll_frame(cx);
                if let Some(meter) = meter {
                    let is_data = matches!(&next, Poll::Ready(Some(Ok(frame))) if frame.is_data());
                    meter.update(is_data && !body.is_end_stream());
                }
                next.map_err(with_kind_of_cause)
            }
            Source::Http2(body) => body.poll_frame(cx).map_err(io::Error::other),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Source::Http1(body, _) => body.is_end_stream(),
            Source::Http2(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Http1(body, _) => body.size_hint(),
            Source::Http2(body) => body
                .remaining()
                .map(SizeHint::with_exact)
                .unwrap_or_default(),
        }
    }
}

/// The kind tells malformed framing from a peer that left.
fn with_kind_of_cause(error: hyper::Error) -> io::Error {
    let cause = error.source().and_then(|c| c.downcast_ref::<io::Error>());
    io::Error::new(cause.map_or(io::ErrorKind::Other, io::Error::kind), error)
}
