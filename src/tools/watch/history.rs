//! The latest decisions, and the totals of each host.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use crate::util::text::{clipped, printable};

#[derive(Default)]
pub(super) struct History {
    pub(super) lines: VecDeque<Line>,
    /// Kept apart, so that allowed traffic does not push them out.
    pub(super) refusals: VecDeque<Line>,
    hosts: HashMap<String, Totals>,
    /// The hosts of allowed requests that have not ended, by id.
    open: HashMap<String, String>,
}

/// A decision or another event. Its text is safe for a terminal.
#[derive(Clone, Default)]
pub(super) struct Line {
    pub(super) time: String,
    /// `allow`, `deny`, `fail`, or nothing for an event.
    pub(super) verdict: &'static str,
    pub(super) subject: String,
    pub(super) reason: String,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub(super) allowed: u64,
    pub(super) denied: u64,
    pub(super) bytes_up: u64,
    pub(super) bytes_down: u64,
}

/// More than the tallest terminal shows.
const MAX_LINES: usize = 300;
const MAX_HOSTS: usize = 5000;
const MAX_OPEN: usize = 100_000;
const MAX_TEXT: usize = 400;
const OTHER_HOSTS: &str = "(other hosts)";

impl History {
    /// The totals are one gate's. Its predecessor's lines stay, to scroll away.
    pub(super) fn restart(&mut self) {
        self.hosts.clear();
        self.open.clear();
    }

    pub(super) fn add(&mut self, record: &Value) {
        let text = |field: &str| {
            let text = record[field].as_str().unwrap_or_default();
            printable(clipped(text, MAX_TEXT)).into_owned()
        };
        let number = |field: &str| record[field].as_u64().unwrap_or(0);
        let (verdict, subject, reason) = match record["event"].as_str().unwrap_or_default() {
            "decision" => {
                let is_allowed = record["decision"] == "allow";
                self.count(text("id"), text("host"), is_allowed);
                let host = match text("host") {
                    host if host.contains(':') => format!("[{host}]"),
                    host => host,
                };
                let port = match number("port") {
                    0 | 80 | 443 => String::new(),
                    port => format!(":{port}"),
                };
                let subject = format!("{} {host}{port}{}", text("method"), text("path"));
                (
                    if is_allowed { "allow" } else { "deny" },
                    subject,
                    text("reason"),
                )
            }
            "done" => {
                let Some(host) = self.open.remove(&text("id")) else {
                    return;
                };
                let totals = self.totals(&host);
                totals.bytes_up += number("bytes_up");
                totals.bytes_down += number("bytes_down");
                match text("error") {
                    error if error.is_empty() => return,
                    error => ("fail", format!("{host}: {error}"), String::new()),
                }
            }
            "missed" => {
                let count = number("to").saturating_sub(number("from")) + 1;
                (
                    "",
                    format!("{count} records missed; the log has them"),
                    String::new(),
                )
            }
            "start" => ("", "the gate started".into(), String::new()),
            "stop" => ("", "the gate stopped".into(), String::new()),
            "reload" => match text("error") {
                error if error.is_empty() => ("", "the policy was reloaded".into(), String::new()),
                error => ("", format!("a reload failed: {error}"), String::new()),
            },
            _ => return,
        };
        let line = Line {
            time: text("time").get(11..19).unwrap_or_default().into(),
            verdict,
            subject: subject.trim().into(),
            reason,
        };
        if verdict == "deny" {
            push(&mut self.refusals, line.clone());
        }
        push(&mut self.lines, line);
    }

    /// The `count` hosts with the most requests.
    pub(super) fn busiest(&self, count: usize) -> Vec<(&String, &Totals)> {
        let mut hosts: Vec<_> = self.hosts.iter().collect();
        hosts.sort_unstable_by_key(|&(host, t)| (std::cmp::Reverse(t.allowed + t.denied), host));
        hosts.truncate(count);
        hosts
    }

    /// A request can be refused after it was allowed, and then only the refusal counts.
    fn count(&mut self, id: String, host: String, is_allowed: bool) {
        let host = if host.is_empty() {
            "(unreadable)".into()
        } else {
            host
        };
        let was_allowed = self.open.remove(&id).is_some();
        let totals = self.totals(&host);
        totals.allowed =
            (totals.allowed + u64::from(is_allowed)).saturating_sub(was_allowed.into());
        totals.denied += u64::from(!is_allowed);
        if is_allowed {
            // Only records that were missed can leave so many unended.
            if self.open.len() == MAX_OPEN {
                self.open.clear();
            }
            self.open.insert(id, host);
        }
    }

    fn totals(&mut self, host: &str) -> &mut Totals {
        let has_room = self.hosts.len() < MAX_HOSTS || self.hosts.contains_key(host);
        let host = if has_room { host } else { OTHER_HOSTS };
        self.hosts.entry(host.into()).or_default()
    }
}

fn push(lines: &mut VecDeque<Line>, line: Line) {
    if lines.len() == MAX_LINES {
        lines.pop_front();
    }
    lines.push_back(line);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn decision(id: usize, host: &str, decision: &str) -> Value {
        json!({ "event": "decision", "id": id.to_string(), "host": host, "decision": decision })
    }

    #[test]
    fn a_request_that_is_refused_after_it_was_allowed_counts_once() {
        let mut history = History::default();
        history.add(&decision(1, "a.test", "allow"));
        history.add(&decision(1, "a.test", "deny"));
        let (_, totals) = history.busiest(1)[0];
        assert_eq!((totals.allowed, totals.denied), (0, 1));
    }

    #[test]
    fn endless_names_take_bounded_room_and_are_still_counted() {
        let mut history = History::default();
        for id in 0..MAX_HOSTS + 7 {
            history.add(&decision(id, &format!("{id}.test"), "deny"));
        }
        assert_eq!(
            (history.hosts.len(), history.lines.len()),
            (MAX_HOSTS + 1, MAX_LINES)
        );
        let (host, totals) = history.busiest(1)[0];
        assert_eq!((host.as_str(), totals.denied), (OTHER_HOSTS, 7));
    }
}
