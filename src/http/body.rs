//! A request's body before the decision. A check reads as much as it needs, and the rest streams.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::io::AsyncBufReadExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::Incoming;
use super::budget::{Account, Buffer, Resource};
use super::coding::{self, Coding};
use crate::policy::{Reason, Refusal};

/// The first read tells a client that waits for `100 Continue` to go on.
pub(crate) struct RequestBody(State);

enum State {
    Streaming {
        rest: Incoming,
        prefix: Option<Box<Prefix>>,
    },
    Whole {
        sent: Bytes,
        /// What its `Content-Encoding` stands for, once a check has asked.
        decoded: Option<Bytes>,
    },
}

struct Prefix {
    buffer: Buffer,
    /// For all reads together, so that a client cannot hold memory by sending a byte at a time.
    deadline: Instant,
}

/// What reading one body may take.
#[derive(Clone, Copy)]
pub(crate) struct ReadLimits<'a> {
    /// Before and after decoding.
    pub(crate) max_bytes: usize,
    pub(crate) idle_timeout: Duration,
    pub(crate) total_timeout: Duration,
    pub(crate) budget: &'a Account,
}

/// Why a body cannot be read. Each message completes "the body ...".
#[derive(Debug, thiserror::Error)]
pub(crate) enum BodyError {
    #[error("is over the limit of {} MiB", .0.div_ceil(1 << 20))]
    TooLarge(usize),
    #[error("did not arrive in time")]
    Timeout,
    #[error("has an unknown Content-Encoding, or more than one")]
    UnknownEncoding,
    #[error("cannot be decoded")]
    Undecodable,
    #[error("is cut short or malformed")]
    Malformed,
    #[error("cannot be held, because too many others are")]
    OverBudget,
}

/// Brotli and zstd decoders at once. A body in memory waits for no client, so it can queue for one.
static LARGE_WINDOWS: Semaphore = Semaphore::const_new(4);

impl RequestBody {
    pub(crate) fn new(rest: Incoming) -> Self {
        match rest.is_end_stream() {
            true => Bytes::new().into(),
            false => Self(State::Streaming { rest, prefix: None }),
        }
    }

    /// Its length as it was sent, if that is known.
    pub(crate) fn length(&self) -> Option<u64> {
        let unread = match &self.0 {
            State::Streaming { rest, .. } => rest.size_hint().exact()?,
            State::Whole { .. } => 0,
        };
        Some(unread + self.buffered().len() as u64)
    }

    /// Reads until `count` bytes are in memory or the body ends, and returns all that has been
    /// read, as it was sent.
    pub(crate) async fn peek(
        &mut self,
        count: usize,
        limits: ReadLimits<'_>,
    ) -> Result<&[u8], BodyError> {
        while let State::Streaming { rest, prefix } = &mut self.0 {
            let prefix = prefix.get_or_insert_with(|| {
                Box::new(Prefix {
                    buffer: Buffer::default(),
                    deadline: Instant::now() + limits.total_timeout,
                })
            });
            if prefix.buffer.as_ref().len() >= count {
                break;
            }
            let deadline = prefix.deadline.min(Instant::now() + limits.idle_timeout);
            match timeout_at(deadline, rest.frame()).await {
                Ok(Some(Ok(frame))) => {
                    let data = frame.data_ref().map_or(&[][..], |data| data);
                    limits.append(&mut prefix.buffer, data)?;
                }
                Ok(None) => *self = std::mem::take(&mut prefix.buffer).freeze().into(),
                Ok(Some(Err(_))) => return Err(BodyError::Malformed),
                Err(_) => return Err(BodyError::Timeout),
            }
        }
        Ok(self.buffered())
    }

