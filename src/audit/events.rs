//! The records that are about the gate itself and its supervisor. docs/log.md describes each field.

#![expect(missing_docs, reason = "docs/log.md describes each field")]

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// A `start` record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Start {
    pub mode: String,
    pub version: String,
    pub pid: u32,
    pub layers: Vec<String>,
    pub resumed: bool,
    pub control: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listen: Option<SocketAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
}

/// A `stop` record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stop {}

/// A `reload` record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Reload {
    pub outcome: String,
    pub trigger: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs_restart: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// An `approval` record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Approval {
    pub outcome: String,
    pub by: String,
    /// The circuit breaker's records have none.
    #[serde(flatten)]
    pub question: Option<Question>,
    #[serde(rename = "for", skip_serializing_if = "Option::is_none")]
    pub span: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub was_open: Option<bool>,
}

/// What an `approval` record is about.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Question {
    pub id: String,
    #[serde(default)]
    pub kind: String,
    pub rule: Option<String>,
    pub host: String,
    pub port: u16,
    #[serde(default)]
    pub method: String,
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
}

/// The range of `seq` that a slow reader of the control API did not get. It is never in a log.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Missed {
    pub from: u64,
    pub to: u64,
}

impl Approval {
    pub(crate) fn new(outcome: &str, by: &str) -> Self {
        Self {
            outcome: outcome.into(),
            by: by.into(),
            ..Self::default()
        }
    }
}
