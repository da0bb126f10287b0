//! A session: its approvals and its circuit breaker, kept so that it can be resumed.

mod find;
mod store;

use std::collections::HashMap;
use std::fs::File;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use parking_lot::Mutex;

pub use find::prune_sessions;
use store::{Grant, Saved};

use super::breaker::Breaker;
use super::queue::{Asked, label};
use super::{Authority, Granted, Span, Subject};
use crate::config::{ApprovalPolicy, Config};
use crate::proxy::pipeline::Approval;

/// One session, for as long as a gate has it.
pub struct Session {
    id: String,
    task: Option<String>,
    state: Mutex<State>,
    /// The session's `.run` file, locked. Its modification time is when it was last alive.
    presence: Mutex<Option<File>>,
    saving: Mutex<()>,
}

#[derive(Default)]
struct State {
    grants: HashMap<Subject, Grant>,
    breaker: Breaker,
    aliases: Vec<String>,
    is_unsaved: bool,
}

const MAX_GRANTS: usize = 10_000;
const MAX_SUBJECT_BYTES: usize = 2048;
const MAX_ALIASES: usize = 1000;

impl Session {
    /// A new session. `task` says what the workload is meant to be doing.
    pub fn new(task: Option<String>) -> Self {
        Self::with(crate::audit::new_session_id(), task, State::default(), None)
    }

    /// Takes up a session that has ended. `wanted` is its id, an alias, or `last` for the latest
    /// `run` in the working folder. Without a `task`, it keeps the one that it had.
    pub fn resume(wanted: &str, task: Option<String>) -> anyhow::Result<Self> {
        let id = find::resolve(wanted.trim())?;
        let presence = store::take(&id)?;
        let saved = Saved::read(&id)?;
        let state = State {
            grants: (saved.approvals.into_iter())
                .map(|grant| (grant.subject.clone(), grant))
                .collect(),
            breaker: saved.breaker,
            aliases: saved.aliases,
            is_unsaved: task.is_some() && task != saved.task,
        };
        Ok(Self::with(id, task.or(saved.task), state, Some(presence)))
    }

    /// The session's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// What the workload is meant to be doing.
    pub fn task(&self) -> Option<&str> {
        self.task.as_deref()
    }

    /// Notes in the state folder that the session is running, under the command `mode`.
    pub fn begin(&self, mode: &str) -> anyhow::Result<()> {
        let mut presence = self.presence.lock();
        let file = presence
            .take()
            .map_or_else(|| store::create(&self.id), Ok)?;
        store::write_run(presence.insert(file), mode)
    }

    /// Notes that the session is still running, so that even a killed one has an end.
    pub fn touch(&self) {
        if let Some(file) = &*self.presence.lock() {
            let _ = file.set_modified(SystemTime::now());
        }
    }

    /// Saves the session and lets go of it.
    pub fn end(&self) {
        self.save_or_warn();
        self.touch();
        self.presence.lock().take();
    }

    /// Lets `--resume` find this session by another program's id, which may come from the workload.
    /// It waits for the disk.
    pub fn add_alias(&self, alias: &str) -> anyhow::Result<()> {
        ensure!(find::is_id(alias), "that is not a session id");
        let mut state = self.state.lock();
        if !state.aliases.iter().any(|known| known == alias) {
            if state.aliases.len() >= MAX_ALIASES {
                state.aliases.remove(0);
            }
            state.aliases.push(alias.into());
            state.is_unsaved = true;
        }
        drop(state);
        self.save()
    }

    /// The approvals that count under `config`.
    pub fn approvals(&self, config: &Config) -> Vec<Granted> {
        let authority = Authority::of(config);
        let asks = config.approval_policy == ApprovalPolicy::OnRequest;
        let mut approvals: Vec<_> = (self.state.lock().grants.values())
            .filter(|grant| asks && grant.authority == authority)
            .map(|grant| Granted {
                id: grant.id.clone(),
                covers: grant.subject.to_string(),
                by: grant.authority.by,
            })
            .collect();
        approvals.sort_by(|a, b| a.covers.cmp(&b.covers));
        approvals
    }

    /// How many approvals a resumed session would have.
    pub fn saved_approvals(&self) -> usize {
        let state = self.state.lock();
        let grants = state.grants.values();
        grants.filter(|grant| !grant.is_in_policy_file).count()
    }

    /// Whether automatic review has stopped until a reset.
    pub fn is_circuit_open(&self) -> bool {
        self.state.lock().breaker.is_open
    }

    /// After a reload the policy file speaks for what `always` added to it, or has lost again.
    pub fn defer_to_policy_file(&self) {
        let mut state = self.state.lock();
        state.grants.retain(|_, grant| !grant.is_in_policy_file);
    }

    pub(super) fn approval(&self, subject: &Subject, authority: &Authority) -> Option<Approval> {
        let state = self.state.lock();
        let grant = state.grants.get(subject)?;
        (grant.authority == *authority).then(|| Approval {
            label: label(&grant.id, authority.by),
        })
    }

    pub(super) fn has_room_for(&self, subject: &Subject) -> bool {
        subject.size() <= MAX_SUBJECT_BYTES && self.state.lock().grants.len() < MAX_GRANTS
    }

    pub(super) fn grant(&self, asked: &Asked, span: Span) {
        let grant = Grant {
            id: asked.view.id.clone(),
            subject: asked.subject.clone(),
            authority: asked.authority.clone(),
            is_in_policy_file: span == Span::Always,
        };
        let mut state = self.state.lock();
        state.is_unsaved |= !grant.is_in_policy_file;
        state.grants.insert(asked.subject.clone(), grant);
    }

    /// Returns whether this review opened the circuit.
    pub(super) fn count_review(&self, was_refused: bool) -> bool {
        let mut state = self.state.lock();
        state.is_unsaved = true;
        state.breaker.count(was_refused)
    }

    pub(super) fn reset_breaker(&self) -> bool {
        let mut state = self.state.lock();
        state.is_unsaved = true;
        std::mem::take(&mut state.breaker).is_open
    }

    pub(super) fn save(&self) -> anyhow::Result<()> {
        let _in_order = self.saving.lock();
        let mut state = self.state.lock();
        if !std::mem::take(&mut state.is_unsaved) {
            return Ok(());
        }
        let grants = state.grants.values();
        let saved = Saved {
            task: self.task.clone(),
            aliases: state.aliases.clone(),
            breaker: state.breaker.clone(),
            approvals: grants.filter(|g| !g.is_in_policy_file).cloned().collect(),
            ..Saved::default()
        };
        drop(state);
        (saved.write(&self.id))
            .inspect_err(|_| self.state.lock().is_unsaved = true)
            .context("the session cannot be saved for --resume")
    }

    pub(super) fn save_or_warn(&self) {
        if let Err(error) = self.save() {
            tracing::warn!("{error:#}");
        }
    }

    fn with(id: String, task: Option<String>, mut state: State, presence: Option<File>) -> Self {
        state.is_unsaved |= presence.is_none() && task.is_some();
        Self {
            id,
            task,
            state: Mutex::new(state),
            presence: Mutex::new(presence),
            saving: Mutex::default(),
        }
    }
}
