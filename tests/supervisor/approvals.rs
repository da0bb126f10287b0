//! Questions for the supervisor.

use crate::supervisor::fixture::*;

const ASK_RULE: &str = "network.allowed_domains = ['new.test:*']
    rules = [{ hosts = ['new.test'], paths = ['/admin/**'], action = 'ask' }]";

#[test]
fn a_request_is_held_before_any_lookup_and_approved_once() {
    let fixture = Fixture::asking("");
    let (mut wire, id) = fixture.ask(get("/a?q=private"));
    let question = &fixture.await_pending(1)[0];
    assert_eq!(question["host"], NEW);
    assert_eq!(question["port"], fixture.origin.port);
    assert_mentions(
        &fixture.ok(&["pending"]),
        &[&id, "GET new.test", "/a?q=private"],
    );
    fixture.gate.dns.assert_untouched();
    fixture.origin.assert_untouched();

    fixture.ok(&["approve", &id]);
    assert_eq!(wire.response().text(), "hello");
    assert_eq!(fixture.outcomes(2), ["asked", "approved"]);
    let decision = fixture.gate.last_decision();
    assert_eq!(
        (id_of(&decision), &decision["reason"]),
        (id, &"approved".into())
    );
    assert!(!fixture.gate.log_text().contains("private"));
    fixture.ask(get("/a"));
}

#[test]
fn every_ingress_waits_for_the_answer() {
    let fixture = Fixture::asking("");
    let secure = Origin::start(Speaks::Tls);
    for via in Via::all() {
        let port = if via.is_secure() {
            secure.port
        } else {
            fixture.origin.port
        };
        std::thread::scope(|scope| {
            let client = scope.spawn(|| fixture.gate.send(via, &get("/").port(port)));
            fixture.ok(&["approve", &id_of(&fixture.await_pending(1)[0])]);
            assert_eq!(client.join().unwrap().status, 200, "{via:?}");
        });
    }
}

#[test]
fn a_tunnel_waits_too() {
    let fixture = Fixture::asking("network.tunnel_domains = ['new.test:*']");
    let mut wire = fixture.gate.dial();
    let target = format!("{NEW}:{}", fixture.origin.port);
    wire.send(format!(
        "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n"
    ));
    let question = &fixture.await_pending(1)[0];
    assert_eq!(question["method"], "CONNECT");
    fixture.gate.dns.assert_untouched();
    fixture.ok(&["approve", &id_of(question)]);
    assert_eq!(wire.response_head().status, 200);
}

#[test]
fn with_never_nothing_is_asked() {
    let fixture = Fixture::start(ASK_RULE);
    assert_refused(&fixture.send(get("/admin/x")), "not_allowed");
    assert_refused(
        &fixture.send(Request::get("other.test", "/")),
        "not_allowed",
    );
    assert_eq!(fixture.ok(&["pending", "--json"]), "[]\n");
}

#[test]
fn requests_with_one_question_share_its_answer() {
    let fixture = Fixture::asking("");
    let wires = ["/a", "/b", "/c"].map(|path| fixture.hold(get(path)));
    eventually("all wait", || fixture.await_pending(1)[0]["requests"] == 3);
    let id = id_of(&fixture.await_pending(1)[0]);
    fixture.ok(&["deny", &id, "--reason", "use the mirror"]);
    for mut wire in wires {
        let response = wire.response();
        assert_refused(&response, "approval_denied");
        assert_mentions(&response.text(), &["use the mirror"]);
    }
    fixture.gate.dns.assert_untouched();
    fixture.fails(&["approve", &id], &[&id, "nothing is waiting"]);
}

#[test]
fn a_session_approval_covers_that_host_and_port_alone() {
    let fixture = Fixture::asking("");
    let (mut wire, id) = fixture.ask(get("/"));
    fixture.ok(&["approve", &id, "--for", "session"]);
    assert_eq!(wire.response().status, 200);
    assert_eq!(
        fixture
            .send(Request::post("NEW.test.", "/other", "x"))
            .status,
        200
    );
    assert_mentions(
        &fixture.ok(&["status"]),
        &["Approved for this session", NEW],
    );

    let other = Origin::start(Speaks::Plain);
    let mut other_port = fixture.gate.dial();
    other_port.send(get("/").port(other.port).absolute_form());
    let _subdomain = fixture.hold(Request::get("sub.new.test", "/"));
    fixture.await_pending(2);
}

