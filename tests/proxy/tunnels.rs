//! `tunnel_domains`: streams that are relayed unopened.

use std::io::Write;

use crate::proxy::fixture::*;
use crate::proxy::ingress::client_hello;
use crate::support::*;

const TUNNEL: &str = "network.tunnel_domains = ['allowed.test:*']\n";
const STREAMS: [Via; 2] = [Via::Connect, Via::Socks];

/// The same handshake message, spread over TLS records of `size` bytes.
fn in_records(hello: &[u8], size: usize) -> Vec<u8> {
    let record = |piece: &[u8]| [&hello[..3], &(piece.len() as u16).to_be_bytes(), piece].concat();
    hello[5..].chunks(size).flat_map(record).collect()
}

/// An origin that keeps every byte that reaches it, and hands them over at the end.
fn recording() -> (Origin, std::sync::mpsc::Receiver<Vec<u8>>) {
    let (report, reports) = std::sync::mpsc::channel();
    let origin = Origin::scripted(Speaks::Plain, move |mut wire| {
        let _ = report.send(wire.rest());
    });
    (origin, reports)
}

#[test]
fn a_tunnel_shows_the_origins_own_certificate() {
    let fixture = Fixture::allowing(TUNNEL);
    for via in STREAMS {
        let wire = fixture.gate.open(via, HOST, fixture.secure.port).unwrap();
        let mut wire = wire
            .tls(HOST, client_config(&origin_ca_pem(), &[]))
            .unwrap();
        assert_eq!(
            wire.send(get("/").port(fixture.secure.port).origin_form())
                .response()
                .text(),
            "hello"
        );
        drop(wire);
        let decision = fixture.gate.last_decision();
        assert_eq!(
            (&decision["protocol"], &decision["decision"]),
            (&"tunnel".into(), &"allow".into())
        );
        assert!(fixture.gate.await_done(&decision)["bytes_down"].as_u64() > Some(0));
    }
}

#[test]
fn the_server_may_speak_first_and_each_side_may_half_close() {
    let gate = Gate::start(&format!("{ALLOW}{TUNNEL}"));
    let origin = Origin::scripted(Speaks::Plain, |mut wire| {
        let everything = wire.send("SSH-2.0-server\r\n").rest();
        wire.send(everything);
    });
    let data = [b"SSH-2.0-client\r\n", &pattern(3 << 20)[..]].concat();
    for via in STREAMS {
        let mut wire = gate.open(via, HOST, origin.port).unwrap();
        assert_eq!(wire.line().unwrap(), "SSH-2.0-server");
        wire.send(&data).half_close();
        assert!(wire.rest() == data, "{via:?}");
        let done = gate.await_done(&gate.last_decision());
        assert_eq!(
            (&done["bytes_up"], &done["bytes_down"]),
            (&data.len().into(), &(data.len() + 16).into())
        );
    }
}

#[test]
fn a_client_hello_for_another_name_never_reaches_the_origin() {
    let gate = Gate::start(&format!("{ALLOW}{TUNNEL}"));
    let other = client_hello("other.test");
    let no_name = client_hello("127.0.0.1");
    for (via, hello, piece) in [
        (Via::Connect, other.clone(), usize::MAX),
        (Via::Socks, other.clone(), usize::MAX),
        (Via::Connect, other.clone(), 1),
        (Via::Connect, in_records(&other, 40), usize::MAX),
        (Via::Connect, no_name, usize::MAX),
    ] {
        let (origin, received) = recording();
        let mut wire = gate.open(via, HOST, origin.port).unwrap();
        let _ = hello
            .chunks(piece)
            .try_for_each(|piece| wire.write_all(piece));
        wire.rest();
        gate.await_event("decision", |record| {
            record["port"] == origin.port && record["reason"] == "sni_mismatch"
        });
        // Off port 443 the server may speak first, so the gate may have dialled already.
        if origin.connections() > 0 {
            assert_eq!(received.recv_timeout(PATIENCE).unwrap(), b"");
        }
    }
    assert_eq!(gate.dns.lookups("other.test"), 0);
}

