//! The steps, in their order. Each takes a value that only the step before can make.

use std::sync::Arc;

use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;

use super::body::RequestBody;
use super::transfer::Transfer;
use super::{
    Approval, Download, Generation, Head, Origin, Question, RequestContext, Upload, WebSocket,
};
use crate::audit::Protocol;
use crate::config::Reviewer;
use crate::policy::{AskReason, Permit, Refusal, Target, Undecided, Verdict};
use crate::proxy::credentials::SecretMatcher;
use crate::proxy::hooks::{Inspected, RequestView};
use crate::proxy::upstream::{Lease, SendError, UpstreamError};

/// The response for the client, and the WebSocket that follows it, if any.
pub(crate) type Answered = (Response<Download>, Option<WebSocket>);

/// A request's head, and its body if a reviewer is to see that.
type Shown<'a> = (&'a Head, Option<&'a [u8]>);

/// A request that has passed the policy and every hook.
struct Cleared {
    generation: Arc<Generation>,
    permit: Permit,
    verdict: Inspected,
    body: RequestBody,
}

impl RequestContext {
    /// Takes one request down the path. `place` is the connection's destination, if it has one.
    pub(crate) async fn forward(
        mut self,
        request: Request<Incoming>,
        origin: Option<&Origin>,
    ) -> Answered {
        let cleared = match self.clear(request, origin).await {
            Ok(cleared) => cleared,
            Err(refusal) => return (self.reject(refusal).await, None),
        };
        let Cleared {
            generation,
            permit,
            verdict,
            body,
        } = cleared;
        let transfer = Transfer::begin(self, permit);
        match send(&transfer, &generation, verdict, body).await {
            Ok(answered) => answered,
            Err(failure) => {
                // A request that the gate cut off also fails upstream. The refusal is the cause.
                let failure = transfer
                    .refusal
                    .get()
                    .cloned()
                    .map_or(failure, SendError::Refused);
                (transfer.give_up(failure).await, None)
            }
        }
    }

    /// Notes what a request asks for, so that even an early refusal records it.
    pub(crate) fn describe(
        &mut self,
        parts: &http::request::Parts,
        origin: Option<&Origin>,
    ) -> Result<Origin, Refusal> {
        self.method = Some(parts.method.clone());
        self.path = parts.uri.path_and_query().cloned();
        let origin = match origin {
            Some(origin) => origin.clone(),
            None => Origin::of(&parts.uri).map_err(|refusal| {
                crate::http::only_host(&parts.headers)
                    .err()
                    .unwrap_or(refusal)
            })?,
        };
        self.target = Some(origin.target.clone());
        self.protocol = if origin.is_secure {
            Protocol::Https
        } else {
            Protocol::Http
        };
        Ok(origin)
    }

    async fn clear(
        &mut self,
        request: Request<Incoming>,
        origin: Option<&Origin>,
    ) -> Result<Cleared, Refusal> {
        let (parts, body) = request.into_parts();
        let origin = self.describe(&parts, origin)?;
        let mut head = Head::parse(parts, !body.is_end_stream(), &origin)?;
        self.intent = Some(head.intent().clone());

        let mut body = RequestBody::unread(body);
        let mut generation = self.client.gate.generation.load_full();
        let permit = match generation.config.policy.judge(head.intent()) {
            Verdict::Allow(permit) => permit,
            Verdict::Deny(refusal) => return Err(refusal),
            Verdict::Ask(undecided) => {
                let judge = |generation: &Generation| generation.config.policy.judge(head.intent());
                let mut shown = None;
                if generation.config.reviewer == Reviewer::AutoReview && body.is_showable(&head) {
                    let matcher = generation.vault.matcher();
                    let read = body.read_whole(&self.client, head.headers(), &matcher);
                    shown = Some(Box::pin(read).await?);
                }
                let request = Some((&head, shown.as_deref()));
                Box::pin(self.settle(&mut generation, undecided, &origin.target, request, judge))
                    .await?
            }
        };

        let matcher = generation.vault.matcher();
        if !matcher.is_empty() {
            head.ask_for_plain_frames();
        }
        let is_guarded = generation.vault.guards(&origin.target);
        if is_guarded {
            head.ask_for_readable_response();
        }
        let claims = generation.vault.screen(&head)?;
        let hook_set = generation.hooks.hook_set(&origin.target, &claims);
        self.credentials = claims.names().into_iter().map(Into::into).collect();
        self.hooks = hook_set.names().into_iter().map(Into::into).collect();

        // Hooks do not see trailers, so none go where a hook or a credential has a say.
        if !is_guarded && self.hooks.is_empty() {
            body.pass_trailers();
        }
        let mut decoded = None;
        if hook_set.reads_body() {
            hook_set.screen(head.intent(), head.is_websocket())?;
            decoded =
                Some(Box::pin(body.read_whole(&self.client, head.headers(), &matcher)).await?);
        }
        let verdict = hook_set
            .inspect(&permit, &self.id, head, claims, decoded.as_deref())
            .await?;
        Ok(Cleared {
            generation,
            permit,
            verdict,
            body,
        })
    }

