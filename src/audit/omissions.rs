//! Counts of the records that were not written, until `omitted` records account for them.

use std::collections::BTreeMap;

use super::{Event, OmissionCause, Omitted};

#[derive(Default)]
pub(super) struct Omissions {
    /// Each key has no count of its own.
    counts: BTreeMap<Omitted, u64>,
    /// A thread will write the counts.
    pub(super) is_scheduled: bool,
}

/// The workload chooses the hosts. Beyond this many counts, only reasons and clients are told apart.
const MAX_WITH_HOST: usize = 32;

impl Omissions {
    pub(super) fn count(&mut self, cause: OmissionCause, event: Event<'_>) {
        let mut key = Omitted {
            cause,
            ..Omitted::default()
        };
        if let Event::Decision(refusal) = event
            && refusal.is_refusal()
        {
            key.reason = Some(refusal.reason.into());
            key.expected = refusal.expected;
            key.client_name = refusal.client_name.map(Into::into);
            (key.host, key.port) = (refusal.host.map(Into::into), refusal.port);
        }
        if self.counts.len() >= MAX_WITH_HOST && !self.counts.contains_key(&key) {
            (key.host, key.port) = (None, None);
        }
        *self.counts.entry(key).or_default() += 1;
    }

    /// Offers each count to `write`, and keeps those that it had no room for.
    pub(super) fn write(&mut self, mut write: impl FnMut(&Omitted) -> bool) {
        self.counts.retain(|key, &mut records| {
            !write(&Omitted {
                records,
                ..key.clone()
            })
        });
    }

    pub(super) fn total(&self) -> u64 {
        self.counts.values().sum()
    }
}
