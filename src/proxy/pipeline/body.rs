//! A request's body before the decision, which a hook or the reviewer may have to read.

use std::io;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::io::AsyncBufReadExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Connection, Head, coding};
use crate::policy::{Reason, Refusal};
use crate::proxy::credentials::{SecretMatcher, leak};

/// A body before the decision. Touching it would tell the client to continue.
pub(super) enum RequestBody {
    Stream {
        body: Incoming,
        passes_trailers: bool,
    },
    Whole(Bytes),
}

/// Bytes in memory, with their share of the budget.
struct Budgeted {
    bytes: BytesMut,
    share: Option<OwnedSemaphorePermit>,
}

/// The most that a hook reads, before and after decoding.
const MAX_HOOK_BODY: usize = 8 << 20;
/// The most that the automatic reviewer reads.
const MAX_REVIEWED_BODY: u64 = 16 << 10;
/// For all such bodies together.
pub(super) const BODY_BUDGET: usize = 64 << 20;
/// Decoding a body that is in memory waits for no client, so bodies can queue for these.
static WIDE_WINDOWS: Semaphore = Semaphore::const_new(4);

impl RequestBody {
    pub(super) fn unread(body: Incoming) -> Self {
        match body.is_end_stream() {
            true => Self::Whole(Bytes::new()),
            false => Self::Stream {
                body,
                passes_trailers: false,
            },
        }
    }

    pub(super) fn pass_trailers(&mut self) {
        if let Self::Stream {
            passes_trailers, ..
        } = self
        {
            *passes_trailers = true;
        }
    }

    /// Whether the body is small and plain, and so is worth showing to the automatic reviewer.
    pub(super) fn is_showable(&self, head: &Head) -> bool {
        let Self::Stream { body, .. } = self else {
            return false;
        };
        body.size_hint()
            .exact()
            .is_some_and(|length| length <= MAX_REVIEWED_BODY)
            && !head.headers().contains_key(CONTENT_ENCODING)
    }

    /// Reads the body into memory, where it stays as it was sent, and returns it decoded.
    pub(super) async fn read_whole(
        &mut self,
        client: &Connection,
        headers: &HeaderMap,
        matcher: &SecretMatcher,
    ) -> Result<Bytes, Refusal> {
        let body = match self {
            Self::Stream { body, .. } => body,
            // It is empty, or a reviewer has seen it. Either way there is nothing to decode.
            Self::Whole(bytes) => return Ok(bytes.clone()),
        };
        let coding = coding::coding(headers)
            .map_err(|_| unreadable("has an unknown Content-Encoding, or more than one"))?;
        if body.size_hint().lower() > MAX_HOOK_BODY as u64 {
            return Err(too_large());
        }
        let mut raw = Budgeted {
            bytes: BytesMut::new(),
            share: None,
        };
        let next = async |body: &mut Incoming| {
            tokio::time::timeout(client.limits.head_timeout, body.frame()).await
        };
        while let Some(frame) = next(body)
            .await
            .map_err(|_| unreadable("did not arrive in time"))?
        {
            let frame =
                frame.map_err(|_| Refusal::malformed("the body is cut short or malformed"))?;
            raw.extend(client, frame.data_ref().map_or(&[], |data| data))?;
        }
        let raw = Bytes::from_owner(raw);
        *self = Self::Whole(raw.clone());
        let mut decoded = raw.clone();
        if let Some(coding) = coding.filter(|_| !raw.is_empty()) {
            let _window = WIDE_WINDOWS.acquire_many(coding.is_wide().into()).await;
            let mut reader = coding::decoded(coding, Box::pin(io::Cursor::new(raw.clone())));
            let mut plain = Budgeted {
                bytes: BytesMut::new(),
                share: None,
            };
            while let piece @ [_, ..] = reader
                .fill_buf()
                .await
                .map_err(|_| unreadable("cannot be decoded"))?
            {
                let count = piece.len();
                plain.extend(client, piece)?;
                reader.consume(count);
                tokio::task::coop::consume_budget().await;
            }
            decoded = Bytes::from_owner(plain);
        }
        if matcher.found_in(&raw) || matcher.found_in(&decoded) {
            Err(leak())
        } else {
            Ok(decoded)
        }
    }
}

impl Budgeted {
    fn extend(&mut self, client: &Connection, piece: &[u8]) -> Result<(), Refusal> {
        if self.bytes.len() + piece.len() > MAX_HOOK_BODY {
            return Err(too_large());
        }
        let more = client
            .gate
            .body_budget
            .clone()
            .try_acquire_many_owned(piece.len() as u32);
        let more = more
            .map_err(|_| Refusal::new(Reason::Overloaded, "too many bodies are held for hooks"))?;
        match &mut self.share {
            Some(share) => share.merge(more),
            None => self.share = Some(more),
        }
        self.bytes.extend_from_slice(piece);
        Ok(())
    }
}

impl AsRef<[u8]> for Budgeted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn unreadable(problem: &str) -> Refusal {
    Refusal::new(
        Reason::HookFailed,
        format!("a hook must read the body, which {problem}"),
    )
}

fn too_large() -> Refusal {
    unreadable("is over the limit of 8 MiB")
}
