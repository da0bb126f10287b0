//! Connections that wait for their next request.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::connection::{Connection, Sender};
use crate::http::Transport;
use crate::policy::Target;

/// Each thread has a shelf of its own, and looks at the others' only when that has nothing.
pub(super) struct Pool {
    shelves: Box<[Mutex<Shard>]>,
}

/// Two requests share a connection only if the address guard would treat them alike.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) target: Target,
    pub(super) transport: Transport,
    pub(super) vetting: Vetting,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Vetting {
    ExactEntry,
    Other,
    Configured,
}

/// The use of a connection for one exchange. Dropping it gives the connection back.
pub(crate) struct Lease {
    pool: Weak<Pool>,
    held: Option<(Key, Connection)>,
}

#[derive(Default)]
struct Shard {
    idle: foldhash::HashMap<Key, Vec<(Connection, Instant)>>,
    count: usize,
}

/// The least that RFC 9113 advises a server to accept.
pub(super) const MAX_STREAMS: usize = 100;
const MAX_IDLE: usize = 1024;
/// Shorter than most servers' own, so that the gate is usually the one to close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const SWEEP_EVERY: Duration = Duration::from_secs(5);

impl Pool {
    pub(super) fn new() -> Arc<Self> {
        let threads = tokio::runtime::Handle::current().metrics().num_workers();
        let pool = Arc::new(Self {
            shelves: (0..threads).map(|_| Mutex::default()).collect(),
        });
        let weak = Arc::downgrade(&pool);
        tokio::spawn(async move {
            while weak.upgrade().map(|pool| pool.sweep()).is_some() {
                tokio::time::sleep(SWEEP_EVERY).await;
            }
        });
        pool
    }

    pub(super) fn take(&self, key: &Key) -> Option<Connection> {
        let (before, from_own) = self.shelves.split_at(self.own_shelf());
        from_own
            .iter()
            .chain(before)
            .find_map(|shard| shard.lock().take(key))
    }

    /// Lets other requests use a new connection at once, if it can carry several.
    pub(super) fn share(&self, key: &Key, connection: &Connection) {
        if let Some(twin) = connection.twin() {
            self.put(key.clone(), twin);
        }
    }

    pub(super) fn lease(self: &Arc<Self>, key: Key, connection: Connection) -> Lease {
        Lease {
            pool: Arc::downgrade(self),
            held: Some((key, connection)),
        }
    }

    fn put(&self, key: Key, connection: Connection) {
        let mut shard = self.shelves[self.own_shelf()].lock();
        if shard.count < MAX_IDLE / self.shelves.len() {
            shard.count += 1;
            shard
                .idle
                .entry(key)
                .or_default()
                .push((connection, Instant::now()));
        }
    }

    fn sweep(&self) {
        for shard in &self.shelves {
            let shard = &mut *shard.lock();
            shard.idle.retain(|_, all| {
                all.retain(|(connection, used)| {
                    !connection.sender.is_closed() && used.elapsed() < IDLE_TIMEOUT
                });
                !all.is_empty()
            });
            shard.count = shard.idle.values().map(Vec::len).sum();
        }
    }

    fn own_shelf(&self) -> usize {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed));
        NUMBER.with(|number| number % self.shelves.len())
    }
}

impl Shard {
    fn take(&mut self, key: &Key) -> Option<Connection> {
        let all = self.idle.get_mut(key)?;
        for position in (0..all.len()).rev() {
            let (connection, used) = &mut all[position];
            match &connection.sender {
                sender if sender.is_closed() => {
                    self.count -= 1;
                    all.remove(position);
                }
                Sender::Http1(sender) if sender.is_ready() => {
                    self.count -= 1;
                    return Some(all.remove(position).0);
                }
                Sender::Http2(_, limit)
                    if Arc::strong_count(limit) <= limit.load(Ordering::Relaxed) =>
                {
                    *used = Instant::now();
                    return connection.twin();
                }
                Sender::Http1(_) | Sender::Http2(..) => {}
            }
        }
        None
    }
}

impl Connection {
    fn twin(&self) -> Option<Self> {
        let Sender::Http2(sender, streams) = &self.sender else {
            return None;
        };
        Some(Self {
            sender: Sender::Http2(sender.clone(), streams.clone()),
            address: self.address,
        })
    }
}

impl Lease {
    pub(crate) fn address(&self) -> Option<std::net::SocketAddr> {
        self.held.as_ref().map(|(_, connection)| connection.address)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((key, connection)) = self.held.take()
            && matches!(&connection.sender, Sender::Http1(sender) if !sender.is_closed())
            && let Some(pool) = self.pool.upgrade()
        {
            pool.put(key, connection);
        }
    }
}
