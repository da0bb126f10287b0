//! An origin's response, and the filters that may observe or rewrite it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;

use super::Incoming;

/// The body as the origin sends it, or as a filter gives it. Only the second is boxed.
pub(crate) enum ResponseBody {
    Origin(Incoming),
    Filtered(UnsyncBoxBody<Bytes, io::Error>),
}

/// Takes the response before secrets are scrubbed from it. One that changes the body must correct
/// `Content-Length` and `Content-Encoding`. An error becomes a 502.
pub(crate) type ResponseFilter = Box<
    dyn FnOnce(Response<ResponseBody>) -> BoxFuture<'static, io::Result<Response<ResponseBody>>>
        + Send
        + Sync,
>;

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Origin(body) => Pin::new(body).poll_frame(cx),
            Self::Filtered(body) => Pin::new(body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Origin(body) => body.is_end_stream(),
            Self::Filtered(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Origin(body) => body.size_hint(),
            Self::Filtered(body) => body.size_hint(),
        }
    }
}
