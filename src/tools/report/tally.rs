//! Adds records up.

use std::cmp::Reverse;
use std::hash::Hash;
use std::io::{self, BufRead};
use std::time::{Duration, UNIX_EPOCH};

use foldhash::HashMap;

use super::{
    Approval, Bucket, CredentialUse, Host, Record, Refusal, SkippedLine, Summary, read_records,
};
use crate::util::text::clipped;

const SUMMARY_VERSION: u32 = 1;

/// The workload chooses the names, so every list has a limit.
const MAX_ROWS: usize = 10_000;
const MAX_TEXT: usize = 300;
const MAX_SKIPPED_LISTED: usize = 20;
const MAX_CREDENTIALS_PER_REQUEST: usize = 16;

/// Ten times the gate's default limit on connections. Only requests that never end fill it.
const MAX_OPEN_REQUESTS: usize = 100_000;

/// A [`Summary`] in the making.
#[derive(Default)]
pub struct Tally {
    summary: Summary,
    period: Option<(u64, u64)>,
    /// By session and id. A request is counted when it ends, since a later decision replaces an earlier.
    open: HashMap<(String, String), Request>,
    hosts: HashMap<(String, u16), Host>,
    refusals: HashMap<(String, String, u16, bool), Refusal>,
    credentials: HashMap<(String, String, u16), CredentialUse>,
    approvals: HashMap<(String, u16, String, String), Approval>,
}

struct Request {
    ordinal: u64,
    second: Option<u64>,
    host: String,
    port: u16,
    credentials: Vec<String>,
    refusal: Option<Box<Refusal>>,
}

impl Tally {
    /// Adds a whole log. `name` is shown beside the lines that are not records.
    pub fn read(&mut self, name: &str, log: impl BufRead) -> io::Result<()> {
        read_records(log, |line, record| match record {
            Ok(record) => self.add(record),
            Err(fault) => {
                self.summary.skipped_lines += 1;
                if self.summary.skipped.len() < MAX_SKIPPED_LISTED {
                    self.summary.skipped.push(SkippedLine {
                        file: name.into(),
                        line,
                        fault,
                    });
                }
            }
        })
    }

    /// Counts the requests that have not ended too.
    pub fn summary(mut self) -> Summary {
        self.close_until(u64::MAX);
        let mut summary = self.summary;
        summary.v = SUMMARY_VERSION;
        summary.from = self.period.map(|(from, _)| timestamp(from));
        summary.to = self.period.map(|(_, to)| timestamp(to));
        summary.hosts = ranked(self.hosts, |(host, port), row| {
            (row.allowed, Host { host, port, ..row })
        });
        summary.refusals = ranked(self.refusals, |(reason, host, port, expected), row| {
            (
                row.count,
                Refusal {
                    reason,
                    host,
                    port,
                    expected,
                    ..row
                },
            )
        });
        summary.credentials = ranked(self.credentials, |(name, host, port), row| {
            (
                row.allowed + row.refused,
                CredentialUse {
                    name,
                    host,
                    port,
                    ..row
                },
            )
        });
        summary.approvals = ranked(self.approvals, |(host, port, outcome, by), row| {
            (
                row.count,
                Approval {
                    host,
                    port,
                    outcome,
                    by,
                    ..row
                },
            )
        });
        summary
    }

