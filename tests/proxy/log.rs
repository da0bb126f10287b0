//! The decision log: its records, and that nothing passes without one.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::sync::mpsc;

use serde_json::{Value, json};

use crate::proxy::fixture::*;
use crate::support::namespace;
use crate::support::*;

#[track_caller]
fn assert_fields(record: &Value, expected: &Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&record[field], value, "{field} in {record}");
    }
}

#[test]
fn a_request_leaves_one_decision_and_one_done_record() {
    let fixture = Fixture::start(ALLOW);
    for via in Via::all() {
        fixture.passes(via, &Request::post(HOST, "/a/b", "four"));
        let decision = fixture.gate.last_decision();
        let ingress = match via {
            Via::Proxy => "proxy",
            _ if via.is_socks() => "socks5",
            _ => "connect",
        };
        let expected = json!({
            "decision": "allow", "reason": "allowed", "ingress": ingress,
            "protocol": if via.is_secure() { "https" } else { "http" },
            "host": HOST, "port": fixture.origin(via).port, "method": "POST", "path": "/a/b",
        });
        assert_fields(&decision, &expected);
        assert_mentions(
            decision["rule"].as_str().unwrap(),
            &["allowed.test:*", "policy.toml"],
        );
        assert_mentions(decision["client"].as_str().unwrap(), &["127.0.0.1"]);

        let done = fixture.gate.await_done(&decision);
        assert_fields(
            &done,
            &json!({ "status": 200, "bytes_up": 4, "bytes_down": 5, "error": null }),
        );
        assert_mentions(done["address"].as_str().unwrap(), &["127.0.0.1"]);
        assert!(done["duration_ms"].is_number());
    }
    assert_eq!(
        (
            fixture.gate.events("decision").len(),
            fixture.gate.events("done").len()
        ),
        (7, 7)
    );
}

#[test]
fn records_of_concurrent_requests_are_whole_and_numbered_in_order() {
    let fixture = Fixture::start(ALLOW);
    std::thread::scope(|scope| {
        for host in [HOST, HOST, HOST, "unlisted.test"] {
            let fixture = &fixture;
            scope.spawn(move || {
                (0..40).for_each(|_| drop(fixture.send(Via::Proxy, &Request::get(host, "/"))))
            });
        }
    });
    let records = fixture.gate.records();
    assert_fields(
        &records[0],
        &json!({ "event": "start", "listen": fixture.gate.address, "ca": fixture.gate.ca_path() }),
    );
    for (record, seq) in records.iter().zip(records[0]["seq"].as_u64().unwrap()..) {
        assert_fields(
            record,
            &json!({ "v": 1, "seq": seq, "session": records[0]["session"].as_str().unwrap() }),
        );
        assert!(
            humantime::parse_rfc3339(record["time"].as_str().unwrap()).is_ok(),
            "{record}"
        );
    }
    let ids: HashSet<_> = fixture
        .gate
        .events("decision")
        .iter()
        .map(|record| record["id"].to_string())
        .collect();
    assert_eq!(ids.len(), 160);
}

#[test]
fn no_query_header_value_or_body_is_ever_logged() {
    let fixture = Fixture::start(ALLOW);
    let private = |host| {
        Request::post(host, "/?q=private", "private")
            .bearer("private")
            .header("Cookie", "private")
    };
    for via in Via::all() {
        fixture.send(via, &private(HOST));
        fixture.send(via, &private("unlisted.test"));
    }
    for request in [
        "GET http://allowed.test:1/?q=private\"x HTTP/1.1\r\n\r\n",
        "GET http://user:private@unlisted.test:1/ HTTP/1.1\r\nHost: unlisted.test:1\r\n\r\n",
        "CONNECT user:private@unlisted.test:1 HTTP/1.1\r\n\r\n",
        "GET ftp://unlisted.test/?q=private HTTP/1.1\r\nHost: unlisted.test\r\n\r\n",
        "GET /?q=private HTTP/1.1\r\nHost: unlisted.test\r\n\r\n",
        "GET http://unlisted.test:1/#private HTTP/1.1\r\nHost: unlisted.test:1\r\n\r\n",
        "POST http://unlisted.test:1/ HTTP/1.1\r\nHost: unlisted.test:1\r\nTransfer-Encoding: private, chunked\r\n\r\n",
    ] {
        assert!(fixture.gate.dial().send(request).response_head().status >= 400);
    }
    eventually("all are logged", || {
        fixture.gate.events("decision").len() == 21
    });
    let written = fixture.gate.log_text() + &fixture.gate.stderr();
    assert_eq!(written.lines().find(|line| line.contains("private")), None);
}

#[test]
fn hostile_text_stays_text() {
    let fixture = Fixture::start(ALLOW);
    let forged = "x\n{\"event\":\"forged\"}\n\x1b[2J\u{9b}<script>.test";
    fixture.refuses(Via::Socks, &Request::get(forged, "/"), "bad_request");
    let path = "/%0a%1b[2J/\"},{\"event\":\"forged\\";
    fixture.refuses_for_any(
        Via::Proxy,
        &Request::get("unlisted.test", path),
        &["not_allowed", "bad_request"],
    );
    fixture.send(
        Via::Proxy,
        &Request::get("unlisted.test", "/\u{9b}2J\u{202e}"),
    );
    assert!(fixture.gate.events("forged").is_empty());
    assert!(!(fixture.gate.log_text() + &fixture.gate.stderr()).contains(['\x1b', '\u{9b}']));
}

