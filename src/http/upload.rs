//! A request's body, on its way to the origin.

use std::io;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::{Incoming, RequestBody};

/// What a check has read of the body, and then the rest.
pub(crate) struct Upload {
    prefix: Bytes,
    rest: Option<Incoming>,
    monitor: Option<Box<dyn UploadMonitor>>,
}

/// Sees each frame of an [`Upload`] before it leaves.
pub(crate) trait UploadMonitor: Send + Sync {
    /// `Break` ends the body cleanly without this frame, and an error cuts it short.
    fn frame(&mut self, frame: &mut Frame<Bytes>) -> io::Result<ControlFlow<()>>;

    /// The client did not send the rest.
    fn failed(&self, error: &io::Error);
}

impl Upload {
    pub(crate) fn new(body: RequestBody, monitor: Option<Box<dyn UploadMonitor>>) -> Self {
        let (prefix, rest) = body.into_parts();
        Self {
            prefix,
            rest,
            monitor,
        }
    }

    pub(crate) fn is_streaming(&self) -> bool {
        self.rest.is_some()
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        let mut frame = match &mut this.rest {
            _ if !this.prefix.is_empty() => Frame::data(std::mem::take(&mut this.prefix)),
            None => return Poll::Ready(None),
            Some(rest) => match ready!(Pin::new(rest).poll_frame(cx)) {
                Some(Ok(frame)) => frame,
                Some(Err(error)) => {
                    this.monitor
                        .iter()
                        .for_each(|monitor| monitor.failed(&error));
                    let error = io::Error::other("the request's body was cut short");
                    return Poll::Ready(Some(Err(error)));
                }
                None => return Poll::Ready(None),
            },
        };
        match &mut this.monitor {
            Some(monitor) => Poll::Ready(
                monitor
                    .frame(&mut frame)?
                    .is_continue()
                    .then_some(Ok(frame)),
            ),
            None => Poll::Ready(Some(Ok(frame))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.prefix.is_empty() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match self
            .rest
            .as_ref()
            .map_or(Some(0), |rest| rest.size_hint().exact())
        {
            Some(unread) => SizeHint::with_exact(unread + self.prefix.len() as u64),
            None => SizeHint::default(),
        }
    }
}
