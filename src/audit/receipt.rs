//! Proof that a permit is in the log.

use std::time::Duration;

use super::{Audit, Decision, Event, Ticket};
use crate::policy::{Permit, Reason, Refusal};

/// A permit whose record has been written. The resolver, the dialler and the vault demand one.
pub(crate) struct Receipt(Permit);

/// A permit whose record is queued.
pub(crate) struct PendingReceipt(Permit, Option<Ticket>);

impl Audit {
    /// Queues the record that allows `request`. Its verdict is taken from the permit.
    pub(crate) fn append_permit(&self, permit: Permit, request: Decision<'_>) -> PendingReceipt {
        let ticket = self.append(Event::Decision(&Decision {
            decision: "allow",
            reason: match permit.would_deny() {
                Some(_) => "observed",
                None if permit.is_approved() => "approved",
                None => "allowed",
            },
            would_deny: permit.would_deny().map(Reason::as_str),
            rule: Some(permit.rule()),
            ..request
        }));
        PendingReceipt(permit, ticket)
    }
}

impl PendingReceipt {
    /// Waits until the kernel has the record.
    pub(crate) async fn written(
        self,
        audit: &Audit,
        timeout: Duration,
    ) -> Result<Receipt, Refusal> {
        match audit.commit(self.1, timeout).await {
            true => Ok(Receipt(self.0)),
            false => Err(Refusal::new(
                Reason::LogUnavailable,
                "the decision log cannot be written",
            )),
        }
    }
}

impl Receipt {
    pub(crate) fn permit(&self) -> &Permit {
        &self.0
    }

    /// The same record, for the permit that a reloaded policy has given its request.
    pub(crate) fn renew(self, permit: &Permit) -> Option<Self> {
        let is_same = self.0.target() == permit.target()
            && self.0.is_approved() == permit.is_approved()
            && self.0.would_deny() == permit.would_deny();
        is_same.then(|| Self(permit.clone()))
    }
}
