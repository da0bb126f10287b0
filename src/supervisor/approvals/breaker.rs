//! Stops automatic review for a workload that keeps trying what is refused.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::policy::{Reason, Refusal};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Breaker {
    pub(super) is_open: bool,
    /// Whether each of the latest reviews was a refusal, newest first.
    refused: VecDeque<bool>,
}

const MAX_IN_A_ROW: usize = 3;
const MAX_IN_WINDOW: usize = 10;
const WINDOW: usize = 50;

impl Breaker {
    /// Counts one review, and returns whether it opened the circuit.
    pub(super) fn count(&mut self, was_refused: bool) -> bool {
        self.refused.push_front(was_refused);
        self.refused.truncate(WINDOW);
        let in_a_row = self.refused.iter().take_while(|&&refused| refused).count();
        let in_window = self.refused.iter().filter(|&&refused| refused).count();
        let opens = !self.is_open && (in_a_row >= MAX_IN_A_ROW || in_window >= MAX_IN_WINDOW);
        self.is_open |= opens;
        opens
    }
}

pub(super) fn refusal() -> Refusal {
    let detail = "automatic review has stopped after too many refusals";
    Refusal::new(Reason::CircuitOpen, detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The review, counted from 1, that opens the circuit. `x` is a refusal.
    fn opens_at(reviews: &str) -> Option<usize> {
        let mut breaker = Breaker::default();
        let position = reviews.chars().position(|c| breaker.count(c == 'x'));
        position.map(|position| position + 1)
    }

    #[test]
    fn three_refusals_in_a_row_open_it() {
        assert_eq!(opens_at("xx.xx.xxx"), Some(9));
    }

    #[test]
    fn ten_refusals_open_it_only_within_fifty_reviews() {
        let nine = "x.".repeat(9);
        assert_eq!(opens_at(&format!("{nine}{}x", ".".repeat(31))), Some(50));
        assert_eq!(opens_at(&format!("{nine}{}x", ".".repeat(32))), None);
    }
}
