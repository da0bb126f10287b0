//! Winning resources back, by closing connections of the client that holds most.

use std::collections::BinaryHeap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

use super::account::Ledger;
use super::{Budget, ClientId, RESOURCES, Resource, Watermarks};

struct Candidate<T> {
    client: ClientId,
    activity: Activity,
    held: usize,
    connection: T,
}

/// A greater one is closed first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    /// With the time for which its backlog has not moved, if it has one.
    Busy(Option<Duration>),
    Idle(Duration),
    Stalled(Duration),
}

const STALLED_AFTER: Duration = Duration::from_millis(250);
/// Long enough for a new connection to send its first request.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// Between two passes, while the pressure lasts.
const PAUSE: Duration = Duration::from_millis(20);
const CALM_AFTER: Duration = Duration::from_secs(1);

pub(super) async fn run(budget: Weak<Budget>, pressure: Arc<Notify>) {
    while let Some(budget) = budget.upgrade() {
        let is_pressed =
            |&resource: &_| budget.used(resource) > budget.watermarks(resource).reclaim;
        let pressed = RESOURCES.into_iter().filter(is_pressed);
        let was_pressed = pressed.map(|resource| reclaim(&budget, resource)).count() > 0;
        drop(budget);
        if was_pressed {
            purge_at_once(true);
            tokio::time::sleep(PAUSE).await;
        } else if timeout(CALM_AFTER, pressure.notified()).await.is_err() {
            purge_at_once(false);
            pressure.notified().await;
        }
    }
}

/// The command's allocator keeps freed pages for a while. That saves time, but near the limit they
/// would take the gate over it.
fn purge_at_once(_is_pressed: bool) {
    #[cfg(feature = "cli")]
    {
        const DELAY: mimalloc::sys::mi_option_t = mimalloc::sys::mi_option_purge_delay;
        static USUAL: std::sync::OnceLock<std::ffi::c_long> = std::sync::OnceLock::new();
        let current = mimalloc::option_get(DELAY);
        let usual = *USUAL.get_or_init(|| current);
        if _is_pressed && current != 0 {
            mimalloc::collect(true);
        }
        mimalloc::option_set(DELAY, if _is_pressed { 0 } else { usual });
    }
}

fn reclaim(budget: &Budget, resource: Resource) {
    let (mut used, mut candidates) = (0, Vec::new());
    // What an evicted connection still holds is about to come free.
    for ledger in budget.ledgers().into_iter().filter(|l| !l.is_evicted()) {
        let held = ledger.held(resource);
        used += held;
        if let Some(client) = ledger.client().filter(|_| held > 0) {
            candidates.push(Candidate {
                client,
                activity: activity(&ledger),
                held,
                connection: ledger,
            });
        }
    }
    for ledger in victims(candidates, used, budget.watermarks(resource)) {
        tracing::debug!(?resource, client = ?ledger.client(), "budget: closing a connection");
        ledger.evict();
    }
}

fn activity(ledger: &Ledger) -> Activity {
    let idle_for = ledger.connection().and_then(|c| c.idle_for());
    match (ledger.stalled_for(), idle_for) {
        (Some(time), _) if time >= STALLED_AFTER => Activity::Stalled(time),
        (None, Some(time)) if time >= IDLE_AFTER => Activity::Idle(time),
        (time, _) => Activity::Busy(time),
    }
}

/// The connections to close. Each belongs to the client that holds most at its turn.
fn victims<T>(mut candidates: Vec<Candidate<T>>, mut used: usize, marks: Watermarks) -> Vec<T> {
    candidates.sort_unstable_by_key(|candidate| (candidate.activity, candidate.held));
    let mut by_client = foldhash::HashMap::<_, Vec<_>>::default();
    for candidate in candidates {
        let client = candidate.client.clone();
        by_client.entry(client).or_default().push(candidate);
    }
    let mut clients: Vec<_> = by_client.into_values().collect();
    let totals = clients.iter().map(|all| all.iter().map(|c| c.held).sum());
    let mut largest: BinaryHeap<(usize, usize)> = totals.zip(0..).collect();
    let mut victims = Vec::new();
    while used > marks.reclaim
        && let Some((total, index)) = largest.pop()
        && let Some(next) = clients[index].pop()
        && (used > marks.evict || !matches!(next.activity, Activity::Busy(_)))
    {
        used -= next.held;
        largest.push((total - next.held, index));
        victims.push(next.connection);
    }
    victims
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: Activity = Activity::Busy(None);
    const IDLE: Activity = Activity::Idle(Duration::from_secs(9));
    const STALLED: Activity = Activity::Stalled(Duration::from_secs(1));

    /// The positions of the victims among connections of (client, activity, amount held).
    fn closed(connections: &[(u8, Activity, usize)]) -> Vec<usize> {
        let candidate = |(connection, &(client, activity, held))| Candidate {
            client: ClientId::Address([192, 0, 2, client].into()),
            activity,
            held,
            connection,
        };
        let marks = Watermarks {
            reclaim: 100,
            refuse: 110,
            evict: 120,
        };
        let used = connections.iter().map(|(.., held)| held).sum();
        let candidates = connections.iter().enumerate().map(candidate).collect();
        victims(candidates, used, marks)
    }

    #[test]
    fn below_the_first_mark_nothing_is_closed() {
        assert_eq!(closed(&[(1, STALLED, 60), (1, IDLE, 40)]), [0; 0]);
    }

    #[test]
    fn stalled_connections_go_before_idle_ones_and_no_more_than_needed() {
        let all = [(1, IDLE, 6), (1, BUSY, 95), (1, STALLED, 6), (1, IDLE, 3)];
        assert_eq!(closed(&all), [2, 0]);
    }

    #[test]
    fn a_small_client_does_not_pay_for_a_large_one() {
        assert_eq!(closed(&[(1, BUSY, 100), (2, STALLED, 15)]), [0; 0]);
        let all = [(1, BUSY, 50), (1, BUSY, 60), (2, STALLED, 15)];
        assert_eq!(closed(&all), [1]);
    }

    #[test]
    fn two_large_clients_take_turns() {
        let all = [40, 39, 38, 37].map(|held| (held as u8 % 2, STALLED, held));
        assert_eq!(closed(&all), [0, 1]);
    }
}
