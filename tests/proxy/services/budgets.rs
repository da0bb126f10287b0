//! `[[budgets]]`.

use tokio_tungstenite::tungstenite::Message;

use crate::proxy::fixture::*;
use crate::proxy::upgrades::websocket;
use crate::support::*;

const ONE_KIB: &str = "budgets = [{ hosts = ['*'], bytes_up = '1KiB' }]\n";

#[test]
fn each_pattern_has_its_own_count_and_a_reload_keeps_it() {
    let policy = |most| {
        format!(
            "network.allowed_domains = ['*.test:*']
             budgets = [{{ hosts = ['allowed.test', 'other.test'], requests = {most} }}]"
        )
    };
    let fixture = Fixture::start(&policy(2));
    fixture.passes(Via::Tls, &get("/"));
    fixture.passes(Via::Http2, &get("/"));
    for via in Via::all() {
        fixture.refuses(via, &get("/"), "budget_exceeded");
    }
    fixture.passes(Via::Tls, &Request::get("other.test", "/"));

    fixture.gate.write_policy(&policy(3));
    assert_eq!(fixture.gate.home.run(&["reload"]).code, Some(0));
    fixture.passes(Via::Tls, &get("/"));
    fixture.refuses(Via::Tls, &get("/"), "budget_exceeded");
}

#[test]
fn targets_headers_and_bodies_count_and_a_refused_request_does_not() {
    let (fixture, large) = (Fixture::allowing(ONE_KIB), "x".repeat(1024));
    for request in [
        get(&format!("/?{large}")),
        get("/").header("x-data", &large),
        Request::post(HOST, "/", &large),
    ] {
        fixture.refuses(Via::Tls, &request, "budget_exceeded");
    }
    let half = Request::post(HOST, "/", &large[..512]);
    fixture.passes(Via::Tls, &half);
    fixture.refuses(Via::Tls, &half, "budget_exceeded");
}

#[test]
fn a_body_of_unknown_length_is_cut_at_the_budget() {
    let fixture = Fixture::allowing(ONE_KIB);
    let head = Request::new("POST", HOST, "/")
        .port(fixture.plain.port)
        .header("transfer-encoding", "chunked");
    let mut wire = fixture.gate.dial();
    wire.send(head.absolute_form()).send_chunk([b'x'; 500]);
    let received = || {
        fixture
            .plain
            .requests()
            .first()
            .map_or(0, |seen| seen.body.len())
    };
    eventually("the first chunk arrives", || received() == 500);
    wire.send_chunk([b'x'; 600]);
    fixture
        .gate
        .await_event("decision", |record| record["reason"] == "budget_exceeded");
    fixture.gate.await_event("done", |_| true);
    assert!(received() <= 1024);
}

#[test]
fn a_websocket_is_cut_at_the_budget() {
    let fixture = Fixture::allowing(ONE_KIB);
    let mut socket = websocket(&fixture.gate, Via::Tls, get("/").port(fixture.secure.port));
    socket.send(Message::text("hi")).unwrap();
    assert_eq!(socket.read().unwrap(), Message::text("hi"));
    socket.send(Message::text("x".repeat(1024))).unwrap();
    assert!(socket.read().is_err());
    fixture
        .gate
        .await_event("decision", |record| record["reason"] == "budget_exceeded");
}

#[test]
fn a_tunnel_counts_as_a_request_and_is_cut_at_the_budget() {
    let (sender, received) = std::sync::mpsc::channel();
    let origin = Origin::scripted(Speaks::Plain, move |mut wire| {
        let first = wire.bytes(5);
        wire.send(&first);
        sender.send(wire.rest().len()).unwrap();
    });
    let gate = Gate::start(&format!(
        "{ALLOW}network.tunnel_domains = ['allowed.test:*']
         budgets = [{{ hosts = ['*'], requests = 1, bytes_up = 1024 }}]"
    ));
    let place = format!("{HOST}:{}", origin.port);
    let mut wire = gate.connect(&place).unwrap();
    assert_eq!(wire.send("hello").bytes(5), b"hello");
    wire.send([b'x'; 2000]);
    assert!(received.recv_timeout(PATIENCE).unwrap() < 1024);
    assert_eq!(
        gate.connect(&place).err().unwrap().reason(),
        Some("budget_exceeded")
    );
    assert_eq!(origin.connections(), 1);
}