#[test]
fn an_ask_rule_is_approved_for_one_method_and_path() {
    let fixture = Fixture::asking(ASK_RULE);
    assert_eq!(fixture.send(get("/public")).status, 200);
    let (mut wire, id) = fixture.ask(get("/admin/a"));
    fixture.fails(&["approve", &id, "--for", "always"], &["`ask` rule"]);
    fixture.ok(&["approve", &id, "--for", "session"]);
    assert_eq!(wire.response().status, 200);
    assert_eq!(fixture.send(get("/admin/a")).status, 200);

    let others = [
        get("/admin/b"),
        Request::post(NEW, "/admin/a", "x"),
        get("/admin/a").header("x-http-method-override", "DELETE"),
        get("/admin/a").header("x-original-url", "/admin/b"),
        get("/admin/a").websocket(),
    ];
    let _held = others.map(|request| fixture.hold(request));
    fixture.await_pending(5);
    assert_mentions(&fixture.ok(&["pending"]), &["GET/DELETE"]);
}

#[test]
fn silence_is_a_refusal() {
    let fixture = Fixture::asking("limits.approval_timeout = '100ms'");
    assert_refused(&fixture.send(get("/")), "approval_timeout");
    assert_eq!(fixture.outcomes(2), ["asked", "timeout"]);
    fixture.await_pending(0);
    fixture.gate.dns.assert_untouched();
}

#[test]
fn the_last_client_to_leave_withdraws_the_question() {
    let fixture = Fixture::asking("");
    let (first, id) = fixture.ask(Request::new("DELETE", NEW, "/"));
    let second = fixture.hold(Request::post(NEW, "/", "a body that is never read"));
    eventually("both wait", || fixture.await_pending(1)[0]["requests"] == 2);
    drop(first);
    eventually("one waits", || fixture.await_pending(1)[0]["requests"] == 1);
    drop(second);
    fixture.await_pending(0);
    assert_eq!(fixture.outcomes(2), ["asked", "withdrawn"]);
    fixture.fails(&["approve", &id, "--for", "session"], &["withdrawn"]);
    assert_eq!(fixture.status()["approvals"], serde_json::json!([]));
}

#[test]
fn a_client_that_leaves_in_mid_upload_withdraws_its_question() {
    let fixture = Fixture::asking("");
    let secure = Origin::start(Speaks::Tls);
    for via in [Via::Proxy, Via::Tls] {
        let request = Request::post(NEW, "/", vec![b'x'; 40_000]).port(secure.port);
        let mut wire = fixture.gate.open(via, NEW, secure.port).ok().unwrap();
        wire.send(&via.serialize(&request)[..30_000]);
        fixture.await_pending(1);
        drop(wire);
        fixture.await_pending(0);
    }
}

#[test]
fn the_queue_is_bounded_and_allowed_traffic_goes_on() {
    let fixture = Fixture::asking(
        "limits.max_pending_approvals = 2
         network.allowed_domains = ['ok.test:*']",
    );
    let _held = ["a.test", "b.test"].map(|host| fixture.hold(Request::get(host, "/")));
    fixture.await_pending(2);
    assert_refused(&fixture.send(get("/")), "overloaded");
    assert_eq!(fixture.send(Request::get("ok.test", "/")).status, 200);
}

#[test]
fn what_is_denied_is_never_asked_about() {
    let fixture = Fixture::asking(
        "network.denied_domains = ['denied.test']
         rules = [{ hosts = ['new.test'], paths = ['/secret'], action = 'deny' }]",
    );
    assert_refused(&fixture.send(Request::get("denied.test", "/")), "denied");
    let (_wire, id) = fixture.ask(get("/"));
    fixture.ok(&["approve", &id, "--for", "session"]);
    assert_refused(&fixture.send(get("/secret")), "denied");
}

#[test]
fn an_approval_does_not_lift_the_address_guard() {
    let fixture = Fixture::asking("network.allowed_networks = []");
    let (mut wire, id) = fixture.ask(get("/"));
    fixture.ok(&["approve", &id, "--for", "session"]);
    assert_refused(&wire.response(), "private_address");
    assert_refused(
        &fixture.send(Request::get("127.0.0.1", "/")),
        "private_address",
    );
    fixture.origin.assert_untouched();
}

#[test]
fn an_approval_does_not_skip_a_hook() {
    let policy = format!("{ASKS}hooks.no = {{ hosts = ['new.test'], command = ['./no'] }}");
    let hook = "#!/bin/sh\necho '{\"decision\":\"deny\"}'";
    let fixture = Fixture::with(Gate::with(&policy).program("no", hook));
    let (mut wire, id) = fixture.ask(get("/"));
    fixture.ok(&["approve", &id]);
    assert_refused(&wire.response(), "hook_denied");
    fixture.gate.dns.assert_untouched();
}

#[test]
fn the_workloads_text_cannot_steer_the_terminal() {
    let fixture = Fixture::asking("");
    let (_wire, id) = fixture.ask(get("/a\u{202e}b\u{9b}c"));
    let shown = fixture.ok(&["pending"])
        + &fixture.ok(&["pending", "--json"])
        + &fixture.ok(&["deny", &id]);
    assert!(
        (shown.clone() + &fixture.gate.stderr()).is_ascii(),
        "{shown}"
    );
}
