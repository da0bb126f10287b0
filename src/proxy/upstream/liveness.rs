//! Noticing that an HTTP/2 connection has gone silent, as it does when a VPN or a NAT drops it.
//!
//! A PING is sent only on behalf of a request, because gRPC servers hang up on regular ones.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use h2::{Ping, PingPong};
use tokio::sync::Notify;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

/// What requests know of the connection.
#[derive(Default)]
pub(super) struct Liveness {
    /// Nothing has come for a whole tick, or ever.
    is_quiet: AtomicBool,
    /// A request has left since anything last came.
    is_awaited: AtomicBool,
    wants_ping: AtomicBool,
    pings_since_response: AtomicU8,
    is_retired: AtomicBool,
    is_dead: AtomicBool,
    heard: Notify,
}

/// The part that runs in the connection's task. Dropping it retires the connection.
pub(super) struct Watchdog<'a> {
    liveness: &'a Liveness,
    pings: Option<PingPong>,
    ticks: Interval,
    reads: u64,
    has_heard: bool,
    ticks_awaited: u8,
}

const TICK: Duration = Duration::from_secs(2);
const PING_AT_TICK: u8 = 2;
const DEAD_AT_TICK: u8 = 7;
/// After that a new connection is the quicker way.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);
/// One more request may add two, and gRPC servers hang up at the fourth.
const MAX_PINGS: u8 = 2;

impl Liveness {
    pub(super) fn new() -> Self {
        Self {
            is_quiet: true.into(),
            ..Self::default()
        }
    }

    pub(super) fn takes_requests(&self) -> bool {
        !self.is_retired() && self.pings_since_response.load(SeqCst) < MAX_PINGS
    }

    /// Its streams go on, but it gets no more.
    pub(super) fn retire(&self) {
        self.is_retired.store(true, SeqCst);
        self.heard.notify_waiters();
    }

    pub(super) fn is_retired(&self) -> bool {
        self.is_retired.load(SeqCst)
    }

    pub(super) fn is_dead(&self) -> bool {
        self.is_dead.load(SeqCst)
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.is_quiet.load(SeqCst)
    }

    pub(super) fn expect_answer(&self) {
        self.is_awaited.store(true, SeqCst);
    }

    pub(super) fn answered(&self) {
        self.pings_since_response.store(0, SeqCst);
    }

    /// Waits until the connection is no longer quiet, or is retired.
    pub(super) async fn heard(&self) {
        let heard = self.heard.notified();
        if self.is_quiet() && !self.is_retired() {
            heard.await;
        }
    }

    /// Pings the origin, and retires the connection unless it answers.
    pub(super) async fn confirm(&self, driver: &AtomicWaker) -> bool {
        self.wants_ping.store(true, SeqCst);
        driver.wake();
        if timeout(CONFIRM_TIMEOUT, self.heard()).await.is_err() {
            self.retire();
        }
        !self.is_retired()
    }
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(liveness: &'a Liveness, pings: Option<PingPong>) -> Self {
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        // A gate that was suspended has not been waiting.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            liveness,
            pings,
            ticks,
            reads: 0,
            has_heard: false,
            ticks_awaited: 0,
        }
    }

    /// Takes the count of reads so far. It is ready once the origin must be given up.
    pub(super) fn poll_dead(
        &mut self,
        cx: &mut Context<'_>,
        reads: u64,
        on_tick: impl Fn(),
    ) -> Poll<()> {
        let liveness = self.liveness;
        if std::mem::replace(&mut self.reads, reads) != reads {
            (self.has_heard, self.ticks_awaited) = (true, 0);
            liveness.is_awaited.store(false, SeqCst);
            if liveness.is_quiet() {
                liveness.is_quiet.store(false, SeqCst);
                liveness.heard.notify_waiters();
            }
        }
        if liveness.wants_ping.load(SeqCst) {
            liveness.wants_ping.store(false, SeqCst);
            self.ping(cx);
        }
        while self.ticks.poll_tick(cx).is_ready() {
            on_tick();
            if !std::mem::take(&mut self.has_heard) {
                liveness.is_quiet.store(true, SeqCst);
            }
            self.ticks_awaited += u8::from(liveness.is_awaited.load(SeqCst));
            if self.ticks_awaited == PING_AT_TICK {
                self.ping(cx);
            } else if self.ticks_awaited == DEAD_AT_TICK {
                liveness.is_dead.store(true, SeqCst);
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }

    fn ping(&mut self, cx: &mut Context<'_>) {
        let Some(pings) = &mut self.pings else { return };
        // h2 sends no ping until the answer to the last one has been collected.
        let _ = pings.poll_pong(cx);
        if pings.send_ping(Ping::opaque()).is_ok() {
            self.liveness.pings_since_response.fetch_add(1, SeqCst);
        }
    }
}

impl Drop for Watchdog<'_> {
    fn drop(&mut self) {
        self.liveness.retire();
    }
}
