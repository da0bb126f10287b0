//! The gate's memory, descriptors and connections, shared fairly among its clients.
//!
//! Each client connection has an [`Account`]. New work asks before it starts, and can be refused.
//! Bytes that have already arrived are charged without asking, and [`reclaim`] wins them back.

mod account;
mod buffer;
mod reclaim;

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use account::Ledger;
pub(crate) use account::{Account, Backlog, Evictable, Reservation};
pub(crate) use buffer::Buffer;

use crate::policy::{Reason, Refusal};

pub(crate) struct Budget {
    gauges: [Gauge; 3],
    accounts: [Mutex<foldhash::HashMap<u64, Weak<Ledger>>>; SHARDS],
    accounts_opened: AtomicU64,
    /// What each client held when that was last added up.
    shares: Mutex<Option<(Instant, Shares)>>,
    pressure: Arc<Notify>,
    started: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    Memory,
    Descriptors,
    Connections,
}

/// Connections with the same id count as one client.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ClientId {
    Address(IpAddr),
    Name(Arc<str>),
}

/// The gate is at a limit, and no other client holds more than this one.
#[derive(Debug, thiserror::Error)]
#[error("the gate is at its limit of {}", match .0 {
    Resource::Memory => "memory, [limits] max_memory",
    Resource::Descriptors => "open files, ulimit -n",
    Resource::Connections => "connections, [limits] max_connections",
})]
pub(crate) struct Exhausted(Resource);

#[derive(Default)]
struct Gauge {
    used: AtomicUsize,
    capacity: AtomicUsize,
}

/// The levels of use at which the gate acts, from the lowest.
#[derive(Clone, Copy)]
struct Watermarks {
    /// The client that holds most loses its stalled and idle connections.
    reclaim: usize,
    /// It is refused new work.
    refuse: usize,
    /// It loses busy connections too.
    evict: usize,
}

type Shares = foldhash::HashMap<ClientId, [usize; 3]>;

const RESOURCES: [Resource; 3] = [
    Resource::Memory,
    Resource::Descriptors,
    Resource::Connections,
];
const SHARDS: usize = 16;
/// The program's code and caches.
const BASE_MEMORY: usize = 16 << 20;
/// The listeners, the log, the control socket and the runtime.
const BASE_DESCRIPTORS: usize = 32;
/// Adding up every account for each refusal would make a flood expensive.
const SHARES_FRESH_FOR: Duration = Duration::from_millis(20);

impl Budget {
    pub(crate) fn start(max_memory: usize, max_connections: usize) -> Arc<Self> {
        let budget = Arc::new(Self {
            gauges: Default::default(),
            accounts: Default::default(),
            accounts_opened: AtomicU64::new(0),
            shares: Mutex::default(),
            pressure: Arc::default(),
            started: Instant::now(),
        });
        budget.set_limits(max_memory, max_connections);
        let pressure = budget.pressure.clone();
        tokio::spawn(reclaim::run(Arc::downgrade(&budget), pressure));
        budget
    }

    pub(crate) fn set_limits(&self, max_memory: usize, max_connections: usize) {
        let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let files = files.map_or(usize::MAX, |files| files.try_into().unwrap_or(usize::MAX));
        let capacities = [
            max_memory.saturating_sub(BASE_MEMORY),
            files.saturating_sub(BASE_DESCRIPTORS),
            max_connections,
        ];
        for (gauge, capacity) in self.gauges.iter().zip(capacities) {
            gauge.capacity.store(capacity, Relaxed);
        }
    }

    /// The part that is set aside for idle connections to origins, which belong to no client.
    pub(crate) fn pool_share(&self, resource: Resource) -> usize {
        self.capacity(resource) / 16
    }

    /// Whether there is memory to spare for what is only an optimisation.
    pub(crate) fn has_room(&self) -> bool {
        self.used(Resource::Memory) < self.watermarks(Resource::Memory).refuse
    }

    /// Whether not even a refusal can be afforded its connection.
    pub(crate) fn is_out_of_descriptors(&self) -> bool {
        self.used(Resource::Descriptors) > self.watermarks(Resource::Descriptors).evict
    }

    fn used(&self, resource: Resource) -> usize {
        self.gauges[resource as usize].used.load(Relaxed)
    }

    fn capacity(&self, resource: Resource) -> usize {
        self.gauges[resource as usize].capacity.load(Relaxed)
    }

    /// Of the last two sixteenths, one is the pool's and one is for what the estimates miss.
    fn watermarks(&self, resource: Resource) -> Watermarks {
        let capacity = self.capacity(resource);
        let [reclaim, refuse, evict] = match resource {
            Resource::Connections => [capacity; 3],
            _ => [12, 13, 14].map(|sixteenths| capacity / 16 * sixteenths),
        };
        Watermarks {
            reclaim,
            refuse,
            evict,
        }
    }

    /// At the limit, a client gets more only if another would still hold more than it does.
    fn admits(&self, ledger: &Ledger, resource: Resource, amount: usize) -> bool {
        if self.used(resource).saturating_add(amount) <= self.watermarks(resource).refuse {
            return true;
        }
        self.pressure.notify_one();
        let Some(client) = ledger.client() else {
            return true;
        };
        let mut shares = self.shares.lock();
        shares.take_if(|(added_up, _)| added_up.elapsed() > SHARES_FRESH_FOR);
        let (_, shares) = shares.get_or_insert_with(|| (Instant::now(), self.add_up()));
        let own = shares.entry(client).or_default()[resource as usize].saturating_add(amount);
        shares.values().any(|held| held[resource as usize] > own)
    }

    fn add_up(&self) -> Shares {
        let mut shares = Shares::default();
        for ledger in self.ledgers().iter().filter(|ledger| !ledger.is_evicted()) {
            if let Some(client) = ledger.client() {
                let share = shares.entry(client).or_default();
                for resource in RESOURCES {
                    share[resource as usize] += ledger.held(resource);
                }
            }
        }
        shares
    }

    fn ledgers(&self) -> Vec<Arc<Ledger>> {
        let mut all = Vec::new();
        for shard in &self.accounts {
            all.extend(shard.lock().values().filter_map(Weak::upgrade));
        }
        all
    }

    fn shard(&self, number: u64) -> &Mutex<foldhash::HashMap<u64, Weak<Ledger>>> {
        &self.accounts[number as usize % SHARDS]
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        // So that the reclaiming task ends.
        self.pressure.notify_one();
    }
}

impl From<Exhausted> for Refusal {
    fn from(exhausted: Exhausted) -> Self {
        Self::new(Reason::Overloaded, exhausted.to_string())
    }
}
