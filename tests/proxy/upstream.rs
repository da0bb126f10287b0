//! Resolving, dialling, verifying and pooling.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::proxy::fixture::*;
use crate::proxy::rules::DIRECT;
use crate::support::*;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// Holds a port without listening on it, so that connections are refused.
fn closed_port(address: &str) -> std::io::Result<(Socket, SocketAddr)> {
    let address: SocketAddr = address.parse().unwrap();
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.bind(&address.into())?;
    let bound = socket.local_addr()?.as_socket().unwrap();
    Ok((socket, bound))
}

/// Fills a listener's queue, so that further connections hang. It lasts as long as the result.
fn make_dead(socket: &Socket, address: SocketAddr) -> Vec<TcpStream> {
    socket.listen(0).unwrap();
    let dial = |_| TcpStream::connect_timeout(&address, Duration::from_millis(100)).ok();
    (0..200).map_while(dial).collect()
}

#[track_caller]
fn assert_failure(gate: &Gate, response: &Response, status: u16, cause: &str) {
    assert_eq!(
        (response.status, response.reason()),
        (status, None),
        "{response:?}"
    );
    assert_mentions(&response.text(), &[cause]);
    let decision = gate.last_decision();
    assert_eq!(decision["decision"], "allow", "a failure is not a refusal");
    assert!(gate.await_done(&decision)["error"].is_string());
}

#[test]
fn answers_are_cached_and_connections_reused() {
    let fixture = Fixture::start(ALLOW);
    for via in Via::all() {
        for _ in 0..3 {
            fixture.passes(via, &get("/"));
            fixture.gate.await_done(&fixture.gate.last_decision());
        }
    }
    assert_eq!(fixture.gate.dns.lookups(HOST), 1);
    // Each of the gate's threads may keep its own, so the count is not exact.
    assert!(fixture.plain.connections() < 9 && fixture.secure.connections() < 12);
}

#[test]
fn a_connection_is_never_shared_between_names() {
    let fixture = Fixture::start("network.allowed_domains = ['*.x.test:*']");
    fixture.passes(Via::Http2, &Request::get("one.x.test", "/"));
    fixture.passes(Via::Http2, &Request::get("two.x.test", "/"));
    assert_eq!(fixture.secure.connections(), 2);
}

#[test]
fn an_origin_with_a_bad_certificate_gets_no_request() {
    let gate = Gate::start(ALLOW);
    for speaks in [
        Speaks::TlsFromUnknownCa,
        Speaks::TlsForAnotherName,
        Speaks::TlsExpired,
    ] {
        let origin = Origin::start(speaks);
        for (via, request) in [
            (Via::Tls, get("/")),
            (Via::Http2, get("/")),
            (Via::Tls, get("/").websocket()),
        ] {
            assert_failure(
                &gate,
                &gate.send(via, &request.port(origin.port)),
                502,
                "certificate",
            );
        }
        assert!(origin.requests().is_empty());
    }
}

#[test]
fn a_private_ca_is_trusted_only_when_listed() {
    let fixture = Fixture::allowing("tls.extra_roots = []");
    assert_failure(
        &fixture.gate,
        &fixture.send(Via::Tls, &get("/")),
        502,
        "certificate",
    );
    assert!(fixture.secure.requests().is_empty());
}

#[test]
fn a_failed_lookup_is_a_502_that_names_the_host() {
    let fixture = Fixture::start("network.allowed_domains = ['*.x.test:*']");
    for (host, answer) in [
        ("missing.x.test", Answer::NoSuchName),
        ("broken.x.test", Answer::ServerFailure),
        ("empty.x.test", Answer::of(&[])),
    ] {
        fixture.gate.dns.answer(host, answer);
        assert_failure(
            &fixture.gate,
            &fixture.send(Via::Proxy, &Request::get(host, "/")),
            502,
            host,
        );
    }
    fixture.plain.assert_untouched();
}

#[test]
fn a_refused_connection_or_a_broken_answer_is_a_502() {
    let gate = Gate::start(ALLOW);
    let (_held, closed) = closed_port("127.0.0.1:0").unwrap();
    for via in DIRECT {
        assert_failure(
            &gate,
            &gate.send(via, &get("/").port(closed.port())),
            502,
            "refused",
        );
    }
    for reply in [
        "",
        "not HTTP\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    ] {
        let origin = replying(Speaks::Plain, reply);
        assert_failure(
            &gate,
            &gate.send(Via::Proxy, &get("/").port(origin.port)),
            502,
            HOST,
        );
    }
}

