//! `reload` and SIGHUP.

use rustix::process::Signal;
use serde_json::json;

use crate::supervisor::fixture::*;

const ALLOW: &str = "network.allowed_domains = ['new.test:*']\n";

fn hook(decision: &str) -> String {
    format!("#!/bin/sh\necho '{{\"decision\":\"{decision}\"}}'")
}

#[test]
fn it_says_what_took_effect_and_what_needs_a_restart() {
    let fixture = Fixture::start("network.allowed_domains = ['old.test:*']");
    fixture
        .gate
        .write_policy(&format!("{ALLOW}serve.health_listen = '127.0.0.1:0'"));
    let said = fixture.ok(&["reload"]);
    let (live, restart) = said.split_once("Needs a restart").unwrap();
    assert_mentions(
        live,
        &[
            "network.allowed_domains",
            "+\"new.test:*\"",
            "-\"old.test:*\"",
        ],
    );
    assert_mentions(restart, &["serve.health_listen"]);
    assert_eq!(fixture.send(get("/")).status, 200);
    assert_refused(&fixture.send(Request::get("old.test", "/")), "not_allowed");
    let record = fixture.gate.await_event("reload", |_| true);
    assert_eq!(record["applied"], json!(["network.allowed_domains"]));

    let again = json(&fixture.gate.home, &["reload"]);
    assert_eq!(again["applied"], json!([]));
    assert_eq!(again["needs_restart"][0]["key"], "serve.health_listen");
}

#[test]
fn a_broken_file_leaves_the_old_policy() {
    let fixture = Fixture::start(ALLOW);
    for (text, words) in [
        ("[network]\nallowed_domains = [\n", "policy.toml:"),
        ("[network]\nalowed_domains = []", "allowed_domains"),
        (
            "hooks.h.paths = ['/']\ncredentials.k = { env = 'UNSET', hosts = ['a'], hooks = ['h'] }",
            "UNSET",
        ),
    ] {
        fixture.gate.home.write("policy.toml", text);
        assert_eq!(
            fixture
                .fails(&["reload"], &["old policy stays", words])
                .code,
            Some(2)
        );
        assert_eq!(fixture.send(get("/")).status, 200);
    }
    std::fs::remove_file(fixture.gate.config_path()).unwrap();
    fixture.gate.signal(Signal::HUP);
    let record = fixture
        .gate
        .await_event("reload", |r| r["trigger"] == "signal");
    assert_eq!(record["outcome"], "refused");
    assert_eq!(fixture.send(get("/")).status, 200);
}

#[test]
fn only_connections_that_are_no_longer_allowed_are_closed() {
    let tunnels = "network.tunnel_domains = ['*.test:*']\n";
    let fixture = Fixture::start(&format!("{tunnels}network.allowed_domains = ['*.test:*']"));
    let open = |host| {
        fixture
            .gate
            .open(Via::Connect, host, fixture.origin.port)
            .ok()
            .unwrap()
    };
    let (mut kept, mut barred) = (open(NEW), open("old.test"));
    fixture.gate.write_policy(&format!("{tunnels}{ALLOW}"));
    assert_mentions(&fixture.ok(&["reload"]), &["Closed 1 connection"]);
    assert_eq!(barred.rest(), b"");
    assert_eq!(kept.send(get("/").origin_form()).response().status, 200);
}

#[test]
fn held_requests_are_judged_again() {
    let fixture = Fixture::asking("");
    let [mut allowed, mut denied, mut held] =
        [NEW, "bad.test", "other.test"].map(|host| fixture.hold(Request::get(host, "/")));
    let before = fixture.await_pending(3);
    let denial = "rules = [{ hosts = ['bad.test'], action = 'deny' }]";
    fixture.gate.write_policy(&format!("{ASKS}{ALLOW}{denial}"));
    fixture.ok(&["reload"]);
    assert_eq!(allowed.response().status, 200);
    assert_refused(&denied.response(), "denied");
    let id = id_of(&fixture.await_pending(1)[0]);
    assert!(before.iter().any(|question| question["id"] == id));
    fixture.ok(&["approve", &id]);
    assert_eq!(held.response().status, 200);
}

#[test]
fn a_signal_reloads_and_reopens_the_log() {
    let fixture = Fixture::start("");
    fixture.gate.write_policy(ALLOW);
    std::fs::rename(fixture.gate.log_path(), fixture.gate.home.path("log.1")).unwrap();
    fixture.gate.signal(Signal::HUP);
    fixture
        .gate
        .await_event("reload", |r| r["outcome"] == "applied");
    assert_eq!(fixture.send(get("/")).status, 200);
}

#[test]
fn a_signal_never_accepts_a_changed_program() {
    let policy = format!("{ALLOW}hooks.h = {{ hosts = ['new.test'], command = ['./hook'] }}");
    let fixture = Fixture::with(Gate::with(&policy).program("hook", &hook("deny")));
    fixture.gate.home.program("hook", &hook("allow"));
    fixture.gate.signal(Signal::HUP);
    let record = fixture.gate.await_event("reload", |_| true);
    assert_mentions(record["error"].as_str().unwrap(), &["hook", "has changed"]);
    assert_refused(&fixture.send(get("/")), "hook_denied");

    assert_mentions(&fixture.ok(&["reload"]), &["changed programs", "hook"]);
    assert_eq!(fixture.send(get("/")).status, 200);
}

#[test]
fn it_cannot_make_an_open_proxy() {
    let guarded = "serve.allowed_clients = ['127.0.0.1']";
    let fixture = Fixture::with(Gate::with(guarded).listen("0.0.0.0:0"));
    fixture.gate.write_policy("");
    fixture.fails(&["reload"], &["allowed_clients", "old policy stays"]);
}

#[test]
fn new_aliases_are_published_and_no_secret_is_shown() {
    let fixture = Fixture::with(Gate::with("").env("KEY", "a-real-secret-value"));
    fixture.gate.write_policy(&format!(
        "serve.share_dir = 'shared'
         network.upstream_proxy = 'http://me:hunter2@127.0.0.1:{}'
         hooks.h.paths = ['/']
         credentials.k = {{ env = 'KEY', alias = 'the-alias', hosts = ['a.test'], hooks = ['h'] }}",
        fixture.origin.port
    ));
    let said = fixture.ok(&["reload"]);
    assert_mentions(&said, &["credentials.k", "network.upstream_proxy"]);
    assert!(!(said + &fixture.gate.log_text()).contains("hunter2"));
    assert_mentions(&fixture.ok(&["env"]), &["the-alias"]);
    assert_mentions(&fixture.gate.home.read("shared/env.sh"), &["the-alias"]);
}
