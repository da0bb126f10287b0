//! Hook programs that start for each request.

use serde_json::{Value, json};

use super::*;

#[test]
fn a_program_sees_the_request_with_the_alias_and_no_secret_anywhere() {
    let setup =
        guarded("command = ['./check.sh']\ntimeout = '20s'").env("COPY", &format!("x{SECRET}"));
    let script =
        format!("head -n 1 > $TEST/input; env > $TEST/env; pwd > $TEST/folder; {SAY_ALLOW}");
    let fixture = Fixture::with(with_script(setup, "check.sh", &script));
    let request = Request::post("Allowed.Test", "/a%2fb?c=d", "unread").bearer(ALIAS);
    let seen = fixture.passes(
        Via::Http2,
        &request.header("x-note", "one").header("x-note", "\"two\""),
    );
    assert_eq!(seen.body, b"unread");

    let home = &fixture.gate.home;
    let input: Value = serde_json::from_str(&home.read("input")).unwrap();
    let expected = json!({
        "method": "POST", "scheme": "https", "host": HOST, "port": fixture.secure.port,
        "path": "/a%2fb", "query": "c=d", "credentials": ["key"], "body": null,
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&input[field], value, "{field}");
    }
    assert!(!input["id"].is_null());
    let headers = input["headers"].as_array().unwrap();
    for field in [
        json!(["authorization", format!("Bearer {ALIAS}")]),
        json!(["x-note", "\"two\""]),
    ] {
        assert!(headers.contains(&field), "{input}");
    }
    assert!(!(home.read("input") + &home.read("env")).contains(SECRET));
    assert_ne!(home.read("folder").trim(), home.root().to_str().unwrap());
}

#[test]
fn what_a_hook_sees_is_what_is_sent() {
    let fixture = scripted("", &format!("head -n 1 > $TEST/input; {SAY_ALLOW}"));
    let request = with_alias("/")
        .header("X-Dry-Run", "yes")
        .header("Connection", "x-dry-run");
    if fixture.send(Via::Tls, &request).status == 200 {
        let sent = fixture
            .secure
            .last_request()
            .headers
            .get("x-dry-run")
            .is_some();
        assert_eq!(fixture.gate.home.read("input").contains("\"yes\""), sent);
    } else {
        fixture.secure.assert_untouched();
    }
}

#[test]
fn a_programs_reason_reaches_the_workload_and_stays_text() {
    let answer =
        r#"{"decision":"deny","reason":"No pushes on Fridays.\r\nx-injected: 1\n\u001b[2J"}"#;
    let fixture = scripted("", &format!("printf '%s\\n' '{answer}'"));
    let response = fixture.refuses(Via::Tls, &with_alias("/"), "hook_denied");
    assert_mentions(&response.text(), &["No pushes on Fridays."]);
    assert_eq!(response.headers.get("x-injected"), None);
    assert!(
        !(response.text() + &fixture.gate.log_text() + &fixture.gate.stderr()).contains('\x1b')
    );
    assert_mentions(
        &fixture.gate.last_decision().to_string(),
        &["check", "No pushes on Fridays."],
    );
}

#[test]
fn anything_but_a_clear_answer_is_a_refusal() {
    let cases = [
        ("silent", "exit 0".to_owned()),
        ("crash", "kill -9 $$".into()),
        ("words", "echo allow".into()),
        ("empty", "echo '{}'".into()),
        ("list", r#"echo '["allow"]'"#.into()),
        ("unknown", r#"echo '{"decision":"maybe"}'"#.into()),
        (
            "both",
            r#"echo '{"decision":"deny","decision":"allow"}'"#.into(),
        ),
        ("chatter", format!("echo starting; {SAY_ALLOW}")),
        ("failure", format!("{SAY_ALLOW}; exit 1")),
        ("flood", "head -c 20000000 /dev/zero".into()),
    ];
    let arms: String = cases
        .iter()
        .map(|(name, act)| format!("*/{name}*) {act} ;;\n"))
        .collect();
    let fixture = scripted(
        "timeout = '20s'",
        &format!("read -r line\ncase $line in\n{arms}*) {SAY_ALLOW} ;;\nesac"),
    );
    for (name, _) in cases {
        let response = fixture.refuses(Via::Tls, &with_alias(&format!("/{name}")), "hook_failed");
        assert_eq!(
            response.headers.all("x-proxy-error"),
            ["blocked-by-mitm-hook"]
        );
    }
    fixture.passes(Via::Tls, &with_alias("/fine"));
}

#[test]
fn a_program_that_hangs_is_a_refusal_and_is_ended_with_its_children() {
    let fixture = scripted(
        "timeout = '500ms'",
        "sleep 60 & echo $! > $TEST/child; wait",
    );
    fixture.refuses(Via::Tls, &with_alias("/"), "hook_failed");
    let status = format!("/proc/{}/status", fixture.gate.home.read("child").trim());
    eventually("the hook's child is gone", || {
        !std::fs::read_to_string(&status).is_ok_and(|status| status.contains("sleeping"))
    });
}

#[test]
fn a_program_is_not_asked_about_what_is_already_refused() {
    let fixture = scripted(
        "hosts = ['unlisted.test']\nmethods = ['GET']",
        &format!("touch $TEST/ran; {SAY_ALLOW}"),
    );
    fixture.refuses(
        Via::Proxy,
        &Request::get("unlisted.test", "/"),
        "not_allowed",
    );
    fixture.refuses(Via::Tls, &get("/").bearer(SECRET), "secret_leak");
    assert!(!fixture.gate.home.path("ran").exists());
    fixture.refuses(
        Via::Tls,
        &Request::post(HOST, "/", "").bearer(ALIAS),
        "hook_denied",
    );
}

#[test]
fn the_hooks_of_a_request_run_at_the_same_time() {
    let policy = policy(
        "hooks = ['a', 'b']
         [hooks.a]
         command = ['./meet.sh', 'a', 'b']
         timeout = '20s'
         [hooks.b]
         command = ['./meet.sh', 'b', 'a']
         timeout = '20s'",
    );
    let script = format!("touch $TEST/$1; until [ -e $TEST/$2 ]; do sleep 0.01; done; {SAY_ALLOW}");
    let fixture = Fixture::with(with_script(
        Gate::with(&policy).env("API_KEY", SECRET),
        "meet.sh",
        &script,
    ));
    fixture.passes(Via::Tls, &with_alias("/"));
}

#[test]
fn an_edit_after_loading_is_never_executed() {
    for command in [
        "['./check.sh']",
        "['sh', './check.sh']",
        "['sh', 'check.sh']",
    ] {
        let setup = guarded(&format!("command = {command}\ntimeout = '20s'"));
        let fixture = Fixture::with(with_script(
            setup,
            "check.sh",
            r#"echo '{"decision":"deny"}'"#,
        ));
        fixture.refuses(Via::Tls, &with_alias("/"), "hook_denied");

        let edited = format!("#!/bin/sh\n{SAY_ALLOW}\n");
        fixture.gate.home.write("check.sh", &edited);
        fixture.refuses_for_any(Via::Tls, &with_alias("/"), &["hook_denied", "hook_failed"]);
        std::fs::rename(
            fixture.gate.home.program("new.sh", &edited),
            fixture.gate.home.path("check.sh"),
        )
        .unwrap();
        fixture.refuses_for_any(Via::Tls, &with_alias("/"), &["hook_denied", "hook_failed"]);
    }
}
