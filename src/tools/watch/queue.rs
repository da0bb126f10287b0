//! The questions on the screen, and which of them a key would answer.

use std::time::{Duration, Instant};

use crate::supervisor::approvals::Pending;
use crate::supervisor::control::Status;

#[derive(Default)]
pub(super) struct Queue {
    pub(super) items: Vec<Item>,
    /// An id and not a row, so that the selection stays put while others come and go.
    selected: Option<String>,
    /// The selection when the screen was last drawn.
    shown: Option<String>,
    /// The question that a key was last pressed for.
    answered: Option<String>,
    /// When the selected question last went away without an answer from here.
    vanished: Option<Instant>,
}

pub(super) struct Item {
    pub(super) question: Pending,
    /// Why the automatic reviewer refused it. Without this, it still waits.
    pub(super) refusal: Option<String>,
}

/// A workload can withdraw a harmless question just as the user reaches for the key, so that a
/// worse one takes its place. A key this soon afterwards was meant for the first.
const REACTION_TIME: Duration = Duration::from_secs(1);

impl Queue {
    pub(super) fn refresh(&mut self, status: Option<&Status>) {
        let waiting = status.iter().flat_map(|status| &status.work.pending);
        let refused = status
            .iter()
            .flat_map(|status| status.refusals.iter().rev());
        let refused = refused.filter(|refused| !refused.has_retry);
        let items = (waiting.map(|question| (question, None)))
            .chain(refused.map(|refused| (&refused.question, Some(refused.reason.clone()))))
            .map(|(question, refusal)| Item {
                question: question.clone(),
                refusal,
            });
        self.replace(items.collect());
    }

    /// The row of the selected question.
    pub(super) fn position(&self) -> Option<usize> {
        (self.items.iter()).position(|item| Some(&item.question.id) == self.selected.as_ref())
    }

    pub(super) fn step(&mut self, rows: isize) {
        let row = self.position().and_then(|row| row.checked_add_signed(rows));
        if let Some(item) = row.and_then(|row| self.items.get(row)) {
            self.selected = Some(item.question.id.clone());
        }
    }

    pub(super) fn mark_shown(&mut self) {
        self.shown.clone_from(&self.selected);
    }

    /// The id that a key is meant for, or why it answers nothing.
    pub(super) fn take_answer(&mut self) -> Result<String, &'static str> {
        let id = self.selected.clone().ok_or("No question is waiting.")?;
        if self.shown != self.selected
            || self.vanished.is_some_and(|at| at.elapsed() < REACTION_TIME)
        {
            return Err("The question has just changed. Read it, and press the key again.");
        }
        self.answered = Some(id.clone());
        Ok(id)
    }

    fn replace(&mut self, items: Vec<Item>) {
        self.items = items;
        if self.position().is_none() {
            if self.selected.is_some() && self.selected != self.answered {
                self.vanished = Some(Instant::now());
            }
            self.selected = self.items.first().map(|item| item.question.id.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn show(queue: &mut Queue, ids: &[&str]) {
        let item = |id| {
            let question = serde_json::json!({
                "id": id, "host": "a.test", "port": 443, "kind": "unlisted_host", "method": "GET",
                "client": "", "credentials": [], "requests": 1, "expires_in_ms": 1,
            });
            Item {
                question: serde_json::from_value(question).unwrap(),
                refusal: None,
            }
        };
        queue.replace(ids.iter().map(item).collect());
        queue.mark_shown();
    }

    #[test]
    fn a_key_is_not_passed_on_to_a_question_that_took_anothers_place() {
        let mut queue = Queue::default();
        show(&mut queue, &["harmless", "worse"]);
        show(&mut queue, &["worse"]);
        let vanished = queue.vanished.unwrap();
        assert!(queue.take_answer().is_err() || vanished.elapsed() >= REACTION_TIME);
        queue.vanished = Some(vanished - REACTION_TIME);
        assert_eq!(queue.take_answer().unwrap(), "worse");
    }

    #[test]
    fn the_selection_follows_its_question_and_moves_on_once_it_is_answered() {
        let mut queue = Queue::default();
        show(&mut queue, &["a", "b", "c"]);
        queue.step(1);
        assert!(
            queue.take_answer().is_err(),
            "b has not been on the screen as selected"
        );
        show(&mut queue, &["b", "c"]);
        assert_eq!(queue.take_answer().unwrap(), "b");
        show(&mut queue, &["c"]);
        assert_eq!(queue.take_answer().unwrap(), "c");
    }
}
