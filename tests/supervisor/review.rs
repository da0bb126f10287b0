//! Automatic review: what the reviewer sees, and what its answer covers.

use serde_json::json;

use crate::supervisor::fixture::*;

const SECRET: &str = "sk-real-4f9a1c7e2b8d6053a9e1";
const ALIAS: &str = "sk-alias-00000000000000000001";

#[test]
fn an_allow_covers_that_host_port_and_method_for_the_session() {
    let fixture = Fixture::reviewed("");
    for (request, reviews) in [
        (get("/a"), 1),
        (get("/b"), 1),
        (Request::post(NEW, "/a", "x"), 2),
        (get("/a").body("x"), 3),
        (get("/a").header("x-http-method-override", "DELETE"), 4),
        (Request::get("other.test", "/a"), 5),
    ] {
        assert_eq!(fixture.send(request).status, 200);
        assert_eq!(fixture.reviews().len(), reviews);
    }
    let record = fixture
        .gate
        .await_event("approval", |r| r["outcome"] == "approved");
    assert_eq!(record["by"], "auto_review");
    assert_eq!(record["reason"], "it looks fine");
    assert!(record["latency_ms"].is_u64());
}

#[test]
fn for_an_ask_rule_it_covers_that_path_alone() {
    let fixture = Fixture::reviewed("rules = [{ hosts = ['new.test'], action = 'ask' }]");
    for (path, reviews) in [("/a", 1), ("/a", 1), ("/b", 2)] {
        assert_eq!(fixture.send(get(path)).status, 200);
        assert_eq!(fixture.reviews().len(), reviews);
    }
    let response = fixture.send(get("/bad"));
    assert_refused(&response, "approval_denied");
    assert_mentions(&response.text(), &["it looks bad"]);
}

#[test]
fn the_reviewer_sees_the_request_the_history_and_the_task_but_no_secret() {
    let task = format!("fix the build with {SECRET}");
    let setup = Gate::with("")
        .program("reviewer", REVIEWER)
        .env("KEY", SECRET);
    setup.write_policy(&reviewed_policy(
        &setup.home,
        &format!(
            "auto_review.policy = 'Trust new.test.'
             network.denied_domains = ['denied.test']
             hooks.any.paths = ['/**']
             credentials.key = {{ env = 'KEY', alias = '{ALIAS}', hosts = ['api.test'], hooks = ['any'] }}"
        ),
    ));
    let fixture = Fixture::with(setup.args(&["--task", &task]));
    fixture.send(Request::get("denied.test", "/earlier"));
    assert_refused(
        &fixture.send(Request::post(NEW, "/", SECRET)),
        "secret_leak",
    );
    assert_refused(
        &fixture.send(get("/").header("x-note", SECRET)),
        "secret_leak",
    );
    let request = Request::post(NEW, "/up?to=me", "the body").header("x-note", "hi");
    fixture.send(
        request
            .bearer("a-strangers-key")
            .header("cookie", "s=a-cookie"),
    );
    assert_eq!(fixture.origin.last_request().body, b"the body");

    let [line] = &fixture.reviews()[..] else {
        panic!("{:?}", fixture.reviews())
    };
    let seen = ["method", "host", "path", "query", "body"].map(|key| &line[key]);
    assert_eq!(seen, ["POST", NEW, "/up", "to=me", "the body"]);
    assert!(
        line["headers"]
            .as_array()
            .unwrap()
            .contains(&json!(["x-note", "hi"]))
    );
    let untrusted = &line["review"]["untrusted"];
    assert_eq!(untrusted["task"], format!("fix the build with {ALIAS}"));
    assert_eq!(untrusted["recent_decisions"][0]["path"], "/earlier");
    let policy = line["review"]["policy"].as_str().unwrap();
    assert_mentions(policy, &["Probing for credentials", "Trust new.test."]);
    for secret in [SECRET, "a-strangers-key", "a-cookie"] {
        assert!(!line.to_string().contains(secret), "{line}");
    }
}

#[test]
fn a_large_body_is_announced_and_arrives_whole() {
    let fixture = Fixture::reviewed("");
    assert_eq!(
        fixture
            .send(Request::post(NEW, "/", vec![b'x'; 100_000]))
            .status,
        200
    );
    assert_eq!(fixture.origin.last_request().body.len(), 100_000);
    let line = &fixture.reviews()[0];
    assert_eq!((&line["has_body"], line.get("body")), (&json!(true), None));
}

#[test]
fn a_hook_still_reads_a_body_that_the_reviewer_saw() {
    let hook =
        "#!/bin/sh\ngrep -q forbidden && d=deny || d=allow\necho \"{\\\"decision\\\":\\\"$d\\\"}\"";
    let setup = Gate::with("")
        .program("reviewer", REVIEWER)
        .program("hook", hook);
    let more = "hooks.read = { hosts = ['new.test'], command = ['./hook'], body = true }";
    setup.write_policy(&reviewed_policy(&setup.home, more));
    let fixture = Fixture::with(setup);
    assert_refused(
        &fixture.send(Request::post(NEW, "/", "forbidden")),
        "hook_denied",
    );
    assert_eq!(fixture.send(Request::post(NEW, "/", "fine")).status, 200);
}

#[test]
fn a_program_that_fails_or_is_late_refuses() {
    for (script, timeout, reason, outcome) in [
        ("exit 1", "20s", "reviewer_unavailable", "error"),
        ("echo allow", "20s", "reviewer_unavailable", "error"),
        ("sleep 60", "100ms", "reviewer_unavailable", "timeout"),
    ] {
        let setup = Gate::with("").program("reviewer", &format!("#!/bin/sh\n{script}"));
        let more = format!("auto_review.timeout = '{timeout}'");
        setup.write_policy(&reviewed_policy(&setup.home, &more));
        let fixture = Fixture::with(setup);
        assert_refused(&fixture.send(get("/")), reason);
        assert_eq!(fixture.outcomes(2), ["asked", outcome]);
        fixture.gate.dns.assert_untouched();
    }
}

#[test]
fn the_supervisor_can_refuse_what_is_under_review_but_not_allow_it() {
    let setup = Gate::with("").program("reviewer", "#!/bin/sh\nsleep 30");
    setup.write_policy(&reviewed_policy(&setup.home, ""));
    let fixture = Fixture::with(setup);
    let mut wire = fixture.hold(get("/"));
    let id = id_of(&fixture.gate.await_event("approval", |_| true));
    fixture.fails(&["approve", &id], &["automatic reviewer"]);
    fixture.ok(&["deny", &id]);
    assert_refused(&wire.response(), "approval_denied");
    fixture.ok(&["stop", "--force"]);
}

#[test]
fn an_allow_lapses_when_the_review_policy_changes() {
    let fixture = Fixture::reviewed("");
    fixture.send(get("/"));
    let stricter = reviewed_policy(&fixture.gate.home, "auto_review.policy = 'Be strict.'");
    fixture.gate.write_policy(&stricter);
    fixture.ok(&["reload"]);
    fixture.send(get("/"));
    assert_eq!(fixture.reviews().len(), 2);
}
