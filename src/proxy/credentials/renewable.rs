//! A value that is fetched again when it is stale: once for all who wait, and with a back-off.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::anyhow;
use arc_swap::ArcSwapOption;
use tokio::time::Instant;

pub(super) struct Renewable<T> {
    latest: ArcSwapOption<T>,
    /// Locked while fetching.
    failure: tokio::sync::Mutex<Option<Failure>>,
}

struct Failure {
    cause: String,
    at: Instant,
    back_off: Duration,
}

/// How long a value is used. It goes by the wall clock, which runs on while a laptop sleeps.
#[derive(Clone, Copy)]
pub(super) struct Lifetime {
    fetched: SystemTime,
    renew_after: Duration,
    expiry: Option<SystemTime>,
}

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const MAX_BACK_OFF: Duration = Duration::from_secs(30);
/// A request may take this long to reach its origin, and clocks differ.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);

impl<T> Renewable<T> {
    pub(super) fn new() -> Self {
        Self {
            latest: ArcSwapOption::empty(),
            failure: Default::default(),
        }
    }

    pub(super) fn latest(&self) -> Option<Arc<T>> {
        self.latest.load_full()
    }

    pub(super) fn set(&self, value: T) -> Arc<T> {
        let value = Arc::new(value);
        self.latest.store(Some(value.clone()));
        value
    }

    /// The latest value if it `is_fresh`, or else the one that `fetch` gives.
    pub(super) async fn get<F: Future<Output = anyhow::Result<T>>>(
        &self,
        is_fresh: impl Fn(&T) -> bool,
        fetch: impl FnOnce() -> F,
    ) -> anyhow::Result<Arc<T>> {
        let fresh = || self.latest().filter(|value| is_fresh(value));
        if let Some(value) = fresh() {
            return Ok(value);
        }
        let mut failure = self.failure.lock().await;
        if let Some(value) = fresh() {
            return Ok(value);
        }
        if let Some(failure) = failure.as_ref().filter(|f| f.at.elapsed() < f.back_off) {
            return Err(anyhow!("{}", failure.cause));
        }
        let fetched = Box::pin(fetch()).await;
        let back_off =
            (failure.as_ref()).map_or(FIRST_BACK_OFF, |f| MAX_BACK_OFF.min(f.back_off * 2));
        *failure = fetched.as_ref().err().map(|error| Failure {
            cause: format!("{error:#}"),
            at: Instant::now(),
            back_off,
        });
        Ok(self.set(fetched?))
    }
}

impl Lifetime {
    /// From now until `ttl` has passed, or until shortly before `expiry`.
    pub(super) fn new(ttl: Option<Duration>, expiry: Option<SystemTime>) -> Self {
        let fetched = SystemTime::now();
        let left = expiry.map(|expiry| expiry.duration_since(fetched).unwrap_or_default());
        let early = left.map(|left| left - RENEWAL_MARGIN.min(left / 2));
        Self {
            renew_after: ttl.into_iter().chain(early).min().unwrap_or(Duration::MAX),
            fetched,
            expiry,
        }
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.renew_after == Duration::MAX
            || (self.fetched.elapsed()).is_ok_and(|age| age < self.renew_after)
    }

    /// Whether the value is known to work still, and so can outlast a renewal that fails.
    pub(super) fn is_unexpired(&self) -> bool {
        self.expiry.is_some_and(|expiry| SystemTime::now() < expiry)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_failure_answers_all_who_wait_and_is_retried_ever_more_slowly() {
        let (value, runs) = (Renewable::<()>::new(), Cell::new(0));
        let failing = async || {
            runs.set(runs.get() + 1);
            tokio::time::sleep(Duration::from_secs(5)).await;
            Err(anyhow!("no"))
        };
        for (pause_ms, expected) in [(0, 1), (900, 1), (200, 2), (1900, 2), (200, 3)] {
            tokio::time::sleep(Duration::from_millis(pause_ms)).await;
            let waiting = (0..6).map(|_| value.get(|()| true, failing));
            let answers = futures_util::future::join_all(waiting).await;
            assert!(answers.iter().all(Result::is_err));
            assert_eq!(runs.get(), expected);
        }
    }
}
