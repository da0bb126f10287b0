//! `stop`.

use std::fs::File;

use crate::supervisor::fixture::*;

fn stop_answering(fixture: &Fixture, answer: &str) -> Outcome {
    let input = File::open(fixture.gate.home.write("answer", answer)).unwrap();
    Outcome::of(fixture.gate.home.command().arg("stop").stdin(input))
}

#[test]
fn an_idle_gate_stops_without_a_question() {
    let mut fixture = Fixture::start("");
    assert_eq!(fixture.ok(&["stop"]), "Stopped.\n");
    assert!(!fixture.socket().exists());
    assert_eq!(fixture.gate.events("stop").len(), 1);
    assert!(fixture.gate.await_exit().success());
}

#[test]
fn it_names_what_it_would_interrupt_and_asks() {
    let mut fixture = Fixture::asking(
        "network.allowed_domains = ['busy.test:*']
         network.tunnel_domains = ['busy.test:*']
         limits.drain_timeout = '100ms'",
    );
    let _tunnel = fixture
        .gate
        .open(Via::Connect, "busy.test", fixture.origin.port)
        .ok()
        .unwrap();
    let (mut held, id) = fixture.ask(get("/"));
    for answer in ["", "n\n"] {
        let outcome = stop_answering(&fixture, answer);
        assert_eq!(outcome.code, Some(1));
        assert_mentions(
            &outcome.stderr,
            &["CONNECT busy.test", &id, NEW, "[y/N]", "--force"],
        );
        fixture.await_pending(1);
    }
    assert_eq!(stop_answering(&fixture, "y\n").code, Some(0));
    assert_refused(&held.response(), "withdrawn");
    assert!(fixture.gate.await_exit().success());
}

#[test]
fn force_does_not_ask_and_held_requests_do_not_delay_it() {
    let mut fixture = Fixture::asking("limits.drain_timeout = '1h'");
    let (_held, id) = fixture.ask(get("/"));
    assert_mentions(&fixture.ok(&["stop", "--force"]), &[&id, "Stopped"]);
    assert!(fixture.gate.await_exit().success());
    fixture.gate.dns.assert_untouched();
}

#[test]
fn it_ends_the_command_of_a_run() {
    let home = Home::new();
    let mut run = Run::start(&home, &["--no-isolation"], "true");
    assert_eq!(json(&home, &["status"])["mode"], "run");
    ok(&home, &["stop"]);
    assert_eq!(
        poll(|| run.0.try_wait().unwrap()).unwrap().code(),
        Some(143)
    );
}
