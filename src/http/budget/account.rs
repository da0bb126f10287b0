//! What one client connection holds.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Budget, ClientId, Exhausted, Resource};

/// One client connection's use of the gate's [`Budget`], or the gate's own.
#[derive(Clone)]
pub(crate) struct Account(Arc<Ledger>);

/// The connection behind an account.
pub(crate) trait Evictable: Send + Sync {
    /// How long it has had no request under way.
    fn idle_for(&self) -> Option<Duration>;

    /// Closes it.
    fn evict(&self);
}

/// An amount of one resource, which is given back when this is dropped.
pub(crate) struct Reservation {
    account: Account,
    resource: Resource,
    amount: usize,
}

/// Memory that waits for a slow reader. While it does not move, its connection counts as stalled.
pub(crate) struct Backlog(Reservation);

pub(super) struct Ledger {
    budget: Arc<Budget>,
    number: u64,
    /// `None` is the gate itself, which is never refused.
    client: Mutex<Option<ClientId>>,
    connection: OnceLock<Weak<dyn Evictable>>,
    held: [AtomicUsize; 3],
    backlogs: AtomicUsize,
    /// When a backlog last moved, in milliseconds since the budget started.
    moved_at: AtomicU64,
    is_evicted: AtomicBool,
}

impl Account {
    pub(crate) fn open(budget: &Arc<Budget>, client: Option<ClientId>) -> Self {
        let number = budget.accounts_opened.fetch_add(1, Relaxed);
        let ledger = Arc::new(Ledger {
            budget: budget.clone(),
            number,
            client: Mutex::new(client),
            connection: OnceLock::new(),
            held: Default::default(),
            backlogs: AtomicUsize::new(0),
            moved_at: AtomicU64::new(0),
            is_evicted: AtomicBool::new(false),
        });
        (budget.shard(number).lock()).insert(number, Arc::downgrade(&ledger));
        Self(ledger)
    }

    pub(crate) fn attach(&self, connection: Weak<dyn Evictable>) {
        let _ = self.0.connection.set(connection);
    }

    /// From now on the connection counts towards this named client, whatever its address.
    pub(crate) fn assign(&self, name: &Arc<str>) {
        *self.0.client.lock() = Some(ClientId::Name(name.clone()));
    }

    /// Tells this account's connection from every other.
    pub(crate) fn number(&self) -> u64 {
        self.0.number
    }

    pub(crate) fn budget(&self) -> &Budget {
        &self.0.budget
    }

    /// For work that has not started, and so can be refused.
    pub(crate) fn try_reserve(
        &self,
        resource: Resource,
        amount: usize,
    ) -> Result<Reservation, Exhausted> {
        let mut reservation = self.charge(resource, 0);
        reservation.try_grow(amount)?;
        Ok(reservation)
    }

    /// For what is in use already.
    pub(crate) fn charge(&self, resource: Resource, amount: usize) -> Reservation {
        let mut reservation = Reservation {
            account: self.clone(),
            resource,
            amount: 0,
        };
        reservation.set(amount);
        reservation
    }
}

impl Reservation {
    pub(crate) fn amount(&self) -> usize {
        self.amount
    }

    pub(crate) fn account(&self) -> &Account {
        &self.account
    }

    pub(crate) fn try_grow(&mut self, more: usize) -> Result<(), Exhausted> {
        let ledger = &self.account.0;
        if !ledger.budget.admits(ledger, self.resource, more) {
            return Err(Exhausted(self.resource));
        }
        self.set(self.amount.saturating_add(more));
        Ok(())
    }

    pub(crate) fn set(&mut self, amount: usize) {
        let (ledger, index) = (&self.account.0, self.resource as usize);
        let (budget, held) = (&ledger.budget, &ledger.held[index]);
        let before = std::mem::replace(&mut self.amount, amount);
        if amount > before {
            let more = amount - before;
            held.fetch_add(more, Relaxed);
            let used = budget.gauges[index].used.fetch_add(more, Relaxed) + more;
            if used > budget.watermarks(self.resource).reclaim {
                budget.pressure.notify_one();
            }
        } else if amount < before {
            let less = before - amount;
            held.fetch_sub(less, Relaxed);
            budget.gauges[index].used.fetch_sub(less, Relaxed);
        }
    }
}

impl Backlog {
    pub(crate) fn new(account: &Account, bytes: usize) -> Self {
        account.0.backlogs.fetch_add(1, Relaxed);
        let mut backlog = Self(account.charge(Resource::Memory, bytes));
        backlog.moved();
        backlog
    }

    /// The reader has taken some.
    pub(crate) fn moved(&mut self) {
        let ledger = &self.0.account.0;
        ledger.moved_at.store(ledger.now(), Relaxed);
    }

    pub(crate) fn is_evicted(&self) -> bool {
        self.0.account.0.is_evicted()
    }

    pub(crate) fn raise_to(&mut self, bytes: usize) {
        self.0.set(bytes.max(self.0.amount));
    }
}

impl Ledger {
    pub(super) fn client(&self) -> Option<ClientId> {
        self.client.lock().clone()
    }

    pub(super) fn held(&self, resource: Resource) -> usize {
        self.held[resource as usize].load(Relaxed)
    }

    pub(super) fn stalled_for(&self) -> Option<Duration> {
        let silence = self.now().saturating_sub(self.moved_at.load(Relaxed));
        (self.backlogs.load(Relaxed) > 0).then(|| Duration::from_millis(silence))
    }

    pub(super) fn connection(&self) -> Option<Arc<dyn Evictable>> {
        self.connection.get()?.upgrade()
    }

    pub(super) fn is_evicted(&self) -> bool {
        self.is_evicted.load(Relaxed)
    }

    pub(super) fn evict(&self) {
        self.is_evicted.store(true, Relaxed);
        if let Some(connection) = self.connection() {
            connection.evict();
        }
    }

    fn now(&self) -> u64 {
        self.budget.started.elapsed().as_millis() as u64
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.0.account.0.backlogs.fetch_sub(1, Relaxed);
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.budget.shard(self.number).lock().remove(&self.number);
    }
}
