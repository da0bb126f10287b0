//! Watching a request's body as it leaves: it is counted, and cut off at a secret.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderName;
use http::header::{AUTHORIZATION, COOKIE};
use http_body::Frame;

use super::transfer::Transfer;
use crate::http::{RequestBody, Upload, UploadMonitor, is_gate_header, may_name_host};
use crate::policy::{Override, Refusal};
use crate::proxy::credentials::{LeakDetector, SecretMatcher, leak};

struct Monitor {
    transfer: Arc<Transfer>,
    /// `None` if there is no secret, or if the whole body has been searched already.
    leaks: Option<(LeakDetector, Arc<SecretMatcher>)>,
    passes_trailers: bool,
    /// The budgets have counted a body whose length is known.
    is_charged: bool,
}

pub(super) fn monitored(
    body: RequestBody,
    transfer: &Arc<Transfer>,
    matcher: &Arc<SecretMatcher>,
    passes_trailers: bool,
) -> Upload {
    let monitor = (body.length() != Some(0) || body.is_streaming()).then(|| {
        let searches = body.is_streaming() && !matcher.is_empty();
        Box::new(Monitor {
            transfer: transfer.clone(),
            leaks: searches.then(|| (LeakDetector::new(matcher.clone()), matcher.clone())),
            passes_trailers,
            is_charged: body.length().is_some(),
        }) as Box<dyn UploadMonitor>
    });
    Upload::new(body, monitor)
}

impl Monitor {
    fn holds_secret(&mut self, frame: &Frame<Bytes>) -> bool {
        let Some((detector, matcher)) = &mut self.leaks else {
            return false;
        };
        let mut trailers = frame.trailers_ref().into_iter().flatten();
        frame.data_ref().is_some_and(|data| detector.detects(data))
            || trailers.any(|(name, value)| {
                matcher.found_in_name(name.as_ref()) || matcher.found_in_name(value.as_bytes())
            })
    }
}

impl UploadMonitor for Monitor {
    fn frame(&mut self, frame: &mut Frame<Bytes>) -> io::Result<ControlFlow<()>> {
        if self.holds_secret(frame) {
            self.transfer.refuse(leak());
            return Err(io::Error::other("the request was refused"));
        }
        if let Some(trailers) = frame.trailers_mut() {
            if !self.passes_trailers {
                return Ok(ControlFlow::Break(()));
            }
            let steering = Vec::from_iter(trailers.keys().filter(|n| steers_request(n)).cloned());
            steering.iter().for_each(|name| drop(trailers.remove(name)));
            let sizes = trailers
                .iter()
                .map(|(name, value)| name.as_str().len() + value.len());
            self.transfer.charge(sizes.sum())?;
        }
        let count = frame.data_ref().map_or(0, Bytes::len);
        if !self.is_charged {
            self.transfer.charge(count)?;
        }
        self.transfer.up.add(count);
        Ok(ControlFlow::Continue(()))
    }

    fn failed(&self, error: &io::Error) {
        match error.kind() {
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => {
                (self.transfer).refuse(Refusal::malformed("the body's framing is malformed"));
            }
            _ => (self.transfer).cut_short("the client left in the middle of its request"),
        }
    }
}

/// Some servers merge trailers into the headers, after the policy has judged those.
fn steers_request(name: &HeaderName) -> bool {
    is_gate_header(name)
        || may_name_host(name)
        || Override::by(name).is_some()
        || name == AUTHORIZATION
        || name == COOKIE
}
