//! How much the peer may send ahead on each stream of a connection.
//!
//! h2 has one window size for all of a connection's streams. It grows when a reader keeps up, and
//! shrinks as streams are added, so that together they stay within [`ALL_STREAMS`].

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::task::AtomicWaker;
use h2::StreamId;
use parking_lot::Mutex;

use super::{COST_OF_A_BYTE, GROW_AFTER};
use crate::http::{Account, Backlog};

/// The receive windows of one connection.
pub(crate) struct Windows {
    size: AtomicUsize,
    announced: AtomicUsize,
    streams: AtomicUsize,
    /// Of the streams whose readers lag. They are here so that a larger window is charged to each.
    backlogs: Mutex<foldhash::HashMap<StreamId, Backlog>>,
    /// The task that drives the connection.
    pub(crate) driver: AtomicWaker,
}

/// One stream's place among them.
pub(crate) struct StreamWindow {
    windows: Arc<Windows>,
    account: Account,
    /// The size when this stream last had nothing waiting. The peer may have used all of it.
    granted: usize,
    consumed: usize,
    lagging: Option<StreamId>,
}

/// The protocol's default.
pub(crate) const MIN_WINDOW: usize = 65_535;
/// This bounds a stream's speed on a long path.
const MAX_WINDOW: usize = 2 << 20;
const ALL_STREAMS: usize = 8 << 20;

impl Windows {
    /// `size` is what the handshake announces.
    pub(crate) fn new(size: usize) -> Arc<Self> {
        Arc::new(Self {
            size: size.into(),
            announced: size.into(),
            streams: 0.into(),
            backlogs: Mutex::default(),
            driver: AtomicWaker::new(),
        })
    }

    pub(crate) fn streams(&self) -> usize {
        self.streams.load(Relaxed)
    }

    pub(crate) fn lagging_streams(&self) -> usize {
        self.backlogs.lock().len()
    }

    /// A place for one more stream, unless there are `limit` already.
    pub(crate) fn try_open(
        self: &Arc<Self>,
        account: &Account,
        limit: usize,
    ) -> Option<StreamWindow> {
        let add_one = |streams| (streams < limit).then_some(streams + 1);
        let before = self.streams.fetch_update(Relaxed, Relaxed, add_one).ok()?;
        Some(self.place(account, before + 1))
    }

    pub(crate) fn open(self: &Arc<Self>, account: &Account) -> StreamWindow {
        self.place(account, self.streams.fetch_add(1, Relaxed) + 1)
    }

    fn place(self: &Arc<Self>, account: &Account, streams: usize) -> StreamWindow {
        let mut size = self.size.load(Relaxed);
        if size > MIN_WINDOW && (size * streams > ALL_STREAMS || !account.budget().has_room()) {
            // More are likely to follow, and each change must wait for the peer's answer to the last.
            size = (size / 8).max(MIN_WINDOW);
            self.size.fetch_min(size, Relaxed);
            self.driver.wake();
        }
        StreamWindow {
            windows: self.clone(),
            account: account.clone(),
            granted: size,
            consumed: 0,
            lagging: None,
        }
    }

    /// Has `send` announce a changed size, and says whether it did.
    pub(crate) fn announce(&self, send: impl FnOnce(u32) -> Result<(), h2::Error>) -> bool {
        let size = self.size.load(Relaxed);
        let is_sent = size != self.announced.load(Relaxed) && send(size as u32).is_ok();
        if is_sent {
            self.announced.store(size, Relaxed);
        }
        is_sent
    }

    fn grow(&self) {
        let size = (ALL_STREAMS / self.streams().next_power_of_two()).min(MAX_WINDOW);
        if self.size.fetch_max(size, Relaxed) < size {
            let mut backlogs = self.backlogs.lock();
            backlogs
                .values_mut()
                .for_each(|held| held.raise_to(COST_OF_A_BYTE * size));
            self.driver.wake();
        }
    }
}

impl StreamWindow {
    pub(super) fn consume(&mut self, count: usize) {
        self.consumed += count;
        if self.consumed >= GROW_AFTER {
            self.consumed = 0;
            if self.account.budget().has_room() {
                self.windows.grow();
            }
        }
    }

    /// The reader is busy elsewhere, so a window's worth of the `remaining` bytes may pile up.
    pub(super) fn hold(&mut self, id: StreamId, remaining: Option<u64>) {
        let mut backlogs = self.windows.backlogs.lock();
        let size = self.granted.max(self.windows.size.load(Relaxed));
        let bytes = remaining.map_or(size, |remaining| remaining.min(size as u64) as usize);
        (backlogs.entry(id).and_modify(Backlog::moved))
            .or_insert_with(|| Backlog::new(&self.account, COST_OF_A_BYTE * bytes));
        self.lagging = Some(id);
    }

    pub(super) fn release(&mut self) {
        self.granted = self.windows.size.load(Relaxed);
        if let Some(id) = self.lagging.take() {
            self.windows.backlogs.lock().remove(&id);
        }
    }
}

impl Drop for StreamWindow {
    fn drop(&mut self) {
        self.release();
        self.windows.streams.fetch_sub(1, Relaxed);
    }
}
