//! The supervisor's answers. They may wait for the disk.

use super::{Answered, ApprovalBroker, PolicyFile, Span, queue};
use crate::audit::{self, Event};
use crate::config::Reviewer;
use crate::policy::Reason;
use crate::proxy::pipeline::Gate;
use crate::util::text::clipped;

/// Why an answer changed nothing.
#[derive(Debug, thiserror::Error)]
pub enum AnswerError {
    /// No question has this id.
    #[error(
        "nothing is waiting as `{0}`: it has been answered, has timed out or was withdrawn, \
         or the id is wrong; see `egressgate pending`"
    )]
    Unknown(String),
    /// The answer does not fit the question.
    #[error("{0}")]
    Unfit(String),
}

const MAX_SHOWN_ID: usize = 64;
const MAX_REASON: usize = 500;

impl ApprovalBroker {
    /// Says yes to a question, or gives a recent automatic refusal one retry. `policy_file` is
    /// called only for [`Span::Always`].
    pub fn approve(
        &self,
        gate: &Gate,
        id: &str,
        span: Span,
        policy_file: impl FnOnce() -> anyhow::Result<PolicyFile>,
    ) -> Result<Answered, AnswerError> {
        let Some(asked) = self.queue.lock().find(id) else {
            return self.allow_retry(gate, id, span);
        };
        if asked.authority.by != Reviewer::User {
            let why = "it is with the automatic reviewer; if that refuses, approve it then";
            return Err(AnswerError::Unfit(why.into()));
        }
        if span != Span::Once && !self.session.has_room_for(&asked.subject) {
            let why = "its path is over 2 KiB, or the session has 10,000 approvals; use `once`";
            return Err(AnswerError::Unfit(why.into()));
        }
        let file = (span == Span::Always).then(|| policy_file()?.allow(&asked.subject));
        let file = file.transpose();
        let file = file.map_err(|error| AnswerError::Unfit(format!("{error:#}")))?;
        let file = file.map(|file| file.display().to_string());

        let mut queue = self.queue.lock();
        let record = audit::Approval {
            span: Some(span.as_str().into()),
            file: file.clone(),
            ..by_user("approved")
        };
        let requests = match queue.close(&asked, record.clone(), Ok(asked.approval())) {
            Some(requests) => requests,
            // Its requests left while the file was written.
            None if file.is_some() => {
                queue::record(gate, &asked.view, record);
                0
            }
            None => return Err(unknown(id)),
        };
        if span != Span::Once {
            self.session.grant(&asked, span);
        }
        drop(queue);
        Ok(Answered {
            id: id.into(),
            outcome: "approved".into(),
            covers: asked.subject.to_string(),
            requests,
            file,
            warning: self.session.save().err().map(|error| format!("{error:#}")),
        })
    }

    /// Says no to a question, whoever it was for. The workload reads `reason`.
    pub fn deny(&self, id: &str, reason: Option<&str>) -> Result<Answered, AnswerError> {
        let mut queue = self.queue.lock();
        let asked = queue.find(id).ok_or_else(|| unknown(id))?;
        let matcher = asked.gate.matcher();
        let reason = reason.map(|reason| matcher.redact(reason));
        let reason = reason.as_deref().map(|reason| clipped(reason, MAX_REASON));
        let detail = match reason {
            Some(reason) => format!("the user said no: {reason}"),
            None => "the user said no".into(),
        };
        let refusal = asked.refusal(Reason::ApprovalDenied, detail);
        let record = audit::Approval {
            reason: reason.map(Into::into),
            ..by_user("denied")
        };
        let requests = queue.close(&asked, record, Err(refusal));
        Ok(Answered {
            id: id.into(),
            outcome: "denied".into(),
            covers: asked.subject.to_string(),
            requests: requests.unwrap_or(0),
            file: None,
            warning: None,
        })
    }

    /// Closes the circuit and forgets the refusals that counted. Returns whether it was open.
    pub fn reset(&self, gate: &Gate) -> bool {
        let was_open = self.session.reset_breaker();
        let record = audit::Approval {
            was_open: Some(was_open),
            ..by_user("reset")
        };
        gate.audit().record(Event::Approval(&record));
        self.session.save_or_warn();
        was_open
    }

    fn allow_retry(&self, gate: &Gate, id: &str, span: Span) -> Result<Answered, AnswerError> {
        let mut queue = self.queue.lock();
        let refused = queue.refusal(id).ok_or_else(|| unknown(id))?;
        if span != Span::Once {
            let why = "a refusal by the automatic reviewer can be approved only `once`; \
                       to allow more, add it to the policy and reload";
            return Err(AnswerError::Unfit(why.into()));
        }
        refused.has_retry = true;
        queue::record(gate, &refused.question, by_user("retry"));
        Ok(Answered {
            id: id.into(),
            outcome: "retry".into(),
            covers: refused.question.to_string(),
            requests: 0,
            file: None,
            warning: None,
        })
    }
}

fn by_user(outcome: &str) -> audit::Approval {
    audit::Approval::new(outcome, Reviewer::User.as_str())
}

fn unknown(id: &str) -> AnswerError {
    AnswerError::Unknown(clipped(id, MAX_SHOWN_ID).into())
}
