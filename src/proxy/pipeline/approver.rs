//! Who is asked when the policy neither allows nor denies.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::Gate;
use crate::config::Config;
use crate::policy::{AskReason, Refusal, Target};
use crate::proxy::hooks::RequestView;

/// Answers the policy's questions. It is never asked about what the policy denies, and its yes
/// does not skip the hooks or the address guard.
pub trait Approver: Send + Sync {
    /// Decides on one request. The future is dropped if the client leaves, or if a reload
    /// changes the question.
    fn decide<'a>(&'a self, question: Question<'a>) -> BoxFuture<'a, Result<Approval, Refusal>>;
}

/// A request or a tunnel that is held, before any lookup. It holds aliases and no secret.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Question<'a> {
    /// The `id` that its records will have.
    pub id: &'a str,
    /// Its destination.
    pub target: &'a Target,
    /// Why the policy asks.
    pub ask_reason: &'a AskReason,
    /// The request. Only the automatic reviewer gets a body, and only a small one. A tunnel has none.
    pub request: Option<RequestView<'a>>,
    /// What the request would do, such as `mcp.call create_issue`, if a service check has read it.
    pub operation: Option<&'a str>,
    /// The client's address.
    pub client: &'a str,
    /// The `[clients.NAME]` that it is from. An answer must count for that client alone.
    pub client_name: Option<&'a str>,
    /// The config that raised the question.
    pub config: &'a Arc<Config>,
    /// The gate that asks.
    pub gate: &'a Arc<Gate>,
}

/// An approver's yes. It counts only as the answer to the gate's own question.
#[derive(Clone, Debug)]
pub struct Approval {
    /// Who gave it, for the `rule` field of the log.
    pub label: Arc<str>,
}
