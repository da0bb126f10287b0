//! Relaying a WebSocket. While the gate holds a secret, it reads the frames.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;

use http::header::{CONNECTION, UPGRADE};
use http::{HeaderMap, HeaderValue, Response};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::messages;
use super::transfer::Transfer;
use crate::http::{Chunk, FrameReader, MAX_CONTROL_PAYLOAD};
use crate::http::{ResponseBody, hop_by_hop};
use crate::proxy::credentials::{LeakDetector, Scrubber, SecretMatcher, leak};
use crate::proxy::upstream::{ByteCounter, UpstreamError, both_ways};

pub(crate) struct WebSocket {
    origin: OnUpgrade,
    transfer: Arc<Transfer>,
    matcher: Arc<SecretMatcher>,
    is_guarded: bool,
}

/// Watches the client's frames for a secret. They are passed on as they came.
struct LeakScanner {
    frames: FrameReader,
    data: LeakDetector,
    control: LeakDetector,
}

/// Rewrites the origin's frames. A message may come out in more fragments than it came in.
pub(super) struct Rewriter {
    frames: FrameReader,
    scrubber: Scrubber,
    matcher: Arc<SecretMatcher>,
    control: Vec<u8>,
}

pub(super) const BUFFER: usize = 16 << 10;

impl WebSocket {
    /// Takes a 101. Any other switch would be a stream that nothing inspects.
    pub(super) fn accept(
        response: &mut Response<ResponseBody>,
        was_asked: bool,
        transfer: &Arc<Transfer>,
        matcher: &Arc<SecretMatcher>,
        is_guarded: bool,
    ) -> Result<Self, UpstreamError> {
        if !was_asked || !hop_by_hop::lists(response.headers(), &UPGRADE, "websocket") {
            return Err(UpstreamError::new(
                "the origin switched to a protocol that was not asked for",
            ));
        }
        let origin = hyper::upgrade::on(response);
        Ok(Self {
            origin,
            transfer: transfer.clone(),
            matcher: matcher.clone(),
            is_guarded,
        })
    }

    pub(super) fn announce(headers: &mut HeaderMap) {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }

    pub(crate) async fn relay(
        self,
        from_client: impl AsyncRead + Unpin,
        to_client: impl AsyncWrite + Unpin,
    ) {
        let transfer = self.transfer.clone();
        match self.pump(from_client, to_client).await {
            Ok(()) => transfer.finish(),
            Err(error) => transfer.cut_short(&error.to_string()),
        }
    }

    async fn pump(
        self,
        from_client: impl AsyncRead + Unpin,
        to_client: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let Self {
            origin,
            transfer,
            matcher,
            is_guarded,
        } = self;
        let origin: Upgraded = origin.await.map_err(io::Error::other)?;
        let (from_origin, to_origin) = tokio::io::split(TokioIo::new(origin));

        let mut rewriter = Rewriter {
            frames: FrameReader::default(),
            scrubber: Scrubber::new(matcher.clone()),
            matcher: matcher.clone(),
            control: Vec::new(),
        };
        if let Some(meter) = transfer.context.meter() {
            let (client, origin) = ((from_client, to_client), (from_origin, to_origin));
            return Box::pin(messages::relay(&transfer, meter, rewriter, client, origin)).await;
        }

        let watch = || LeakDetector::new(matcher.clone());
        let mut scanner = LeakScanner {
            frames: FrameReader::default(),
            data: watch(),
            control: watch(),
        };
        let up = copy(from_client, to_origin, &transfer.up, |bytes| {
            if !matcher.is_empty() && scanner.holds_secret(bytes)? {
                transfer.refuse(leak());
                return Err(io::Error::other(leak()));
            }
            transfer.charge(bytes.len())?;
            Ok(bytes.into())
        });
        let down = copy(
            from_origin,
            to_client,
            &transfer.down,
            |bytes| match is_guarded {
                true => rewriter.scrub(bytes, |_| ()).map(Cow::Owned),
                false => Ok(bytes.into()),
            },
        );
        both_ways((up, &transfer.up), (down, &transfer.down)).await
    }
}

impl LeakScanner {
    fn holds_secret(&mut self, mut bytes: &[u8]) -> io::Result<bool> {
        while let Some(piece) = self.frames.next(&mut bytes).map_err(io::Error::other)? {
            let detector = if piece.is_control() {
                &mut self.control
            } else {
                &mut self.data
            };
            if detector.detects(&piece.payload) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Rewriter {
    /// `observe` sees each piece of a message.
    pub(super) fn scrub(
        &mut self,
        mut bytes: &[u8],
        mut observe: impl FnMut(&Chunk),
    ) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        while let Some(mut piece) = self.frames.next(&mut bytes).map_err(io::Error::other)? {
            if !piece.is_control() {
                observe(&piece);
                piece.payload = self
                    .scrubber
                    .feed(piece.payload.into(), piece.is_last)
                    .into();
                piece.write(&mut out);
                continue;
            }
            // A control frame cannot be fragmented.
            self.control.append(&mut piece.payload);
            if piece.is_last {
                piece.payload = self
                    .matcher
                    .scrub(&std::mem::take(&mut self.control))
                    .into_owned();
                piece.payload.truncate(MAX_CONTROL_PAYLOAD);
                piece.write(&mut out);
            }
        }
        Ok(out)
    }
}

pub(super) async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    counter: &ByteCounter,
    mut filter: impl FnMut(&[u8]) -> io::Result<Cow<'_, [u8]>>,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER);
    to.flush().await?;
    while from.read_buf(&mut buffer).await? > 0 {
        write(&mut to, &filter(&buffer)?).await?;
        counter.add(buffer.len());
        buffer.clear();
    }
    // The peer has often closed altogether by now.
    let _ = to.shutdown().await;
    Ok(())
}

pub(super) async fn write(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}
