//! How a response says where its body ends.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use http_body::{Body, Frame, SizeHint};

use super::{StreamState, hop_by_hop};

/// Marks an HTTPS response whose body ends where its connection does.
#[derive(Clone)]
pub(crate) struct CloseDelimited(pub(crate) Arc<StreamState>);

/// A body that ends in an error if it is [`CloseDelimited`] and may have been cut.
pub(crate) struct EndChecked<B>(pub(crate) B, pub(crate) Option<CloseDelimited>);

const MAY_BE_CUT: &str = "the origin ended a body that has no length without TLS's close_notify, so \
    it may be cut short; to let the client judge, use HTTP/1.1 or list the host in tunnel_domains";

impl CloseDelimited {
    /// Once the body has ended: whether nothing showed that this was its real end.
    pub(crate) fn may_be_cut(&self) -> bool {
        self.0.lacks_close_notify()
    }
}

impl<B: Body<Error = io::Error> + Unpin> Body for EndChecked<B> {
    type Data = B::Data;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<B::Data>>>> {
        let next = ready!(Pin::new(&mut self.0).poll_frame(cx));
        let is_cut = next.is_none() && self.1.as_ref().is_some_and(CloseDelimited::may_be_cut);
        Poll::Ready(next.or(is_cut.then(|| Err(io::Error::other(MAY_BE_CUT)))))
    }

    fn is_end_stream(&self) -> bool {
        self.1.is_none() && self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

/// HTTP/1.1 clients accept a length that is repeated, and HTTP/2 clients do not.
pub(crate) fn merge_lengths(headers: &mut HeaderMap) {
    let mut values = headers.get_all(CONTENT_LENGTH).into_iter();
    let is_list = |first: &http::HeaderValue| first.as_bytes().contains(&b',');
    if !values.next().is_some_and(is_list) && values.next().is_none() {
        return;
    }
    let mut lengths = hop_by_hop::tokens(headers, &CONTENT_LENGTH);
    let agreed = (lengths.next()).filter(|&first| lengths.all(|other| other == first));
    drop(lengths);
    match agreed.and_then(|length| length.try_into().ok()) {
        Some(length) => headers.insert(CONTENT_LENGTH, length),
        // A body with two lengths has been refused already, so this response has none.
        None => headers.remove(CONTENT_LENGTH),
    };
}
