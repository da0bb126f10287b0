//! A request's body, on its way out.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderName;
use http::header::{AUTHORIZATION, COOKIE};
use http_body::{Body, Frame, SizeHint};

use super::body::RequestBody;
use super::is_gate_header;
use super::transfer::Transfer;
use crate::policy::{Override, Refusal};
use crate::proxy::credentials::{LeakDetector, SecretMatcher, leak};

/// A body after the decision: counted, and cut off at a secret.
pub(crate) struct Upload {
    body: RequestBody,
    transfer: Option<Arc<Transfer>>,
    watch: Option<Box<(LeakDetector, Arc<SecretMatcher>)>>,
}

impl Upload {
    pub(super) fn new(
        body: RequestBody,
        transfer: &Arc<Transfer>,
        matcher: &Arc<SecretMatcher>,
    ) -> Self {
        let watch = (matches!(body, RequestBody::Stream { .. }) && !matcher.is_empty())
            .then(|| Box::new((LeakDetector::new(matcher.clone()), matcher.clone())));
        let is_empty = matches!(&body, RequestBody::Whole(bytes) if bytes.is_empty());
        Self {
            body,
            transfer: (!is_empty).then(|| transfer.clone()),
            watch,
        }
    }

    /// The body of the gate's own request.
    pub(crate) fn own(body: Bytes) -> Self {
        Self {
            body: RequestBody::Whole(body),
            transfer: None,
            watch: None,
        }
    }

    /// A copy to send again, unless the body is a stream.
    pub(crate) fn try_clone(&self) -> Option<Self> {
        let RequestBody::Whole(bytes) = &self.body else {
            return None;
        };
        Some(Self {
            body: RequestBody::Whole(bytes.clone()),
            transfer: self.transfer.clone(),
            watch: None,
        })
    }

    fn holds_secret(&mut self, frame: &Frame<Bytes>) -> bool {
        let Some((detector, matcher)) = self.watch.as_deref_mut() else {
            return false;
        };
        let mut trailers = frame.trailers_ref().into_iter().flatten();
        frame.data_ref().is_some_and(|data| detector.detects(data))
            || trailers.any(|(name, value)| {
                matcher.found_in_name(name.as_ref()) || matcher.found_in_name(value.as_bytes())
            })
    }

    fn broke(&self, error: hyper::Error) -> io::Error {
        let cause =
            std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<io::Error>());
        match (&self.transfer, cause.map(io::Error::kind)) {
            (Some(transfer), Some(io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData)) => {
                transfer.refuse(Refusal::malformed("the body's framing is malformed"));
            }
            (Some(transfer), _) => {
                transfer.cut_short("the client left in the middle of its request")
            }
            (None, _) => {}
        }
        io::Error::other("the request's body was cut short")
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let (mut frame, passes_trailers) = match &mut self.body {
            RequestBody::Whole(bytes) if bytes.is_empty() => return Poll::Ready(None),
            RequestBody::Whole(bytes) => (Frame::data(std::mem::take(bytes)), false),
            RequestBody::Stream {
                body,
                passes_trailers,
            } => match ready!(Pin::new(body).poll_frame(cx)) {
                Some(Ok(frame)) => (frame, *passes_trailers),
                Some(Err(error)) => return Poll::Ready(Some(Err(self.broke(error)))),
                None => return Poll::Ready(None),
            },
        };
        if self.holds_secret(&frame) {
            self.transfer
                .iter()
                .for_each(|transfer| transfer.refuse(leak()));
            return Poll::Ready(Some(Err(io::Error::other("the request was refused"))));
        }
        if let Some(trailers) = frame.trailers_mut() {
            if !passes_trailers {
                return Poll::Ready(None);
            }
            let removed: Vec<_> = trailers
                .keys()
                .filter(|name| steers_request(name))
                .cloned()
                .collect();
            removed.iter().for_each(|name| drop(trailers.remove(name)));
        }
        if let (Some(transfer), Some(data)) = (&self.transfer, frame.data_ref()) {
            transfer.up.add(data.len());
        }
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        match &self.body {
            RequestBody::Whole(bytes) => bytes.is_empty(),
            RequestBody::Stream { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.body {
            RequestBody::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            RequestBody::Stream { body, .. } => body.size_hint(),
        }
    }
}

/// Some servers merge trailers into the headers, after the policy has judged those.
fn steers_request(name: &HeaderName) -> bool {
    is_gate_header(name) || Override::by(name).is_some() || name == AUTHORIZATION || name == COOKIE
}
