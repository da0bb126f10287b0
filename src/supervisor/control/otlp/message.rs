//! Log lines as an `ExportLogsServiceRequest`. The messages have only the fields that are used, with
//! the numbers of opentelemetry/proto/{collector/logs,logs,common,resource}/v1.

use std::time::UNIX_EPOCH;

use prost::{Message, Oneof};
use serde_json::Value as Json;

use crate::audit::{Event, Record, parse_record};

#[derive(Message)]
struct ExportRequest {
    #[prost(message, repeated, tag = "1")]
    resource_logs: Vec<ResourceLogs>,
}

#[derive(Message)]
struct ResourceLogs {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    scope_logs: Vec<ScopeLogs>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct ScopeLogs {
    #[prost(message, repeated, tag = "2")]
    log_records: Vec<LogRecord>,
}

#[derive(Message)]
struct LogRecord {
    #[prost(fixed64, tag = "1")]
    time_unix_nano: u64,
    #[prost(int32, tag = "2")]
    severity_number: i32,
    #[prost(string, tag = "3")]
    severity_text: String,
    #[prost(message, optional, tag = "5")]
    body: Option<AnyValue>,
    #[prost(message, repeated, tag = "6")]
    attributes: Vec<KeyValue>,
    #[prost(fixed64, tag = "11")]
    observed_time_unix_nano: u64,
    #[prost(string, tag = "12")]
    event_name: String,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

#[derive(Message)]
struct AnyValue {
    #[prost(oneof = "Value", tags = "1, 2, 3, 5")]
    value: Option<Value>,
}

#[derive(Oneof)]
enum Value {
    #[prost(string, tag = "1")]
    String(String),
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(int64, tag = "3")]
    Int(i64),
    #[prost(message, tag = "5")]
    Array(ArrayValue),
}

#[derive(Message)]
struct ArrayValue {
    #[prost(message, repeated, tag = "1")]
    values: Vec<AnyValue>,
}

#[derive(Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_log_records: i64,
}

const INFO: (i32, &str) = (9, "INFO");
const WARN: (i32, &str) = (13, "WARN");

/// The request for `lines`, and how many records it holds.
pub(super) fn request(lines: &[u8], machine: &str) -> (Vec<u8>, u64) {
    let lines = lines.split_inclusive(|&byte| byte == b'\n');
    let log_records = Vec::from_iter(lines.filter_map(|line| parse_record(line, convert).ok()?));
    let count = log_records.len() as u64;
    let resource = serde_json::json!({
        "service.name": "egressgate",
        "service.version": env!("CARGO_PKG_VERSION"),
        "host.name": machine,
    });
    let resource_logs = vec![ResourceLogs {
        resource: Some(Resource {
            attributes: attributes("", resource),
        }),
        scope_logs: vec![ScopeLogs { log_records }],
    }];
    (ExportRequest { resource_logs }.encode_to_vec(), count)
}

/// How many records a collector says that it left out of a request which it accepted.
pub(super) fn rejected(response: &[u8]) -> u64 {
    let partial = (ExportResponse::decode(response).ok()).and_then(|r| r.partial_success);
    partial.map_or(0, |partial| {
        partial.rejected_log_records.try_into().unwrap_or(0)
    })
}

/// The body is the line itself, so that what a collector stores can be fed to `report`.
fn convert(record: Record<'_>) -> Option<LogRecord> {
    let (severity_number, severity_text) = match record.event {
        Event::Missed(_) => return None,
        Event::Decision(d) if (d.is_refusal() && !d.expected) || d.would_deny.is_some() => WARN,
        Event::Omitted(omitted) if !omitted.expected => WARN,
        _ => INFO,
    };
    let time = humantime::parse_rfc3339(record.time).ok()?;
    let time = time.duration_since(UNIX_EPOCH).ok()?.as_nanos() as u64;
    let line = str::from_utf8(record.line).ok()?.trim_end();
    Some(LogRecord {
        time_unix_nano: time,
        severity_number,
        severity_text: severity_text.into(),
        body: Some(any_value(line.into())),
        attributes: attributes("egressgate.", line.parse().ok()?),
        observed_time_unix_nano: time,
        event_name: format!("egressgate.{}", record.event.name()),
    })
}

/// The fields of an object, with nested ones under dotted names.
fn attributes(prefix: &str, object: Json) -> Vec<KeyValue> {
    let Json::Object(fields) = object else {
        return Vec::new();
    };
    let field = |(name, value): (String, Json)| match value {
        Json::Null => Vec::new(),
        Json::Object(_) => attributes(&format!("{prefix}{name}."), value),
        _ => vec![KeyValue {
            key: format!("{prefix}{name}"),
            value: Some(any_value(value)),
        }],
    };
    fields.into_iter().flat_map(field).collect()
}

fn any_value(json: Json) -> AnyValue {
    let value = match json {
        Json::String(text) => Some(Value::String(text)),
        Json::Bool(flag) => Some(Value::Bool(flag)),
        Json::Number(number) => number.as_i64().map(Value::Int),
        Json::Array(items) => Some(Value::Array(ArrayValue {
            values: items.into_iter().map(any_value).collect(),
        })),
        Json::Null | Json::Object(_) => None,
    };
    AnyValue { value }
}
