//! Connections that wait for their next request.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::connection::Connection;
use super::{http1, http2};
use crate::http::{Account, Resource, Transport};
use crate::policy::Target;
use crate::proxy::credentials::ClientCertificate;

/// Each thread has a shard of its own, and looks at the others' only when that has nothing.
pub(super) struct Pool {
    shards: Box<[Mutex<Shard>]>,
    own_account: Account,
    /// What its connections hold, in bytes.
    weight: AtomicUsize,
}

/// Two requests share a connection only if the address guard would treat them alike.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) target: Target,
    pub(super) transport: Transport,
    pub(super) vetting: Vetting,
    pub(super) policy_number: u64,
    pub(super) certificate: Option<ClientCertificate>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Vetting {
    ExactEntry,
    Other,
    Configured,
}

/// An HTTP/1.1 connection is here between requests, and an HTTP/2 connection all its life.
pub(super) enum Pooled {
    Http1(http1::Connection),
    Http2(Arc<http2::Connection>),
}

type Shard = foldhash::HashMap<Key, Vec<Entry>>;

struct Entry {
    connection: Pooled,
    used: Instant,
    weight: usize,
}

/// Shorter than most servers' own, so that the gate is usually the one to close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const SWEEP_EVERY: Duration = Duration::from_secs(5);
/// The network may have changed under a connection that has been idle for this long.
const STALE_AFTER: Duration = Duration::from_secs(2);

impl Pool {
    pub(super) fn new(own_account: &Account) -> Arc<Self> {
        let threads = tokio::runtime::Handle::current().metrics().num_workers();
        let pool = Arc::new(Self {
            shards: (0..threads).map(|_| Mutex::default()).collect(),
            own_account: own_account.clone(),
            weight: AtomicUsize::new(0),
        });
        let weak = Arc::downgrade(&pool);
        tokio::spawn(async move {
            while weak.upgrade().map(|pool| pool.sweep()).is_some() {
                tokio::time::sleep(SWEEP_EVERY).await;
            }
        });
        pool
    }

    /// An origin may close an idle HTTP/1.1 connection just as a request is sent. So a request
    /// that is not safe to repeat gets one only where its client would have run that risk itself:
    /// the one that its own connection used last.
    pub(super) fn take(&self, key: &Key, account: &Account, is_safe: bool) -> Option<Connection> {
        let (before, from_own) = self.shards.split_at(self.own_shard());
        from_own.iter().chain(before).find_map(|shard| {
            let mut shard = shard.lock();
            let entries = shard.get_mut(key)?;
            let mut newest = None;
            for (position, entry) in entries.iter_mut().enumerate().rev() {
                match &entry.connection {
                    Pooled::Http2(connection) => {
                        if let Some(window) = connection.open(account) {
                            entry.used = Instant::now();
                            return Some(Connection::Http2(connection.clone(), window));
                        }
                    }
                    Pooled::Http1(idle) if idle.last_user == account.number() => {
                        if idle.is_ready() {
                            newest = Some(position);
                            break;
                        }
                    }
                    Pooled::Http1(idle) if is_safe && newest.is_none() && idle.is_ready() => {
                        newest = Some(position);
                    }
                    Pooled::Http1(_) => {}
                }
            }
            let entry = entries.remove(newest?);
            self.weight.fetch_sub(entry.weight, Relaxed);
            let Pooled::Http1(connection) = entry.connection else {
                return None;
            };
            if is_safe && entry.used.elapsed() > STALE_AFTER {
                connection.stream.expect_ack();
            }
            Some(Connection::Http1(connection))
        })
    }

    pub(super) fn put(&self, key: Key, connection: Pooled) {
        let budget = self.own_account.budget();
        let capacity = budget.pool_share(Resource::Memory);
        // This floor keeps the pool within its share of descriptors too.
        let min_weight = capacity / budget.pool_share(Resource::Descriptors).max(1);
        let weight = min_weight.max(match &connection {
            Pooled::Http1(connection) => connection.footprint(),
            Pooled::Http2(_) => http2::FOOTPRINT,
        });
        let fits = || self.weight.load(Relaxed) + weight <= capacity;
        if !fits() {
            self.make_room();
            if !fits() {
                return;
            }
        }
        self.weight.fetch_add(weight, Relaxed);
        let mut shard = self.shards[self.own_shard()].lock();
        shard.entry(key).or_default().push(Entry {
            connection,
            used: Instant::now(),
            weight,
        });
    }

    /// Closes the half of the idle connections that have waited longest.
    fn make_room(&self) {
        let mut times = Vec::new();
        for shard in &self.shards {
            let shard = shard.lock();
            let idle = shard.values().flatten().filter(|entry| !entry.is_in_use());
            times.extend(idle.map(|entry| entry.used));
        }
        times.sort_unstable();
        let median = times.get(times.len() / 2).copied();
        self.retain(|entry| Some(entry.used) > median);
    }

    fn sweep(&self) {
        self.retain(|entry| entry.used.elapsed() < IDLE_TIMEOUT);
    }

    fn retain(&self, keeps_idle: impl Fn(&Entry) -> bool) {
        for shard in &self.shards {
            shard.lock().retain(|_, entries| {
                entries.retain(|entry| {
                    let stays = !entry.is_spent() && (entry.is_in_use() || keeps_idle(entry));
                    if !stays {
                        self.weight.fetch_sub(entry.weight, Relaxed);
                    }
                    stays
                });
                !entries.is_empty()
            });
        }
    }

    fn own_shard(&self) -> usize {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Relaxed));
        NUMBER.with(|number| number % self.shards.len())
    }
}

impl Entry {
    fn is_in_use(&self) -> bool {
        matches!(&self.connection, Pooled::Http2(connection) if connection.is_in_use())
    }

    fn is_spent(&self) -> bool {
        match &self.connection {
            // One that is not ready by now is still sending a request that has been answered.
            Pooled::Http1(idle) => {
                idle.is_closed() || (!idle.is_ready() && self.used.elapsed() > STALE_AFTER)
            }
            Pooled::Http2(connection) => connection.liveness().is_retired(),
        }
    }
}
