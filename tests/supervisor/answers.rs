//! Answers that last: read-only ones, denials, and taking them back.

use serde_json::json;

use crate::supervisor::fixture::*;

fn delete() -> Request {
    Request::new("DELETE", NEW, "/all")
}

#[test]
fn a_yes_to_a_get_does_not_release_a_delete_that_waits_with_it() {
    let fixture = Fixture::asking("");
    let (mut read, id) = fixture.ask(get("/"));
    let mut write = fixture.hold(delete());
    let second = id_of(&fixture.await_pending(2)[1]);
    fixture.ok(&["approve", &id]);
    assert_eq!(read.response().status, 200);
    fixture.fails(&["approve", &second, "--read-only"], &["more than read"]);
    fixture.ok(&["deny", &second]);
    assert_refused(&write.response(), "approval_denied");
    assert_eq!(fixture.origin.requests().len(), 1);
}

#[test]
fn an_answer_for_the_session_settles_every_question_about_its_host() {
    for (command, status) in [("approve", 200), ("deny", 403)] {
        let fixture = Fixture::asking("");
        let (mut read, id) = fixture.ask(get("/"));
        let mut write = fixture.hold(delete());
        fixture.await_pending(2);
        let answered = json(&fixture.gate.home, &[command, &id, "--for", "session"]);
        assert_eq!(answered["requests"], 2);
        assert_eq!(
            [read.response().status, write.response().status],
            [status; 2]
        );
    }
}

#[test]
fn a_read_only_approval_covers_reads_and_nothing_that_sends() {
    let fixture = Fixture::asking("");
    let (mut wire, id) = fixture.ask(get("/"));
    let said = fixture.ok(&["approve", &id, "--for", "session", "--read-only"]);
    assert_mentions(&said, &["reads from new.test"]);
    assert_eq!(wire.response().status, 200);
    assert_eq!(fixture.send(get("/other")).status, 200);
    for request in [
        delete(),
        get("/").header("X-HTTP-Method-Override", "DELETE"),
        get("/")
            .header("Upgrade", "websocket")
            .header("Connection", "upgrade"),
    ] {
        let (mut wire, id) = fixture.ask(request);
        fixture.ok(&["deny", &id]);
        assert_refused(&wire.response(), "approval_denied");
    }
    assert_eq!(fixture.origin.requests().len(), 2);

    let (_wire, id) = fixture.ask(delete());
    fixture.ok(&["deny", &id, "--for", "session"]);
    assert_refused(&fixture.send(delete()), "approval_denied");
    assert_eq!(fixture.send(get("/still")).status, 200);
}

#[test]
fn a_read_only_approval_for_good_is_a_rule_for_reads() {
    let fixture = Fixture::asking("");
    let (_wire, id) = fixture.ask(get("/"));
    fixture.ok(&["approve", &id, "--for", "always", "--read-only"]);
    fixture.fails(&["revoke", &id], &["policy file"]);
    fixture.ok(&["reload"]);
    assert_eq!(fixture.send(get("/other")).status, 200);
    fixture.ask(delete());
}

#[test]
fn a_denial_for_the_session_is_not_asked_again_until_it_is_revoked() {
    let mut fixture = Fixture::asking("");
    let (_wire, id) = fixture.ask(get("/"));
    fixture.ok(&["deny", &id, "--for", "session", "--reason", "not ours"]);
    let session = fixture.status()["session"].as_str().unwrap().to_owned();
    fixture.resume(&session);
    for request in [get("/other"), delete()] {
        assert_mentions(
            &fixture.send(request).text(),
            &["approval_denied", "not ours"],
        );
    }
    assert_mentions(
        &fixture.ok(&["approvals"]),
        &["Denied for this session", &id, NEW],
    );
    fixture.gate.dns.assert_untouched();
    fixture.origin.assert_untouched();

    fixture.ok(&["revoke", &id]);
    fixture.fails(&["revoke", &id], &["no approval or denial"]);
    fixture.ask(get("/"));
}

#[test]
fn revoking_an_approval_ends_its_tunnel_and_outlasts_a_resume() {
    let mut fixture = Fixture::asking("network.tunnel_domains = ['new.test:*']");
    let port = fixture.origin.port;
    let (mut tunnel, id) = std::thread::scope(|scope| {
        let opening = scope.spawn(|| fixture.gate.connect(&format!("{NEW}:{port}")).unwrap());
        let id = id_of(&fixture.await_pending(1)[0]);
        fixture.ok(&["approve", &id, "--for", "session"]);
        (opening.join().unwrap(), id)
    });
    assert_eq!(
        tunnel
            .send(get("/").port(port).origin_form())
            .response()
            .status,
        200
    );

    assert_eq!(json(&fixture.gate.home, &["revoke", "--all"])["closed"], 1);
    assert_eq!(tunnel.rest(), b"");
    fixture
        .gate
        .await_event("approval", |r| r["revokes"] == *id);
    let session = fixture.status()["session"].as_str().unwrap().to_owned();
    fixture.resume(&session);
    let nothing = json!({ "approvals": [], "denials": [] });
    assert_eq!(json(&fixture.gate.home, &["approvals"]), nothing);
}

const CLIENTS: &str = "clients.a.token.file = 'a.token'\nclients.b.token.file = 'b.token'\n";

fn with_clients(setup: Setup) -> Fixture {
    let setup = setup.file("a.token", "the-token-of-client-a");
    Fixture::with(setup.file("b.token", "the-token-of-client-b"))
}

fn from(client: &str, path: &str) -> Request {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let login = BASE64_STANDARD.encode(format!("{client}:the-token-of-client-{client}"));
    get(path).header("Proxy-Authorization", &format!("Basic {login}"))
}

#[test]
fn a_yes_to_one_client_is_no_yes_to_another() {
    let fixture = with_clients(Gate::with(&format!(
        "{ASKS}{CLIENTS}limits.max_pending_approvals = 1"
    )));
    let (mut first, id) = fixture.ask(from("a", "/"));
    let _second = fixture.hold(from("b", "/"));
    assert_eq!(fixture.await_pending(2)[1]["client_name"], "b");
    assert_mentions(&fixture.ok(&["pending"]), &["client a", "client b"]);
    fixture.fails(&["approve", &id, "--for", "always"], &["every client"]);
    assert_mentions(
        &fixture.ok(&["approve", &id, "--for", "session"]),
        &["by client a"],
    );
    assert_eq!(first.response().status, 200);
    let _third = fixture.hold(from("b", "/"));
    eventually("b waits", || fixture.await_pending(1)[0]["requests"] == 2);
    assert_eq!(fixture.origin.requests().len(), 1);
    let record = (fixture.gate).await_event("approval", |r| r["outcome"] == "approved");
    assert_eq!(record["client_name"], "a");
}

#[test]
fn one_clients_refusals_neither_stop_anothers_review_nor_are_shown_in_it() {
    let setup = Gate::with("").program("reviewer", REVIEWER);
    setup.write_policy(&reviewed_policy(&setup.home, CLIENTS));
    let fixture = with_clients(setup);
    for _ in 0..3 {
        assert_refused(&fixture.send(from("a", "/bad")), "approval_denied");
    }
    assert_refused(&fixture.send(from("a", "/fine")), "circuit_open");
    assert_eq!(fixture.send(from("b", "/fine")).status, 200);
    assert_eq!(
        fixture.reviews()[3]["review"]["untrusted"]["recent_decisions"],
        json!([])
    );
}
