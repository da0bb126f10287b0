//! The log as an auditor and an operator meet it: who did what, whether it is whole, and where it goes.

mod faults;
mod otlp;
mod released;
mod trail;

use serde_json::Value;

use crate::support::Gate;

const ALLOW: &str = "network.allowed_domains = ['new.test:*']\n";

/// `report --json` of the gate's log.
fn summary(gate: &Gate) -> Value {
    crate::supervisor::fixture::json(&gate.home, &["report", "log.jsonl"])
}