    /// Reads the body into memory, where it stays as it was sent, and returns it decoded.
    pub(crate) async fn read_whole(
        &mut self,
        headers: &HeaderMap,
        limits: ReadLimits<'_>,
    ) -> Result<Bytes, BodyError> {
        if self.length() == Some(0) {
            return Ok(Bytes::new());
        }
        let coding = coding::coding(headers).map_err(|_| BodyError::UnknownEncoding)?;
        limits.admit(self.length().unwrap_or(0))?;
        self.peek(usize::MAX, limits).await?;
        let State::Whole { sent, decoded } = &mut self.0 else {
            return Err(BodyError::Malformed);
        };
        if let Some(coding) = coding.filter(|_| decoded.is_none() && !sent.is_empty()) {
            *decoded = Some(decode(coding, sent.clone(), limits).await?);
        }
        // An earlier check may have read it under a higher limit.
        let body = decoded.as_ref().unwrap_or(sent);
        limits.admit(body.len() as u64)?;
        Ok(body.clone())
    }

    /// Reads the rest and keeps none of it, for a client that sends all before it reads a refusal.
    pub(crate) async fn discard(&mut self, limits: ReadLimits<'_>) {
        if let (_, Some(mut rest)) = std::mem::replace(self, Bytes::new().into()).into_parts() {
            let idle = || Instant::now() + limits.idle_timeout;
            while let Ok(Some(Ok(_))) = timeout_at(idle(), rest.frame()).await {}
        }
    }

    /// All that is in memory: the bytes as they were sent, and decoded.
    pub(crate) fn in_memory(&self) -> impl Iterator<Item = &[u8]> {
        let decoded = match &self.0 {
            State::Whole { decoded, .. } => decoded.as_deref(),
            State::Streaming { .. } => None,
        };
        let sent = Some(self.buffered()).filter(|sent| !sent.is_empty());
        sent.into_iter().chain(decoded)
    }

    pub(crate) fn is_streaming(&self) -> bool {
        matches!(self.0, State::Streaming { .. })
    }

    /// What has been read, and what has not.
    pub(super) fn into_parts(self) -> (Bytes, Option<Incoming>) {
        match self.0 {
            State::Streaming { rest, prefix } => {
                let read = prefix.map(|prefix| prefix.buffer.freeze());
                (read.unwrap_or_default(), Some(rest))
            }
            State::Whole { sent, .. } => (sent, None),
        }
    }

    fn buffered(&self) -> &[u8] {
        match &self.0 {
            State::Streaming { prefix, .. } => prefix.as_ref().map_or(&[], |p| p.buffer.as_ref()),
            State::Whole { sent, .. } => sent,
        }
    }
}

impl From<Bytes> for RequestBody {
    fn from(sent: Bytes) -> Self {
        Self(State::Whole {
            sent,
            decoded: None,
        })
    }
}

impl ReadLimits<'_> {
    fn admit(self, length: u64) -> Result<(), BodyError> {
        match length > self.max_bytes as u64 {
            true => Err(BodyError::TooLarge(self.max_bytes)),
            false => Ok(()),
        }
    }

    fn append(self, buffer: &mut Buffer, data: &[u8]) -> Result<(), BodyError> {
        self.admit((buffer.as_ref().len() + data.len()) as u64)?;
        (buffer.extend(self.budget, data)).map_err(|_| BodyError::OverBudget)
    }
}

impl BodyError {
    /// The refusal of a request whose body `reader`, such as "a hook", had to read.
    pub(crate) fn refusal(&self, reason: Reason, reader: &str) -> Refusal {
        match self {
            Self::Malformed => Refusal::malformed(format!("the body {self}")),
            Self::OverBudget => Refusal::new(Reason::Overloaded, format!("the body {self}")),
            _ => Refusal::new(reason, format!("{reader} must read the body, which {self}")),
        }
    }
}

async fn decode(coding: Coding, sent: Bytes, limits: ReadLimits<'_>) -> Result<Bytes, BodyError> {
    let _window = LARGE_WINDOWS.acquire_many(coding.is_wide().into()).await;
    let decoder = limits.budget.try_reserve(Resource::Memory, coding.memory());
    let _decoder = decoder.map_err(|_| BodyError::OverBudget)?;
    let mut reader = coding::decoded(coding, Box::pin(io::Cursor::new(sent)));
    let mut plain = Buffer::default();
    while let data @ [_, ..] = (reader.fill_buf().await).map_err(|_| BodyError::Undecodable)? {
        let count = data.len();
        limits.append(&mut plain, data)?;
        reader.consume(count);
        tokio::task::coop::consume_budget().await;
    }
    Ok(plain.freeze())
}
