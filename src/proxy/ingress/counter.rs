//! Counting HTTP/2 requests from their frames alone.

use super::frames::{CONTINUATION, END_HEADERS, HEADERS, PREFACE_LENGTH};

/// Follows the frames from a client, and counts the header blocks that open a stream.
pub(super) struct RequestCounter {
    header: Vec<u8>,
    to_skip: usize,
    last_stream: u32,
    is_opening: bool,
    /// The frame that is being skipped completes a request's head.
    completes: bool,
    pub(super) count: u64,
}

impl RequestCounter {
    pub(super) fn new() -> Self {
        Self {
            header: Vec::new(),
            to_skip: PREFACE_LENGTH,
            last_stream: 0,
            is_opening: false,
            completes: false,
            count: 0,
        }
    }

    pub(super) fn follow(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.to_skip.min(bytes.len());
            self.to_skip -= skipped;
            bytes = &bytes[skipped..];
            if self.to_skip == 0 {
                self.count += u64::from(std::mem::take(&mut self.completes));
            }
            let Some(&byte) = bytes.split_off_first() else {
                return;
            };
            self.header.push(byte);
            if let [a, b, c, kind, flags, s, t, u, v] = self.header[..] {
                self.header.clear();
                self.to_skip = u32::from_be_bytes([0, a, b, c]) as usize;
                let stream = u32::from_be_bytes([s & 0x7f, t, u, v]);
                if kind == HEADERS && stream > self.last_stream {
                    (self.last_stream, self.is_opening) = (stream, true);
                }
                if matches!(kind, HEADERS | CONTINUATION) && flags & END_HEADERS != 0 {
                    self.completes = std::mem::take(&mut self.is_opening);
                }
            }
        }
    }
}
