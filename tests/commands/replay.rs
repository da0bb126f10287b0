//! `check --log` and `learn --log`.

use serde_json::{Value, json};

use crate::commands::{assert_fails, assert_verdicts, succeeded};
use crate::support::{Gate, Home, Origin, Outcome, Request, Speaks, Via};

/// The log of a gate with `policy` that was sent `requests`, each `METHOD HOST PATH`.
fn logged(policy: &str, requests: &[&str]) -> (Gate, u16) {
    let (gate, origin) = (Gate::start(policy), Origin::start(Speaks::Tls));
    for request in requests {
        let words = Vec::from_iter(request.split(' '));
        gate.send(
            Via::Tls,
            &Request::new(words[0], words[1], words[2]).port(origin.port),
        );
    }
    (gate, origin.port)
}

fn replay(home: &Home, policy: &str, more: &[&str]) -> Outcome {
    home.write("new.toml", policy);
    home.run(
        &[
            &["check", "--config", "new.toml", "--log", "log.jsonl"],
            more,
        ]
        .concat(),
    )
}

/// A log of allowed GETs, with `fields` in place of the usual ones.
fn written(records: impl IntoIterator<Item = Value>) -> Home {
    let line = |(n, fields): (usize, Value)| {
        let mut record = json!({
            "v": 1, "event": "decision", "id": n.to_string(), "decision": "allow", "reason": "allowed",
            "protocol": "https", "host": "a.test", "port": 443, "method": "GET", "path": "/",
        });
        record
            .as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        format!("{record}\n")
    };
    let home = Home::new();
    home.write(
        "log.jsonl",
        String::from_iter(records.into_iter().enumerate().map(line)),
    );
    home
}

#[test]
fn a_lost_allow_fails_and_a_new_one_is_only_listed() {
    let old = "network.allowed_domains = ['a.test:*']\n";
    let requests = [
        "GET a.test /",
        "POST a.test /y",
        "POST a.test /x",
        "GET a.test /z",
    ];
    let (gate, port) = logged(old, &requests);
    gate.send(Via::Proxy, &Request::get("b.test", "/new").port(port));
    let same = succeeded(replay(&gate.home, old, &[]));
    assert!(
        same.stdout.contains("Replayed: 5. Changed: 0. Lost: 0."),
        "{same:?}"
    );

    let wider = succeeded(replay(&gate.home, &old.replace("a.test", "*.test"), &[]));
    let line = format!("changed GET b.test:{port}/new: was denied, now allow");
    assert!(wider.stdout.contains(&line), "{wider:?}");

    let narrower = replay(&gate.home, &format!("{old}network.mode = 'limited'"), &[]);
    let line = format!(
        "lost    POST a.test:{port}/x, and 1 more there: was allowed, now deny (method_not_allowed)"
    );
    assert!(
        narrower.code == Some(1) && narrower.stdout.contains(&line),
        "{narrower:?}"
    );
}

#[test]
fn observe_then_learn_then_replay_leads_to_a_policy_that_loses_nothing() {
    let base = "enforcement = 'observe'\nexpected_refusals = [{ hosts = ['telemetry.test'] }]";
    let requests = [
        "GET a.test /a",
        "POST b.test /bot123456:token/send",
        "POST telemetry.test /",
    ];
    let (gate, port) = logged(base, &requests);
    let before = gate.check(&["--log", "log.jsonl"]);
    assert!(
        before.code == Some(1) && before.stdout.contains("Lost: 2."),
        "{before:?}"
    );

    let learn = "learn --config policy.toml --log log.jsonl --out policy.toml";
    let learned = succeeded(gate.home.run(&Vec::from_iter(learn.split(' '))));
    assert!(
        learned.stderr.contains("enforces nothing until"),
        "{learned:?}"
    );
    let policy = gate.home.read("policy.toml");
    assert!(
        policy.contains("\"/*/send\"") && !policy.contains("token"),
        "{policy}"
    );
    succeeded(gate.check(&["--log", "log.jsonl"]));
    for case in [
        "allow GET a.test#/b",
        "deny POST a.test#/a",
        "deny POST telemetry.test#/",
    ] {
        assert_verdicts(
            &gate.home,
            "policy.toml",
            &[&case.replace('#', &format!(":{port}"))],
        );
    }
}