#[test]
fn a_client_hello_in_many_records_is_relayed_unchanged() {
    let gate = Gate::start(&format!("{ALLOW}{TUNNEL}"));
    let (origin, received) = recording();
    let hello = in_records(&client_hello("ALLOWED.test"), 40);
    let mut wire = gate.open(Via::Connect, HOST, origin.port).unwrap();
    for piece in hello.chunks(100) {
        wire.send(piece);
    }
    wire.half_close();
    assert!(received.recv_timeout(PATIENCE).unwrap() == hello);
}

#[test]
fn on_port_443_nothing_is_sent_before_a_matching_client_hello() {
    if !crate::support::namespace::enter() {
        return;
    }
    let origin = std::net::TcpListener::bind("127.0.0.1:443").unwrap();
    let fixture = Fixture::allowing(&format!("{TUNNEL}\nlimits.head_timeout = '5s'"));
    let attempt = |via, first_bytes: &[u8]| {
        fixture
            .gate
            .open(via, HOST, 443)
            .unwrap()
            .send(first_bytes)
            .rest();
        let mut arrived = Vec::new();
        let _ = std::io::Read::read_to_end(&mut origin.accept().unwrap().0, &mut arrived);
        assert_eq!(arrived, b"");
    };
    for (first_bytes, reason) in [
        (
            b"GET / HTTP/1.1\r\nHost: other.test\r\n\r\n".to_vec(),
            "unknown_protocol",
        ),
        (b"SSH-2.0-client\r\n".to_vec(), "unknown_protocol"),
        (client_hello("other.test"), "sni_mismatch"),
    ] {
        for via in STREAMS {
            attempt(via, &first_bytes);
            assert_eq!(
                fixture.gate.events("decision").pop().unwrap()["reason"],
                reason
            );
        }
    }
    attempt(Via::Connect, &client_hello(HOST)[..50]);
}

#[test]
fn a_tunnel_entry_grants_no_access() {
    let fixture = Fixture::allowing("network.tunnel_domains = ['**.test:*']");
    for via in STREAMS {
        fixture.refuses(via, &Request::get("unlisted.test", "/"), "not_allowed");
    }
}

#[test]
fn a_wildcard_tunnel_skips_hosts_with_rules_hooks_or_credentials() {
    let setup = Gate::with(
        "network.allowed_domains = ['*.x.test:*']
         network.tunnel_domains = ['*.x.test:*']
         rules = [{ hosts = ['ruled.x.test:*'], paths = ['/secret'], action = 'deny' }]
         hooks.reads = { methods = ['GET'], hosts = ['hooked.x.test:*'] }
         credentials.key = { env = 'KEY', hosts = ['keyed.x.test:*'], hooks = ['reads'] }",
    );
    let fixture = Fixture::with(setup.env("KEY", "a-long-enough-secret-value"));
    for host in ["ruled.x.test", "hooked.x.test", "keyed.x.test"] {
        fixture.passes(Via::Tls, &Request::get(host, "/"));
    }
    let wire = fixture
        .gate
        .open(Via::Connect, "free.x.test", fixture.secure.port)
        .unwrap();
    assert!(
        wire.tls("free.x.test", client_config(&origin_ca_pem(), &[]))
            .is_ok()
    );
}

#[test]
fn in_limited_mode_only_an_exact_entry_makes_a_tunnel() {
    let fixture = Fixture::start(
        "network.mode = 'limited'
         network.allowed_domains = ['*.x.test:*']
         network.tunnel_domains = ['*.x.test:*', 'exact.x.test:*']",
    );
    fixture.refuses(
        Via::Tls,
        &Request::post("wild.x.test", "/", "x"),
        "method_not_allowed",
    );
    let wire = fixture
        .gate
        .open(Via::Connect, "exact.x.test", fixture.secure.port)
        .unwrap();
    assert!(
        wire.tls("exact.x.test", client_config(&origin_ca_pem(), &[]))
            .is_ok()
    );
}

#[test]
fn a_tunnel_is_vetted_like_any_other_connection() {
    let fixture = Fixture::allowing(&format!("{TUNNEL}network.allowed_networks = []"));
    let refusal = fixture
        .gate
        .open(Via::Connect, HOST, fixture.plain.port)
        .err()
        .unwrap();
    assert_eq!(refusal.reason(), Some("private_address"));
    assert_eq!(
        fixture
            .gate
            .open(Via::Socks, HOST, fixture.plain.port)
            .err()
            .unwrap()
            .status,
        2
    );
    fixture.plain.assert_untouched();
}