    fn add(&mut self, record: Record<'_>) {
        self.summary.records += 1;
        let time = humantime::parse_rfc3339(&record.time).ok();
        let second = time.and_then(|time| Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs()));
        if let Some(second) = second {
            let (from, to) = self.period.unwrap_or((second, second));
            self.period = Some((from.min(second), to.max(second)));
        }
        match &*record.event {
            "decision" => self.decide(record, second),
            "done" => self.finish(&record),
            // A question is counted by its answer, and the circuit breaker's records have no host.
            "approval" if record.host.is_some() && record.outcome.as_deref() != Some("asked") => {
                let key = (
                    short(record.host),
                    record.port.unwrap_or(0),
                    short(record.outcome),
                    short(record.by),
                );
                if let Some(row) = row(&mut self.approvals, key, &mut self.summary.unlisted) {
                    row.count += 1;
                }
            }
            _ => {}
        }
    }

    fn decide(&mut self, record: Record<'_>, second: Option<u64>) {
        let key = request_key(&record);
        let credentials = record
            .credentials
            .into_iter()
            .take(MAX_CREDENTIALS_PER_REQUEST);
        let request = Request {
            ordinal: self.summary.records,
            second,
            host: short(record.host),
            port: record.port.unwrap_or(0),
            credentials: credentials.map(|name| short(Some(name))).collect(),
            refusal: (record.decision == "deny").then(|| {
                Box::new(Refusal {
                    reason: short(record.reason),
                    expected: record.expected,
                    method: short(record.method),
                    path: short(record.path),
                    ..Refusal::default()
                })
            }),
        };
        if request.refusal.is_some() {
            match self.open.get_mut(&key) {
                Some(earlier) if earlier.host == request.host => earlier.refusal = request.refusal,
                _ => self.close(request, None),
            }
        } else if let Some(before_restart) = self.open.insert(key, request) {
            self.close(before_restart, None);
        } else if self.open.len() > MAX_OPEN_REQUESTS {
            let mut ordinals: Vec<u64> =
                self.open.values().map(|request| request.ordinal).collect();
            self.close_until(*ordinals.select_nth_unstable(MAX_OPEN_REQUESTS / 2).1);
        }
    }

    fn finish(&mut self, done: &Record<'_>) {
        self.summary.bytes_up = self.summary.bytes_up.saturating_add(done.bytes_up);
        self.summary.bytes_down = self.summary.bytes_down.saturating_add(done.bytes_down);
        if let Some(request) = self.open.remove(&request_key(done)) {
            self.close(request, Some(done));
        }
    }

    fn close_until(&mut self, ordinal: u64) {
        let oldest = self
            .open
            .extract_if(|_, request| request.ordinal <= ordinal);
        let mut oldest: Vec<Request> = oldest.map(|(_, request)| request).collect();
        oldest.sort_unstable_by_key(|request| request.ordinal);
        for request in oldest {
            self.close(request, None);
        }
    }

    fn close(&mut self, request: Request, done: Option<&Record<'_>>) {
        let Request { host, port, .. } = request;
        let summary = &mut self.summary;
        let refused = u64::from(request.refusal.is_some());
        let allowed = 1 - refused;
        let failed = allowed * u64::from(done.is_some_and(|done| done.error.is_some()));
        summary.allowed += allowed;
        summary.refused += refused;
        summary.failed += failed;
        if let Some(second) = request.second {
            summary.timeline.count(second, Bucket { allowed, refused });
        }
        for name in request.credentials {
            if let Some(row) = row(
                &mut self.credentials,
                (name, host.clone(), port),
                &mut summary.unlisted,
            ) {
                row.allowed += allowed;
                row.refused += refused;
            }
        }
        if let Some(refusal) = request.refusal {
            summary.expected_refusals += u64::from(refusal.expected);
            let reasons = &mut summary.refusals_by_reason;
            if reasons.len() < MAX_ROWS || reasons.contains_key(&refusal.reason) {
                *reasons.entry(refusal.reason.clone()).or_default() += 1;
            }
            let key = (refusal.reason.clone(), host.clone(), port, refusal.expected);
            if let Some(row) = row(&mut self.refusals, key, &mut summary.unlisted) {
                if row.count == 0 {
                    *row = *refusal;
                }
                row.count += 1;
            }
        }
        // What was sent before a refusal in mid-body has still left.
        let (up, down) = done.map_or((0, 0), |done| (done.bytes_up, done.bytes_down));
        if (allowed > 0 || up > 0)
            && let Some(row) = row(&mut self.hosts, (host, port), &mut summary.unlisted)
        {
            row.allowed += allowed;
            row.failed += failed;
            row.bytes_up = row.bytes_up.saturating_add(up);
            row.bytes_down = row.bytes_down.saturating_add(down);
        }
    }
}

pub(super) fn timestamp(second: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(second)).to_string()
}

fn request_key(record: &Record<'_>) -> (String, String) {
    let id = record.id.map_or("", |id| id.get());
    (
        clipped(&record.session, MAX_TEXT).into(),
        clipped(id, MAX_TEXT).into(),
    )
}

fn short(text: Option<String>) -> String {
    match text {
        Some(text) if text.len() > MAX_TEXT => format!("{}…", clipped(&text, MAX_TEXT)),
        text => text.unwrap_or_default(),
    }
}

fn row<'a, K: Hash + Eq, V: Default>(
    rows: &'a mut HashMap<K, V>,
    key: K,
    unlisted: &mut u64,
) -> Option<&'a mut V> {
    if rows.len() >= MAX_ROWS && !rows.contains_key(&key) {
        *unlisted += 1;
        return None;
    }
    Some(rows.entry(key).or_default())
}

/// `complete` moves a row's key into it, and gives the count to rank it by.
fn ranked<K: Ord, V>(rows: HashMap<K, V>, complete: impl Fn(K, V) -> (u64, V)) -> Vec<V> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let mut rows: Vec<(u64, V)> = rows
        .into_iter()
        .map(|(key, row)| complete(key, row))
        .collect();
    rows.sort_by_key(|&(count, _)| Reverse(count));
    rows.into_iter().map(|(_, row)| row).collect()
}