#[test]
fn what_was_refused_is_neither_learned_nor_lost() {
    let home = written([
        json!({ "host": "evil.test", "decision": "deny", "reason": "not_allowed" }),
        json!({ "host": "inside.test", "id": "late" }),
        json!({ "host": "inside.test", "id": "late", "decision": "deny", "reason": "private_address" }),
    ]);
    succeeded(replay(&home, "", &[]));
    let learned = succeeded(home.run(&["learn", "--log", "log.jsonl", "--out", "out.toml"]));
    assert!(
        learned.stderr.contains("Not learned: evil.test:443"),
        "{learned:?}"
    );
    assert_verdicts(&home, "out.toml", &["deny evil.test", "deny inside.test"]);
}

#[test]
fn a_narrower_hook_loses_the_requests_that_carried_its_credential() {
    let home = written([
        json!({ "method": "PUT", "credentials": ["api"] }),
        json!({ "method": "PUT" }),
    ]);
    let policy = "network.allowed_domains = ['a.test']\nhooks.reads.methods = ['GET']
        credentials.api = { env = 'KEY', hosts = ['a.test'], hooks = ['reads'] }";
    let report: Value = serde_json::from_str(&replay(&home, policy, &["--json"]).stdout).unwrap();
    assert_eq!(report["replay"]["lost"], 1);
    assert_eq!(
        report["replay"]["changes"][0]["now"]["rule"],
        "[hooks.reads]"
    );
}

#[test]
fn each_request_is_judged_and_learned_as_its_own_clients() {
    let home = written([
        json!({ "client_name": "a" }),
        json!({ "client_name": "b", "host": "b.test" }),
        json!({ "client_name": "gone" }),
    ]);
    home.write("a.toml", "network.allowed_domains = ['a.test', 'b.test']");
    home.write("b.toml", "");
    let policy = "clients.a = { networks = ['10.0.0.1'], policy = 'a.toml' }
        clients.b = { networks = ['10.0.0.2'], policy = 'b.toml' }";
    let all = replay(&home, policy, &[]).stdout;
    assert!(
        all.contains("b.test:443/ from b") && all.contains("from gone") && all.contains("Lost: 2."),
        "{all}"
    );
    succeeded(replay(&home, policy, &["--client", "a"]));

    let learn = [
        "learn",
        "--config",
        "new.toml",
        "--log",
        "log.jsonl",
        "--out",
    ];
    assert_fails(home.run(&[&learn[..], &["out.toml"]].concat()), "--client");
    succeeded(home.run(&[&learn[..], &["b.toml", "--client", "b"]].concat()));
    succeeded(replay(&home, policy, &["--client", "b"]));
    assert_eq!(
        home.run(&["check", "--config", "new.toml", "--client", "b", "a.test"])
            .code,
        Some(1)
    );
}

#[test]
fn a_long_list_is_cut_and_the_counts_are_not() {
    let home = written((0..12_000).map(|n| json!({ "host": format!("h{n}.test") })));
    let report: Value = serde_json::from_str(&replay(&home, "", &["--json"]).stdout).unwrap();
    assert_eq!(
        [&report["replay"]["lost"], &report["replay"]["unlisted"]],
        [12_000, 7_000]
    );
    assert_fails(
        home.run(&["learn", "--log", "log.jsonl", "--out", "out.toml"]),
        "10,000",
    );
}

#[test]
fn a_log_of_the_first_release_is_replayed_and_learned_from() {
    let home = Home::new();
    home.write("log.jsonl", include_str!("../audit/released/log.jsonl"));
    let empty = replay(&home, "", &[]);
    assert!(
        empty.code == Some(1) && !empty.stdout.contains("Unreadable"),
        "{empty:?}"
    );
    let learned = succeeded(home.run(&["learn", "--log", "log.jsonl", "--out", "out.toml"]));
    assert!(
        learned.stderr.contains("egressgate: learned "),
        "{learned:?}"
    );
}

#[test]
fn a_file_that_is_no_log_never_passes() {
    let home = Home::new();
    for (text, cause) in [
        ("", "no record"),
        ("hello\n", "no record"),
        (r#"{"v":2,"event":"start"}"#, "newer"),
    ] {
        home.write("log.jsonl", text);
        let outcome = replay(&home, "", &[]);
        assert_eq!(outcome.code, Some(2), "{text}");
        assert_fails(outcome, cause);
    }
}