    /// Gets an approval. The policy may be reloaded during the wait, so it is asked again after.
    pub(super) async fn settle(
        &self,
        generation: &mut Arc<Generation>,
        mut undecided: Undecided,
        target: &Target,
        request: Option<Shown<'_>>,
        judge: impl Fn(&Generation) -> Verdict,
    ) -> Result<Permit, Refusal> {
        loop {
            let answered: AskReason = undecided.ask_reason().clone();
            let is_same_question = |now: &Generation| {
                now.config.reviewer == generation.config.reviewer
                    && matches!(judge(now), Verdict::Ask(again) if *again.ask_reason() == answered)
            };
            let approval = tokio::select! {
                biased;
                answer = self.ask(generation, &undecided, target, request) => Some(answer?),
                () = self.reloaded_until(|now| !is_same_question(now)) => None,
            };
            *generation = self.client.gate.generation.load_full();
            undecided = match (judge(generation), approval) {
                (Verdict::Allow(permit), _) => return Ok(permit),
                (Verdict::Deny(refusal), _) => return Err(refusal),
                (Verdict::Ask(again), Some(approval)) if *again.ask_reason() == answered => {
                    return Ok(again.approve(approval.label));
                }
                (Verdict::Ask(other), _) => other,
            };
        }
    }

    async fn reloaded_until(&self, holds: impl Fn(&Generation) -> bool) {
        let gate = &self.client.gate;
        loop {
            let reloaded = gate.reloaded.notified();
            if holds(&gate.generation.load_full()) {
                return;
            }
            reloaded.await;
        }
    }

    async fn ask(
        &self,
        generation: &Generation,
        undecided: &Undecided,
        target: &Target,
        request: Option<Shown<'_>>,
    ) -> Result<Approval, Refusal> {
        let gate = &self.client.gate;
        let approver = gate.approver.as_ref().ok_or_else(|| undecided.unasked())?;
        let head = request.map(|(head, _)| head);
        // Nobody is asked about, or shown, a request that would be refused whatever they say.
        let claims = head
            .map(|head| generation.vault.screen(head))
            .transpose()?
            .unwrap_or_default();
        if let Some(head) = head {
            generation
                .hooks
                .hook_set(target, &claims)
                .screen(head.intent(), head.is_websocket())?;
        }
        let credentials = claims.names();
        let _asking = self.client.asking();
        let question = Question {
            id: &self.id,
            target,
            ask_reason: undecided.ask_reason(),
            request: request.map(|(head, body)| RequestView {
                id: &self.id,
                head,
                credentials: &credentials,
                body,
            }),
            client: &self.client.name,
            config: &generation.config,
            gate,
        };
        approver.decide(question).await
    }
}

async fn send(
    transfer: &Arc<Transfer>,
    generation: &Arc<Generation>,
    verdict: Inspected,
    body: RequestBody,
) -> Result<Answered, SendError> {
    let head = verdict.head();
    let (transport, is_websocket) = (head.transport(), head.is_websocket());
    let is_guarded = generation.vault.guards(head.intent().target());

    let receipt = transfer.record(generation).await?;
    let route = generation.upstream.route(&receipt, transport).await?;
    *transfer.address.lock() = Some(route.address());
    let swapped = generation.vault.swap(verdict, &route).await;
    let (outbound, matcher) = swapped.map_err(|error| UpstreamError::new(error.to_string()))?;
    let (response, lease) = route
        .send(outbound, Upload::new(body, transfer, &matcher))
        .await?;
    *transfer.address.lock() = lease.address();
    Ok(answer(
        transfer,
        response,
        lease,
        is_websocket,
        matcher,
        is_guarded,
    )?)
}

fn answer(
    transfer: &Arc<Transfer>,
    mut response: Response<Incoming>,
    lease: Lease,
    is_websocket: bool,
    matcher: Arc<SecretMatcher>,
    is_guarded: bool,
) -> Result<Answered, UpstreamError> {
    let websocket = match response.status() == http::StatusCode::SWITCHING_PROTOCOLS {
        true => Some(WebSocket::accept(
            &mut response,
            is_websocket,
            transfer,
            &matcher,
            is_guarded,
        )?),
        false => None,
    };
    let mut response = Download::relay(response, transfer, lease, is_guarded.then_some(matcher))?;
    if websocket.is_some() {
        WebSocket::announce(response.headers_mut());
    }
    let _ = transfer.status.set(response.status().as_u16());
    Ok((response, websocket))
}