#[test]
fn the_record_is_written_before_the_lookup() {
    let gate = Gate::start(ALLOW);
    gate.dns.answer(HOST, Answer::Silence);
    let mut wire = gate.dial();
    wire.send(get("/waiting").port(1).absolute_form());
    eventually("the lookup arrives", || gate.dns.lookups(HOST) > 0);
    assert_eq!(gate.events("decision")[0]["path"], "/waiting");
}

#[test]
fn after_sigkill_the_log_has_every_request_that_left_and_is_appended_to_cleanly() {
    let mut fixture = Fixture::start(ALLOW);
    let (address, port) = (fixture.gate.address, fixture.plain.port);
    std::thread::scope(|scope| {
        for client in 0..4 {
            let mut wire = Wire::dial(address);
            scope.spawn(move || {
                let request = |n| get(&format!("/{client}/{n}")).port(port).absolute_form();
                (0..5000).all(|n| wire.send(request(n)).response().status == 200)
            });
        }
        eventually("requests flow", || fixture.plain.requests().len() > 100);
        fixture.gate.kill();
    });
    let logged: HashSet<_> = fixture
        .gate
        .events("decision")
        .iter()
        .map(|record| record["path"].to_string())
        .collect();
    for seen in fixture.plain.requests() {
        assert!(
            logged.contains(&format!("{:?}", seen.path)),
            "{} is missing",
            seen.path
        );
    }

    let mut file = std::fs::File::options()
        .append(true)
        .open(fixture.gate.log_path())
        .unwrap();
    file.write_all(br#"{"v":1,"event":"deci"#).unwrap();
    let before = fixture.gate.log_text();
    fixture.gate.restart();
    let after = fixture.gate.log_text();
    let added = after
        .strip_prefix(&format!("{before}\n"))
        .expect("the torn line is ended");
    assert_eq!(
        serde_json::from_str::<Value>(added).unwrap()["event"],
        "start"
    );
}

/// Sends requests with long paths until the log has no more room, and checks that refusal.
fn fill_the_log(fixture: &Fixture) {
    let request = |n| get(&format!("/{n}/{}", "x".repeat(500)));
    let refusal = (0..5000)
        .map(|n| fixture.send(Via::Proxy, &request(n)))
        .find(|response| response.status != 200);
    let refusal = refusal.expect("the log never filled");
    assert_eq!(
        (refusal.status, refusal.reason()),
        (503, Some("log_unavailable"))
    );
}

fn assert_all_logged(fixture: &Fixture, mut log: impl FnMut() -> String) {
    eventually("service resumes", || {
        fixture.send(Via::Proxy, &get("/resumed")).status == 200
    });
    let mut paths = HashSet::new();
    eventually("the last record is read", || {
        let records = log()
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect::<Vec<Value>>();
        paths.extend(
            records
                .iter()
                .filter_map(|record| record["path"].as_str().map(String::from)),
        );
        paths.contains("/resumed")
    });
    for seen in fixture.plain.requests() {
        assert!(
            paths.contains(&seen.path),
            "{:.20} passed unrecorded",
            seen.path
        );
    }
}

#[test]
fn while_the_reader_stalls_nothing_passes_and_then_service_resumes() {
    let mut fixture =
        Fixture::with(Gate::with(&format!("{ALLOW}limits.log_timeout = '200ms'")).log_to_pipe());
    fill_the_log(&fixture);
    let (pipe, (line, lines)) = (fixture.gate.child.stdout.take().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        BufReader::new(pipe)
            .lines()
            .try_for_each(|text| line.send(text.unwrap() + "\n"))
    });
    assert_all_logged(&fixture, || lines.try_iter().collect());
}

#[test]
fn when_the_reader_is_gone_nothing_passes() {
    let mut fixture = Fixture::with(
        Gate::with(&format!(
            "{ALLOW}network.tunnel_domains = ['allowed.test:1']\nlimits.log_timeout = '100ms'"
        ))
        .log_to_pipe(),
    );
    fixture.gate.dns.answer(HOST, Answer::NoSuchName);
    drop(fixture.gate.child.stdout.take());
    for via in Via::all() {
        assert_eq!(
            fixture.send(via, &get("/")).reason(),
            Some("log_unavailable"),
            "{via:?}"
        );
    }
    assert_eq!(
        fixture.gate.connect("allowed.test:1").err().unwrap().status,
        503
    );
    fixture.gate.dns.assert_untouched();
}

#[test]
fn while_the_disk_is_full_nothing_passes_and_then_service_resumes() {
    if !namespace::enter() {
        return;
    }
    let setup =
        Gate::with(&format!("{ALLOW}limits.log_timeout = '200ms'")).file("disk/mount-point", "");
    namespace::mount(&[
        "-t",
        "tmpfs",
        "-o",
        "size=64k",
        "tmpfs",
        setup.home.path("disk").to_str().unwrap(),
    ]);
    std::os::unix::fs::symlink(setup.home.write("disk/log", ""), setup.log_path()).unwrap();
    let fixture = Fixture::with(setup.file("disk/ballast", [0; 40_000]));
    fill_the_log(&fixture);
    std::fs::remove_file(fixture.gate.home.path("disk/ballast")).unwrap();
    assert_all_logged(&fixture, || fixture.gate.log_text());
    namespace::unmount(&fixture.gate.home.path("disk"));
}
