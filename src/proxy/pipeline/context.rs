//! One request, tunnel or unparsable attempt. It cannot end without a decision in the log.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::Method;
use http::uri::PathAndQuery;

use super::{Connection, ShutdownSignal};
use crate::audit::{Decision, Event, Ingress, Protocol, Ticket};
use crate::policy::{Permit, Reason, Refusal, RequestAttrs, Target};
use crate::proxy::credentials::SecretMatcher;
use crate::util::text::clipped;

/// The fields are filled in as they become known, so that a refusal records what was understood.
pub(crate) struct RequestContext {
    pub(super) client: Arc<Connection>,
    pub(super) id: String,
    pub(crate) protocol: Protocol,
    pub(super) ingress: Ingress,
    pub(crate) target: Option<Target>,
    pub(crate) method: Option<Method>,
    pub(super) path: Option<PathAndQuery>,
    pub(super) intent: Option<RequestAttrs>,
    pub(super) credentials: Vec<String>,
    pub(super) hooks: Vec<String>,
    is_decided: AtomicBool,
}

const MAX_LOGGED_PATH: usize = 2048;
const MAX_LOGGED_METHOD: usize = 32;
const MAX_LOGGED_DETAIL: usize = 1024;

impl RequestContext {
    pub(crate) fn open(
        client: &Arc<Connection>,
        ingress: Ingress,
        protocol: Protocol,
        target: Option<Target>,
    ) -> Self {
        client.begin_request();
        Self {
            client: client.clone(),
            id: client.gate.registry.next_request_id(),
            protocol,
            ingress,
            target,
            method: None,
            path: None,
            intent: None,
            credentials: Vec::new(),
            hooks: Vec::new(),
            is_decided: AtomicBool::new(false),
        }
    }

    /// Ends a CONNECT that was accepted for inspection. The requests inside get the records.
    pub(crate) fn pass_inside(self) {
        self.is_decided.store(true, Ordering::Relaxed);
    }

    /// Records a refusal, and waits for the write, so that the log is never behind the client.
    pub(crate) async fn refuse(&self, refusal: &Refusal) {
        let ticket = self.record_refusal(refusal);
        let audit = self.client.gate.audit();
        if !audit.is_failing() {
            audit.commit(ticket, self.client.limits.log_timeout).await;
        }
    }

    pub(crate) fn record_refusal(&self, refusal: &Refusal) -> Option<Ticket> {
        let generation = self.client.gate.generation.load();
        let matcher = generation.vault.matcher();
        let detail = matcher.redact(&refusal.detail);
        let expected = (self.target.as_ref()).is_some_and(|target| {
            generation
                .config
                .policy
                .expects_refusal(target, self.intent.as_ref())
        }) && !matches!(refusal.reason, Reason::SecretLeak);
        let refused = Some((clipped(&detail, MAX_LOGGED_DETAIL), expected));
        self.record(
            &matcher,
            refusal.reason.as_str(),
            refusal.rule.as_deref(),
            refused,
        )
    }

    pub(super) fn record_permit(&self, permit: &Permit) -> Option<Ticket> {
        let reason = if permit.is_approved() {
            "approved"
        } else {
            "allowed"
        };
        self.record(
            &self.client.gate.matcher(),
            reason,
            Some(permit.rule()),
            None,
        )
    }

    /// What was asked for, in a few words for the workload.
    pub(super) fn subject(&self) -> String {
        let method = self
            .method
            .as_ref()
            .map(|method| clipped(method.as_str(), MAX_LOGGED_METHOD));
        match (&self.target, method, &self.path) {
            (Some(target), Some(method), Some(path)) => format!("{method} {target}{}", path.path()),
            (Some(target), ..) => format!("a connection to {target}"),
            (None, ..) => "a request".into(),
        }
    }

    fn record(
        &self,
        matcher: &SecretMatcher,
        reason: &'static str,
        rule: Option<&str>,
        refused: Option<(&str, bool)>,
    ) -> Option<Ticket> {
        self.is_decided.store(true, Ordering::Relaxed);
        let host = self.target.as_ref().map(|target| target.host.bare());
        let host = host.as_deref().map(|host| matcher.redact(host));
        let method = self
            .method
            .as_ref()
            .map(|method| matcher.redact(method.as_str()));
        let path = self.path.as_ref().map(|path| matcher.redact(path.path()));
        self.client.gate.audit().append(Event::Decision(&Decision {
            id: &self.id,
            decision: if refused.is_some() { "deny" } else { "allow" },
            reason,
            rule,
            detail: refused.map(|(detail, _)| detail),
            expected: refused.is_some_and(|(_, expected)| expected),
            protocol: self.protocol,
            ingress: self.ingress,
            client: &self.client.name,
            host: host.as_deref(),
            port: self.target.as_ref().map(|target| target.port),
            method: method
                .as_deref()
                .map(|method| clipped(method, MAX_LOGGED_METHOD)),
            path: path.as_deref().map(|path| clipped(path, MAX_LOGGED_PATH)),
            credentials: &self.credentials,
            hooks: &self.hooks,
        }))
    }
}

impl Drop for RequestContext {
    fn drop(&mut self) {
        if !self.is_decided.load(Ordering::Relaxed) {
            let detail = match self.client.shutdown_signal() {
                ShutdownSignal::None | ShutdownSignal::Drain => {
                    "the client left before the gate had decided"
                }
                ShutdownSignal::Stop => "the gate stopped before it had decided",
                ShutdownSignal::Revoke => {
                    "a reload closed the connection before the gate had decided"
                }
            };
            self.record_refusal(&Refusal::new(Reason::Withdrawn, detail));
        }
        self.client.end_request();
    }
}
