//! Slows down a loop of questions that get no answer, which would flood the log.

use std::time::Duration;

use tokio::time::Instant;

/// After `LIMIT` failures in a row, each further one is followed by a pause.
#[derive(Default)]
pub(super) struct Throttle<const LIMIT: u32> {
    failures_in_a_row: u32,
    paused_until: Option<Instant>,
}

const PAUSE: Duration = Duration::from_secs(5);

impl<const LIMIT: u32> Throttle<LIMIT> {
    pub(super) fn note(&mut self, has_failed: bool) {
        self.failures_in_a_row = match has_failed {
            true => self.failures_in_a_row.saturating_add(1),
            false => 0,
        };
        self.paused_until = (self.failures_in_a_row >= LIMIT).then(|| Instant::now() + PAUSE);
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused_until.is_some_and(|end| Instant::now() < end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_failure_beyond_the_limit_pauses_until_one_success() {
        let mut throttle = Throttle::<3>::default();
        for _ in 0..3 {
            assert!(!throttle.is_paused());
            throttle.note(true);
        }
        assert!(throttle.is_paused());
        tokio::time::advance(PAUSE).await;
        assert!(!throttle.is_paused());
        throttle.note(true);
        assert!(throttle.is_paused());
        throttle.note(false);
        throttle.note(true);
        assert!(!throttle.is_paused());
    }
}
