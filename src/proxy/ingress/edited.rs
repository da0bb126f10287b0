//! Reading bytes that a filter may replace.

use std::borrow::Cow;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, ReadBuf};

/// Holds what a replacement has beyond the reader's buffer.
#[derive(Default)]
pub(super) struct EditedReader(Bytes);

impl EditedReader {
    /// `edit` sees each read from `source` but the last, and borrows its input to keep it.
    pub(super) fn poll_read(
        &mut self,
        source: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
        mut edit: impl FnMut(&[u8]) -> Cow<'_, [u8]>,
    ) -> Poll<io::Result<()>> {
        let filled = buf.filled().len();
        while self.0.is_empty() {
            ready!(Pin::new(&mut *source).poll_read(cx, buf))?;
            let read = Some(&buf.filled()[filled..]).filter(|read| !read.is_empty());
            let Some(Cow::Owned(replacement)) = read.map(&mut edit) else {
                return Poll::Ready(Ok(()));
            };
            buf.set_filled(filled);
            self.0 = replacement.into();
        }
        let count = self.0.len().min(buf.remaining());
        buf.put_slice(&self.0.copy_to_bytes(count));
        Poll::Ready(Ok(()))
    }

    pub(super) fn held(&self) -> usize {
        self.0.len()
    }
}
