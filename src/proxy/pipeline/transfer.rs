//! An allowed request or tunnel. Dropping the last handle writes its `done` record.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use serde::Serialize;

use super::{Generation, RequestContext, ShutdownSignal};
use crate::audit::{Done, Event, Usage};
use crate::policy::{Permit, Reason, Refusal, RequestAttrs, Verdict};
use crate::proxy::budgets::Traffic;
use crate::proxy::services::judge_head;
use crate::proxy::upstream::{ByteCounter, SendError};

pub(super) struct Transfer {
    pub(super) context: Box<RequestContext>,
    pub(super) permit: Permit,
    started: Instant,
    pub(super) up: ByteCounter,
    pub(super) down: ByteCounter,
    pub(super) status: OnceLock<u16>,
    pub(super) address: Mutex<Option<SocketAddr>>,
    /// A refusal that came after the permit was recorded.
    pub(super) refusal: OnceLock<Refusal>,
    error: OnceLock<String>,
    /// It is a tunnel whose bytes no budget sees.
    pub(super) is_uncounted: AtomicBool,
    is_finished: AtomicBool,
}

/// A request or tunnel that is under way.
#[derive(Clone, Debug, Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct TransferInfo {
    /// The `id` of its records.
    pub id: String,
    /// The destination's name or address.
    pub host: String,
    /// The destination's port.
    pub port: u16,
    /// The request's method, or `CONNECT` for a tunnel.
    pub method: String,
    /// Bytes sent so far.
    pub bytes_up: u64,
    /// Bytes received so far.
    pub bytes_down: u64,
    /// Time since the decision.
    pub duration_ms: u64,
}

impl Transfer {
    pub(super) fn begin(context: Box<RequestContext>, permit: Permit) -> Arc<Self> {
        let transfer = Arc::new(Self {
            context,
            permit,
            started: Instant::now(),
            up: ByteCounter::default(),
            down: ByteCounter::default(),
            status: OnceLock::new(),
            address: Mutex::default(),
            refusal: OnceLock::new(),
            error: OnceLock::new(),
            is_uncounted: AtomicBool::new(false),
            is_finished: AtomicBool::new(false),
        });
        transfer.context.client.add_transfer(&transfer);
        transfer
    }

    /// Whether `generation` allows what is under way.
    pub(super) fn recheck(&self, generation: &Generation) -> Result<(), Refusal> {
        let target = self.permit.target();
        let config = &generation.config;
        let escapes_a_check = |attrs: &RequestAttrs| {
            let may_be_socket = attrs.method() == http::Method::GET && !attrs.only_reads();
            may_be_socket
                && self.context.meter().is_none()
                && (config.models.covers(target)
                    || config
                        .mcp_servers
                        .iter()
                        .any(|server| server.may_serve(attrs))
                    || judge_head(config, attrs).is_err())
        };
        if self.context.attrs.as_deref().is_some_and(escapes_a_check)
            || (self.is_uncounted.load(Ordering::Relaxed) && generation.budgets.covers(target))
        {
            let detail = "the policy now has a check that this connection began without";
            return Err(Refusal::new(Reason::OperationDenied, detail));
        }
        let policy = &generation.config.policy;
        let verdict = match &self.context.attrs {
            Some(attrs) => {
                let findings = self.context.findings.lock();
                (generation.vault).recheck(attrs, &findings.credentials, &findings.hooks)?;
                policy.judge(attrs)
            }
            None => policy.judge_tunnel(self.permit.target()),
        };
        let permit = match &verdict {
            Verdict::Allow(permit) => permit,
            Verdict::Ask(_) if self.permit.is_approved() => &self.permit,
            Verdict::Ask(undecided) => return Err(undecided.unasked()),
            Verdict::Deny(refusal) => return Err(refusal.clone()),
        };
        let address = *self.address.lock();
        address.map_or(Ok(()), |address| generation.upstream.revet(permit, address))
    }

    /// Notes why there is no answer from the origin.
    pub(super) async fn fail(&self, failure: &SendError) {
        match failure {
            SendError::Failed(fault) => self.cut_short(&fault.cause),
            SendError::Refused(refusal) if self.refusal.set(refusal.clone()).is_ok() => {
                self.context.refuse(refusal).await;
                self.finish();
            }
            SendError::Refused(_) => {}
        }
    }

    /// Refuses in mid-stream. This adds a second decision, which is the one that counts.
    pub(super) fn refuse(&self, refusal: Refusal) {
        if self.refusal.set(refusal.clone()).is_ok() {
            self.context.record_refusal(&refusal);
            self.cut_short(&refusal.to_string());
        }
    }

    /// Counts bytes that are about to leave against the host's budgets, or refuses the transfer.
    pub(super) fn charge(&self, count: usize) -> io::Result<()> {
        let budgets = &self.context.client.generation().budgets;
        (budgets.charge(self.permit.target(), Traffic::bytes(count))).map_err(|refusal| {
            self.refuse(refusal.clone());
            io::Error::other(refusal)
        })
    }

    pub(super) fn cut_short(&self, cause: &str) {
        let _ = self.error.set(
            self.context
                .client
                .gate
                .matcher()
                .redact(cause)
                .into_owned(),
        );
    }

    pub(super) fn finish(&self) {
        self.is_finished.store(true, Ordering::Relaxed);
    }

    /// The entry or the approval that allowed it.
    pub(super) fn rule(&self) -> &str {
        self.permit.rule()
    }

    pub(super) fn info(&self) -> TransferInfo {
        TransferInfo {
            id: self.context.id.clone(),
            host: self.permit.target().host.bare().into_owned(),
            port: self.permit.target().port,
            method: self
                .context
                .method
                .as_ref()
                .map_or("CONNECT", |method| method.as_str())
                .into(),
            bytes_up: self.up.read(),
            bytes_down: self.down.read(),
            duration_ms: self.started.elapsed().as_millis() as u64,
        }
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let client = &self.context.client;
        let unfinished = (!*self.is_finished.get_mut()).then(|| match client.shutdown_signal() {
            ShutdownSignal::None | ShutdownSignal::Drain => "the client left before the end",
            ShutdownSignal::Stop => "the gate stopped",
            ShutdownSignal::Revoke => "a reload or a revocation ended it",
            ShutdownSignal::Evict => "the gate was at a limit, and this client held most",
        });
        let error = self.error.get().map(String::as_str).or(unfinished);
        tracing::debug!(id = self.context.id, error, "request: done");
        let meter = self.context.meter();
        let model = meter.as_deref().and_then(|meter| meter.model());
        let model = model.map(|model| client.gate.matcher().redact(model).into_owned());
        let usage = meter.and_then(|meter| meter.tokens()).map(|tokens| Usage {
            model: model.as_deref().unwrap_or_default(),
            input_tokens: tokens.input,
            output_tokens: tokens.output,
        });
        client.gate.audit.record(Event::Done(&Done {
            id: &self.context.id,
            status: self.status.get().copied(),
            address: *self.address.get_mut(),
            bytes_up: self.up.read(),
            bytes_down: self.down.read(),
            duration_ms: self.started.elapsed().as_millis() as u64,
            error,
            usage,
        }));
    }
}
