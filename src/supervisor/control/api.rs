//! The bodies of the API's requests and responses.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::config::{ApprovalPolicy, Reviewer};
use crate::proxy::pipeline::TransferInfo;
use crate::supervisor::approvals::{Granted, Pending, Refused, Span};

/// What a gate is, and what it is doing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// The version of egressgate.
    pub version: String,
    /// The session's id. A resumed session keeps it.
    pub session: String,
    /// When this gate started. If it changes, `seq` has begun again from 1.
    pub started: String,
    /// `serve`, `run` or `learn`.
    pub mode: String,
    /// The gate's process.
    pub pid: u32,
    /// Its working folder.
    pub folder: String,
    /// The proxy port of `serve`.
    pub listen: Option<SocketAddr>,
    /// Where the decision log goes.
    pub log: String,
    /// The policy's layers, lowest first.
    pub layers: Vec<String>,
    /// What happens to a request that nothing allows.
    pub approval_policy: ApprovalPolicy,
    /// Who answers when the gate asks.
    pub reviewer: Reviewer,
    /// The `seq` of the latest record.
    pub seq: u64,
    /// Decisions to allow, since the start.
    pub allowed: u64,
    /// Refusals, since the start.
    pub denied: u64,
    /// Clients that are connected.
    pub connections: usize,
    /// The log cannot be written, so nothing passes.
    pub log_failing: bool,
    /// Automatic review has stopped until a reset.
    pub circuit_open: bool,
    /// What a stop would interrupt.
    #[serde(flatten)]
    pub work: Work,
    /// The automatic reviewer's recent refusals, oldest first.
    pub refusals: Vec<Refused>,
    /// The approvals that are in force.
    pub approvals: Vec<Granted>,
}

/// What is under way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Work {
    /// Requests and tunnels.
    pub transfers: Vec<TransferInfo>,
    /// Questions for the supervisor, oldest first.
    pub pending: Vec<Pending>,
    /// Questions that are with the automatic reviewer.
    pub reviewing: Vec<Pending>,
}

/// What a reload did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reloaded {
    /// Changes that took effect.
    pub applied: Vec<Change>,
    /// Settings that differ from those at the start, and that only a restart applies.
    pub needs_restart: Vec<Change>,
    /// How many connections were closed because they are no longer allowed.
    pub closed: usize,
    /// What the user should know.
    pub warnings: Vec<String>,
}

/// A setting that differs. Values that could hold a secret are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Such as `network.allowed_domains` or `hooks.review`.
    pub key: String,
    /// Its new value or items.
    pub added: Vec<String>,
    /// Its old value, or the items that are gone.
    pub removed: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Approve {
    #[serde(rename = "for")]
    pub(super) span: Span,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Deny {
    pub(super) reason: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Stop {
    pub(super) force: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reset {
    pub(super) was_open: bool,
}

/// The body of every response that is not a success.
#[derive(Serialize, Deserialize)]
pub(super) struct Problem {
    pub(super) error: String,
    /// With a stop that was not forced.
    #[serde(flatten)]
    pub(super) work: Option<Work>,
}

impl Work {
    /// Whether a stop would interrupt nothing.
    pub fn is_empty(&self) -> bool {
        self.transfers.is_empty() && self.pending.is_empty() && self.reviewing.is_empty()
    }
}