#[test]
fn a_silent_resolver_address_or_handshake_is_a_504() {
    let gate =
        Gate::start("network.allowed_domains = ['*.test:*']\nlimits.connect_timeout = '200ms'");
    gate.dns.answer("silent.test", Answer::Silence);
    let (socket, dead) = closed_port("127.0.0.1:0").unwrap();
    let _queue = make_dead(&socket, dead);
    let mute = Origin::scripted(Speaks::Plain, |mut wire| drop(wire.rest()));
    for (host, port) in [
        ("silent.test", mute.port),
        (HOST, dead.port()),
        (HOST, mute.port),
    ] {
        assert_failure(
            &gate,
            &gate.send(Via::Tls, &Request::get(host, "/").port(port)),
            504,
            "time",
        );
    }
}

#[test]
fn a_dead_ipv6_address_gives_way_to_ipv4() {
    // Far beyond the harness's patience: only a race between the two can answer in time.
    let gate = Gate::start(&format!(
        "{ALLOW}network.allowed_networks = ['127.0.0.0/8', '::1/128']\nlimits.connect_timeout = '10m'"
    ));
    let (origin, (socket, dead)) = poll(|| {
        let origin = Origin::start(Speaks::Plain);
        let twin = closed_port(&format!("[::1]:{}", origin.port)).ok()?;
        Some((origin, twin))
    })
    .unwrap();
    let _queue = make_dead(&socket, dead);
    gate.dns.answer(HOST, Answer::of(&["::1", "127.0.0.1"]));
    assert_eq!(
        gate.send(Via::Proxy, &get("/").port(origin.port)).text(),
        "hello"
    );
}

#[test]
fn a_lost_aaaa_answer_does_not_stall_the_request() {
    // A resolver that waited for both answers would use up this time.
    let fixture = Fixture::allowing("limits.connect_timeout = '4s'");
    fixture.gate.dns.answer(HOST, Answer::LosesAaaa);
    fixture.passes(Via::Proxy, &get("/"));
}

#[test]
fn when_a_pooled_connection_dies_a_get_is_retried_and_a_post_is_not() {
    let gate = Gate::start(ALLOW);
    for (method, body) in [("GET", ""), ("POST", ""), ("POST", "data")] {
        let arrivals = Arc::new(AtomicUsize::new(0));
        let counter = arrivals.clone();
        // It closes just as a second request arrives, which no pool can foresee.
        let origin = Origin::scripted(Speaks::Plain, move |mut wire| {
            for answers in [true, false] {
                let Some((line, _)) = wire.head() else { return };
                counter.fetch_add(line.contains("/second").into(), SeqCst);
                if answers {
                    wire.send(OK);
                }
            }
        });
        let mut wire = gate.dial();
        assert_eq!(
            wire.send(get("/first").port(origin.port).absolute_form())
                .response()
                .status,
            200
        );
        gate.await_done(&gate.last_decision());
        let second = Request::new(method, HOST, "/second")
            .body(body)
            .port(origin.port);
        let status = wire.send(second.absolute_form()).response().status;
        match method {
            "GET" => assert_eq!(status, 200),
            _ => assert_eq!(arrivals.load(SeqCst), 1, "answered {status}"),
        }
    }
}

#[test]
fn a_connection_that_was_closed_while_idle_is_not_used() {
    let (report, reports) = std::sync::mpsc::channel();
    let origin = Origin::scripted(Speaks::Plain, move |mut wire| {
        wire.head();
        wire.send(OK).half_close();
        wire.rest();
        report.send(()).unwrap();
    });
    let gate = Gate::start(ALLOW);
    let mut wire = gate.dial();
    for _ in 0..3 {
        wire.send(
            Request::post(HOST, "/", "")
                .port(origin.port)
                .absolute_form(),
        );
        assert_eq!(wire.response().text(), "ok");
        reports.recv_timeout(PATIENCE).unwrap();
    }
}

#[test]
fn hundreds_of_requests_at_once_are_all_served() {
    let fixture = Fixture::start(ALLOW);
    let request = get("/").port(fixture.plain.port).absolute_form();
    let mut wires: Vec<_> = (0..150).map(|_| fixture.gate.dial()).collect();
    for wire in &mut wires {
        wire.send(&request);
    }
    let client = fixture
        .gate
        .open_http2(Via::Http2, HOST, fixture.secure.port)
        .unwrap();
    let streams: Vec<_> = (0..250)
        .map(|_| client.start(&get("/").port(fixture.secure.port), true))
        .collect();
    for mut stream in streams {
        assert_eq!(stream.response_head().status, 200);
    }
    for mut wire in wires {
        assert_eq!(wire.response().text(), "hello");
    }
}
