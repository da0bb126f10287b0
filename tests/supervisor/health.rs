//! The read-only port.

use std::net::SocketAddr;

use rustix::process::Signal;

use crate::supervisor::fixture::*;

fn start(more: &str) -> (Fixture, SocketAddr) {
    let fixture = Fixture::start(&format!("serve.health_listen = '127.0.0.1:0'\n{more}"));
    let stderr = fixture.gate.stderr();
    let (_, rest) = stderr.split_once("health port on ").unwrap();
    (fixture, rest.lines().next().unwrap().parse().unwrap())
}

fn probe(port: SocketAddr, method: &str, path: &str) -> Response {
    let mut wire = Wire::dial(port);
    wire.send(Request::new(method, "gate", path).origin_form())
        .response()
}

#[test]
fn it_answers_probes_and_metrics_and_nothing_else() {
    let (fixture, port) = start("network.allowed_domains = ['ok.test:*']");
    fixture.send(Request::get("ok.test", "/"));
    fixture.send(get("/"));
    for (method, path, status) in [
        ("GET", "/healthz", 200),
        ("GET", "/readyz", 200),
        ("GET", "/v1/status", 404),
        ("POST", "/v1/stop", 405),
    ] {
        assert_eq!(probe(port, method, path).status, status, "{path}");
    }
    let metrics = probe(port, "GET", "/metrics").text();
    let counts = [
        "egressgate_allowed_total 1\n",
        "_refusals_total{reason=\"not_allowed\",expected=\"false\"} 1\n",
    ];
    assert_mentions(&metrics, &counts);
    assert!(!metrics.contains(".test"), "{metrics}");
}

#[test]
fn the_gate_does_not_carry_a_request_to_it() {
    let (fixture, port) = start("network.allowed_domains = ['127.0.0.1:*']");
    let request = Request::get("127.0.0.1", "/metrics").port(port.port());
    assert_refused(&fixture.gate.send(Via::Proxy, &request), "private_address");
}

#[test]
fn a_draining_gate_is_alive_but_not_ready() {
    let (fixture, port) = start(
        "network.allowed_domains = ['new.test:*']
         network.tunnel_domains = ['new.test:*']
         limits.drain_timeout = '1m'",
    );
    let _tunnel = fixture
        .gate
        .open(Via::Connect, NEW, fixture.origin.port)
        .ok()
        .unwrap();
    fixture.gate.signal(Signal::TERM);
    eventually("it is not ready", || {
        probe(port, "GET", "/readyz").status == 503
    });
    assert_eq!(probe(port, "GET", "/healthz").status, 200);
}

#[test]
fn idle_connections_do_not_keep_a_probe_out() {
    let (_lab, port) = start("");
    let _idle = Vec::from_iter((0..100).map(|_| Wire::dial(port)));
    assert_eq!(probe(port, "GET", "/healthz").status, 200);
}
