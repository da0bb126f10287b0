//! WebSocket, and every other upgrade.

use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{Message, WebSocket};

use crate::proxy::fixture::*;
use crate::support::*;

pub const SWITCHING: &str =
    "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

/// Completes the handshake for `request`, and gives the raw stream.
#[track_caller]
pub fn upgrade(gate: &Gate, via: Via, request: Request) -> Wire {
    let mut wire = gate.open(via, &request.host, request.port).unwrap();
    let response = wire.send(via.serialize(&request.websocket())).response();
    assert_eq!(response.status, 101, "{via:?}: {response:?}");
    assert_eq!(response.headers.all("upgrade"), ["websocket"]);
    wire
}

#[track_caller]
pub fn websocket(gate: &Gate, via: Via, request: Request) -> WebSocket<Wire> {
    WebSocket::from_raw_socket(upgrade(gate, via, request), Role::Client, None)
}

#[test]
fn websocket_messages_pass_both_ways_by_every_ingress() {
    let fixture = Fixture::start(ALLOW);
    for via in Via::http1() {
        // The pool then holds a connection that may be HTTP/2, which cannot be upgraded.
        fixture.passes(via, &get("/"));
        let mut socket = websocket(
            &fixture.gate,
            via,
            get("/chat").port(fixture.origin(via).port),
        );
        for message in [
            Message::text("hi"),
            Message::binary(pattern(200_000)),
            Message::text(""),
        ] {
            socket.send(message.clone()).unwrap();
            assert!(socket.read().unwrap() == message, "{via:?}");
        }
        drop(socket);
        let done = fixture.gate.await_done(&fixture.gate.last_decision());
        assert_eq!(done["status"], 101);
        assert!(done["bytes_up"].as_u64() > Some(200_000), "{done}");
    }
}

#[test]
fn a_frame_in_the_same_packet_as_the_101_is_delivered() {
    let gate = Gate::start(ALLOW);
    for via in Via::http1() {
        let origin = replying(
            http1_for(via),
            [SWITCHING.as_bytes(), b"\x81\x05early"].concat(),
        );
        let mut socket = websocket(&gate, via, get("/").port(origin.port));
        assert_eq!(socket.read().unwrap(), Message::text("early"));
    }
}

#[test]
fn a_websocket_to_an_unlisted_host_is_refused() {
    let fixture = Fixture::start(ALLOW);
    for via in Via::http1() {
        fixture.refuses(
            via,
            &Request::get("unlisted.test", "/").websocket(),
            "not_allowed",
        );
    }
}

#[test]
fn after_a_declined_upgrade_requests_are_still_inspected() {
    let fixture = Fixture::allowing(
        "rules = [{ hosts = ['allowed.test:*'], paths = ['/secret'], action = 'deny' }]",
    );
    let origin = Origin::answering(Speaks::TlsHttp1, |_| async {
        http::Response::new(full("no"))
    });
    let mut wire = fixture.gate.open(Via::Tls, HOST, origin.port).unwrap();
    wire.send(get("/").port(origin.port).websocket().origin_form());
    assert_eq!(wire.response().text(), "no");
    wire.send(get("/secret").port(origin.port).origin_form());
    assert!(matches!(wire.response().status, 403 | 0));
    assert_eq!(origin.requests().len(), 1);
}

#[test]
fn an_h2c_offer_is_dropped_and_the_request_served() {
    let fixture = Fixture::start(ALLOW);
    let request = get("/")
        .header("Connection", "Upgrade, HTTP2-Settings")
        .header("Upgrade", "h2c")
        .header("HTTP2-Settings", "AAMAAABk");
    for via in Via::http1() {
        let seen = fixture.passes(via, &request);
        assert_eq!(
            (
                seen.headers.get("upgrade"),
                seen.headers.get("http2-settings")
            ),
            (None, None)
        );
    }
}

#[test]
fn no_other_upgrade_becomes_a_stream_even_if_the_origin_agrees() {
    let gate = Gate::start(ALLOW);
    let offering = |protocol| {
        get("/")
            .header("Connection", "Upgrade")
            .header("Upgrade", protocol)
    };
    for (request, accepted) in [
        (offering("h2c"), "h2c"),
        (offering("h2c"), "websocket"),
        (offering("SPDY/3.1"), "SPDY/3.1"),
        (offering("websocket, h2c"), "h2c"),
        (get("/").websocket().header("Upgrade", "h2c"), "h2c"),
        (get("/").websocket(), "h2c"),
        (get("/"), "websocket"),
    ] {
        let origin = replying(Speaks::Plain, SWITCHING.replace("websocket", accepted));
        let response = gate.send(Via::Proxy, &request.clone().port(origin.port));
        assert!(
            matches!(response.status, 400 | 403 | 502),
            "{request:?} {accepted}: {response:?}"
        );
    }
}
