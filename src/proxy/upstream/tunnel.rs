//! Relaying bytes unopened.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};

/// Counts the bytes that go one way.
#[derive(Debug, Default)]
pub(crate) struct ByteCounter(AtomicU64);

/// Held only while bytes are on their way, so an idle tunnel has no buffer.
const BUFFER: usize = 64 << 10;
/// Once one side has closed, how long the other may stay silent.
const HALF_OPEN_TIMEOUT: Duration = Duration::from_secs(60);

impl ByteCounter {
    pub(crate) fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Ordering::Relaxed);
    }

    pub(crate) fn read(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Writes `first`, copies until `from` ends, and passes the end on.
pub(crate) async fn relay(
    first: bytes::Bytes,
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    counter: &ByteCounter,
) -> io::Result<()> {
    to.write_all(&first).await?;
    counter.add(first.len());
    drop(first);
    loop {
        std::future::poll_fn(|cx| from.as_ref().poll_read_ready(cx)).await?;
        let mut buffer = Vec::with_capacity(BUFFER);
        // Readiness can be stale, and the buffer must not wait for bytes that are not there.
        let Some(count) = from.read_buf(&mut buffer).now_or_never() else {
            tokio::task::coop::consume_budget().await;
            continue;
        };
        if count? == 0 {
            return ignoring_closed(to.shutdown().await);
        }
        to.write_all(&buffer).await?;
        counter.add(buffer.len());
        #[cfg(target_os = "linux")]
        if buffer.len() == BUFFER {
            drop(buffer);
            Box::pin(super::splice::while_flowing(
                from.as_ref(),
                to.as_ref(),
                counter,
            ))
            .await?;
        }
    }
}

/// Runs both directions to their ends. An error in one ends the other.
pub(crate) async fn both_ways<E: From<io::Error>>(
    (up, sent): (impl Future<Output = Result<(), E>>, &ByteCounter),
    (down, received): (impl Future<Output = Result<(), E>>, &ByteCounter),
) -> Result<(), E> {
    let (mut up, mut down) = (pin!(up), pin!(down));
    tokio::select! {
        biased;
        ended = &mut up => { ended?; until_silent(down, received).await }
        ended = &mut down => { ended?; until_silent(up, sent).await }
    }
}

async fn until_silent<E: From<io::Error>>(
    mut rest: std::pin::Pin<&mut impl Future<Output = Result<(), E>>>,
    counter: &ByteCounter,
) -> Result<(), E> {
    loop {
        let before = counter.read();
        match tokio::time::timeout(HALF_OPEN_TIMEOUT, &mut rest).await {
            Ok(ended) => return ended,
            Err(_) if counter.read() == before => {
                return Err(io::Error::other("one side closed, and the other fell silent").into());
            }
            Err(_) => {}
        }
    }
}

fn ignoring_closed(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| {
        if error.kind() == io::ErrorKind::NotConnected {
            Ok(())
        } else {
            Err(error)
        }
    })
}
