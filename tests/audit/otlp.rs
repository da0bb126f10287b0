//! Export to an OpenTelemetry collector.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use bytes::Bytes;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::ALLOW;
use crate::supervisor::fixture::*;

/// A Python that has the package opentelemetry-proto.
const PYTHON: &str = "otlp-python";

struct Collector {
    origin: Origin,
    /// What it answers with. With 0, it never does.
    status: Arc<AtomicU16>,
    accepted: Arc<Mutex<Vec<Bytes>>>,
}

impl Collector {
    fn start(status: u16, response: &'static [u8]) -> Self {
        let (status, accepted) = (
            Arc::new(AtomicU16::new(status)),
            Arc::<Mutex<Vec<_>>>::default(),
        );
        let shared = (status.clone(), accepted.clone());
        let origin = Origin::answering(Speaks::Tls, move |request| {
            let (status, accepted) = (shared.0.load(Ordering::SeqCst), shared.1.clone());
            async move {
                let body = request.into_body().collect().await.unwrap().to_bytes();
                match status {
                    0 => std::future::pending().await,
                    200 => accepted.lock().push(body),
                    _ => {}
                }
                let reply = http::Response::builder().status(status);
                reply.body(full(response)).unwrap()
            }
        });
        Self {
            origin,
            status,
            accepted,
        }
    }

    fn policy(&self) -> String {
        format!(
            "{ALLOW}log.otlp = 'https://me:pass%21@otel.test:{}'",
            self.origin.port
        )
    }
}

fn await_export(fixture: &Fixture, fits: impl Fn(&Value) -> bool) -> Value {
    let export = poll(|| Some(fixture.status()["export"].take()).filter(&fits));
    export.unwrap_or_else(|| panic!("{}", fixture.status()))
}

fn attribute<'a>(holder: &'a Value, key: &str) -> &'a Value {
    let mut attributes = holder["attributes"].as_array().unwrap().iter();
    &attributes.find(|pair| pair["key"] == key).unwrap()["value"]
}

#[test]
fn every_record_arrives_in_the_official_schema() {
    if !has_program(PYTHON) {
        return;
    }
    let collector = Collector::start(200, b"");
    let mut fixture = Fixture::start(&collector.policy());
    fixture.send(get("/fine"));
    fixture.send(Request::get("unlisted.test", "/no"));
    assert!(
        !fixture
            .ok(&["config", "--config", "policy.toml", "otlp"])
            .contains("pass")
    );
    fixture.ok(&["stop", "--force"]);
    fixture.gate.await_exit();

    let seen = collector.origin.last_request();
    assert_eq!((&*seen.method, &*seen.path), ("POST", "/v1/logs"));
    assert_eq!(
        seen.headers.get("content-type"),
        Some("application/x-protobuf")
    );
    assert_eq!(
        seen.headers.get("authorization"),
        Some("Basic bWU6cGFzcyE=")
    );
    let home = &fixture.gate.home;
    let mut decode = home.command_for(PYTHON);
    decode.args(["-c", include_str!("decode_otlp.py")]);
    for (n, body) in collector.accepted.lock().iter().enumerate() {
        decode.arg(home.write(&format!("{n}.pb"), body));
    }
    let decoded = Outcome::of(&mut decode);
    let requests: Vec<Value> = serde_json::from_str(&decoded.stdout).expect(&decoded.stderr);
    let logs = requests.iter().map(|request| &request["resourceLogs"][0]);
    let resource = &logs.clone().next().unwrap()["resource"];
    assert_eq!(
        attribute(resource, "service.name")["stringValue"],
        "egressgate"
    );
    let records = logs.flat_map(|logs| logs["scopeLogs"][0]["logRecords"].as_array().unwrap());
    let records = Vec::from_iter(records);
    let bodies = records
        .iter()
        .map(|r| r["body"]["stringValue"].as_str().unwrap());
    assert_eq!(
        Vec::from_iter(bodies),
        Vec::from_iter(fixture.gate.log_text().lines())
    );

    let refusal = records
        .iter()
        .find(|r| r["severityText"] == "WARN")
        .unwrap();
    assert_eq!(refusal["severityNumber"], "SEVERITY_NUMBER_WARN");
    assert_eq!(refusal["eventName"], "egressgate.decision");
    assert_eq!(
        attribute(refusal, "egressgate.host")["stringValue"],
        "unlisted.test"
    );
    assert_eq!(
        attribute(refusal, "egressgate.port")["intValue"],
        fixture.origin.port.to_string()
    );
    let time = attribute(refusal, "egressgate.time")["stringValue"]
        .as_str()
        .unwrap();
    let time = humantime::parse_rfc3339(time)
        .unwrap()
        .duration_since(std::time::UNIX_EPOCH);
    assert_eq!(
        refusal["timeUnixNano"],
        time.unwrap().as_nanos().to_string()
    );
    assert_eq!(
        attribute(records[0], "egressgate.resumed"),
        &json!({ "boolValue": false })
    );
    let layers = &attribute(records[0], "egressgate.layers")["arrayValue"];
    assert_eq!(layers["values"][0]["stringValue"], "default");
}

#[test]
fn records_wait_for_a_collector_that_is_down_and_traffic_does_not() {
    let collector = Collector::start(503, b"");
    let fixture = Fixture::start(&collector.policy());
    await_export(&fixture, |export| export["error"].is_string());
    assert_eq!(fixture.send(get("/")).status, 200);
    assert_mentions(
        &fixture.ok(&["status"]),
        &["failing: the collector answered 503"],
    );
    collector.status.store(200, Ordering::SeqCst);
    let export = await_export(&fixture, |export| export["exported"] == 3);
    assert_eq!(
        [&export["dropped"], &export["error"]],
        [&json!(0), &Value::Null]
    );
}

#[test]
fn what_a_silent_collector_leaves_no_room_for_is_counted() {
    let collector = Collector::start(0, b"");
    let mut fixture = Fixture::start(&collector.policy());
    for n in 0..4000 {
        let request = Request::get("unlisted.test", &format!("/{n}/{}", "x".repeat(2000)));
        assert_eq!(fixture.send(request).status, 403);
    }
    let dropped = fixture.status()["export"]["dropped"].as_u64().unwrap();
    assert!((1..1000).contains(&dropped), "{dropped}");
    assert!(
        !fixture
            .api("GET", "/metrics", "")
            .1
            .contains("otlp_dropped_records_total 0\n")
    );
    fixture.ok(&["stop"]);
    fixture.gate.await_exit();
    assert_mentions(
        &fixture.gate.stderr(),
        &["4002 records did not reach the collector"],
    );
}

#[test]
fn what_a_collector_rejects_is_counted_and_not_sent_again() {
    // The second is `partial_success { rejected_log_records: 1 }`.
    for collector in [
        Collector::start(400, b""),
        Collector::start(200, b"\x0a\x02\x08\x01"),
    ] {
        let fixture = Fixture::start(&collector.policy());
        let export = await_export(&fixture, |export| export["dropped"] == 1);
        assert_eq!(export["exported"], 0);
        assert_eq!(collector.origin.requests().len(), 1);
    }
}

#[test]
fn a_reload_can_start_the_export() {
    let (collector, fixture) = (Collector::start(200, b""), Fixture::start(ALLOW));
    fixture.gate.write_policy(&collector.policy());
    fixture.ok(&["reload"]);
    assert_eq!(
        await_export(&fixture, |export| export["exported"] == 1)["dropped"],
        0
    );
}
