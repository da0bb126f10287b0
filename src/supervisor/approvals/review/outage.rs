//! Whether the automatic reviewer is down. An outage is not the workload's doing, so it is kept
//! apart from the circuit breaker and ends by itself.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Default)]
pub(super) struct Outage {
    /// The latest failure, if no review has worked since.
    latest: Option<(Instant, String)>,
    failures_in_a_row: u32,
}

/// After this many, a workload that retries in a loop would flood the reviewer and the log.
const MAX_FAILURES_IN_A_ROW: u32 = 20;
const PAUSE: Duration = Duration::from_secs(5);

impl Outage {
    /// Notes why a review failed, or that it did not. Returns whether an outage began or ended.
    pub(super) fn note(&mut self, cause: Option<&str>) -> bool {
        let has_changed = self.latest.is_some() != cause.is_some();
        self.latest = cause.map(|cause| (Instant::now(), cause.into()));
        self.failures_in_a_row = cause.map_or(0, |_| self.failures_in_a_row.saturating_add(1));
        has_changed
    }

    pub(super) fn cause(&self) -> Option<String> {
        self.latest.as_ref().map(|(_, cause)| cause.clone())
    }

    /// Whether it is too soon to try the reviewer again.
    pub(super) fn is_paused(&self) -> bool {
        self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW
            && (self.latest.as_ref()).is_some_and(|(at, _)| at.elapsed() < PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_long_outage_is_probed_after_each_pause_and_one_success_ends_it() {
        let mut outage = Outage::default();
        for _ in 0..MAX_FAILURES_IN_A_ROW {
            assert!(!outage.is_paused());
            outage.note(Some("refused"));
        }
        assert!(outage.is_paused());
        tokio::time::advance(PAUSE).await;
        assert!(!outage.is_paused());
        outage.note(Some("refused"));
        assert!(outage.is_paused());
        assert!(outage.note(None));
        assert!(!outage.is_paused());
    }
}
