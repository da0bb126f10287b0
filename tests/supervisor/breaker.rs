//! The circuit breaker, and the one retry that the supervisor can give.

use crate::supervisor::fixture::*;

fn trip(fixture: &Fixture) {
    for path in ["/bad1", "/bad2", "/bad3"] {
        assert_refused(&fixture.send(get(path)), "approval_denied");
    }
}

#[test]
fn three_refusals_in_a_row_stop_review_until_a_reset() {
    let fixture = Fixture::reviewed("network.allowed_domains = ['ok.test:*']");
    assert_eq!(fixture.send(Request::get("earlier.test", "/")).status, 200);
    trip(&fixture);
    assert_refused(&fixture.send(get("/fine")), "circuit_open");
    assert_eq!(fixture.reviews().len(), 4);
    for host in ["ok.test", "earlier.test"] {
        assert_eq!(fixture.send(Request::get(host, "/")).status, 200);
    }
    assert_mentions(&fixture.ok(&["status"]), &["egressgate reset"]);
    fixture.ok(&["reload"]);
    assert_refused(&fixture.send(get("/fine")), "circuit_open");

    fixture.ok(&["reset"]);
    assert_refused(&fixture.send(get("/bad")), "approval_denied");
    assert_eq!(fixture.send(get("/fine")).status, 200);
    fixture
        .gate
        .await_event("approval", |r| r["outcome"] == "circuit_open");
    fixture
        .gate
        .await_event("approval", |r| r["outcome"] == "reset");
}

#[test]
fn ten_scattered_refusals_stop_it_too() {
    let fixture = Fixture::reviewed("");
    for n in 0..10 {
        assert_eq!(
            fixture
                .send(Request::get(&format!("h{n}.test"), "/"))
                .status,
            200
        );
        assert_refused(&fixture.send(get("/bad")), "approval_denied");
    }
    assert_refused(&fixture.send(get("/fine")), "circuit_open");
}

#[test]
fn a_burst_does_not_outrun_the_breaker() {
    let fixture = Fixture::reviewed("");
    let wires =
        Vec::from_iter((0..40).map(|n| fixture.hold(Request::get(&format!("h{n}.test"), "/bad"))));
    for mut wire in wires {
        assert_eq!(wire.response().status, 403);
    }
    // Three open the circuit, while three more may be under way.
    assert!(fixture.reviews().len() <= 6, "{}", fixture.reviews().len());
}

#[test]
fn approving_a_refusal_gives_that_request_one_reviewed_retry() {
    let fixture = Fixture::reviewed("");
    assert_refused(&fixture.send(get("/bad")), "approval_denied");
    let id = id_of(&fixture.gate.last_decision());
    assert_mentions(&fixture.ok(&["pending"]), &[&id, "it looks bad"]);
    fixture.fails(&["approve", &id, "--for", "session"], &["`once`"]);
    fixture.ok(&["approve", &id]);
    fixture.origin.assert_untouched();

    assert_refused(&fixture.send(get("/bad-other")), "approval_denied");
    assert_eq!(fixture.send(get("/bad")).status, 200);
    assert_eq!(fixture.reviews()[2]["review"]["user_approval"]["id"], id);
    let earlier = &fixture.reviews()[2]["review"]["untrusted"]["recent_decisions"][0];
    assert_mentions(earlier["detail"].as_str().unwrap(), &[&id, "it looks bad"]);
    assert_refused(&fixture.send(get("/bad")), "approval_denied");
    fixture.fails(&["approve", &id], &["nothing is waiting"]);
}

#[test]
fn a_retry_is_reviewed_while_the_circuit_stays_open() {
    let fixture = Fixture::reviewed("");
    trip(&fixture);
    fixture.ok(&["approve", &id_of(&fixture.status()["refusals"][2])]);
    assert_eq!(fixture.send(get("/bad3")).status, 200);
    assert_refused(&fixture.send(get("/bad3")), "circuit_open");
}

#[test]
fn resuming_does_not_close_the_circuit() {
    let mut fixture = Fixture::reviewed("");
    trip(&fixture);
    let session = fixture.status()["session"].as_str().unwrap().to_owned();
    fixture.ok(&["stop"]);
    fixture.resume(&session);
    assert_refused(&fixture.send(get("/fine")), "circuit_open");
}
