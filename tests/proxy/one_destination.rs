//! Target, SNI, `Host` and `:authority` agree, or nothing is sent.

use crate::proxy::fixture::*;
use crate::support::*;

/// Both names are allowed, so only their disagreement can be the reason.
const BOTH: &str = "network.allowed_domains = ['allowed.test:*', 'other.test:*']";

#[test]
fn two_host_headers_are_refused_even_if_identical() {
    let fixture = Fixture::start(BOTH);
    for via in Via::all() {
        let port = fixture.origin(via).port;
        let (own, other) = (format!("{HOST}:{port}"), format!("other.test:{port}"));
        for (first, second) in [(&own, &own), (&own, &other), (&other, &own)] {
            let request = get("/").header("Host", first).header("hOST", second);
            fixture.refuses(via, &request, "duplicate_host");
        }
    }
}

#[test]
fn the_host_header_of_a_connect_is_checked_too() {
    let fixture = Fixture::start(BOTH);
    let own = format!("{HOST}:{}", fixture.secure.port);
    for (fields, reason) in [
        (format!("Host: {own}\r\nHost: {own}"), "duplicate_host"),
        (
            format!("Host: other.test:{}", fixture.secure.port),
            "host_mismatch",
        ),
        (format!("Host: {HOST}:1"), "host_mismatch"),
    ] {
        fixture.refusal(&fields, &[reason], || {
            fixture
                .gate
                .dial()
                .send(format!("CONNECT {own} HTTP/1.1\r\n{fields}\r\n\r\n"))
                .response_head()
        });
    }
}

#[test]
fn a_connect_may_leave_the_port_out_of_its_host_header() {
    let gate = Gate::start(ALLOW);
    let mut wire = gate.dial();
    wire.send("CONNECT allowed.test:443 HTTP/1.1\r\nHost: allowed.test\r\n\r\n");
    assert_eq!(wire.response_head().status, 200);
}

#[test]
fn a_host_header_that_differs_from_the_destination_is_refused() {
    let fixture = Fixture::start(BOTH);
    for via in Via::all() {
        let port = fixture.origin(via).port;
        for host in [
            format!("other.test:{port}"),
            format!("{HOST}:1"),
            format!("127.0.0.1:{port}"),
        ] {
            fixture.refuses(via, &get("/").header("Host", &host), "host_mismatch");
        }
        for host in [
            String::new(),
            format!("{HOST}:{port}, other.test"),
            format!("other.test@{HOST}:{port}"),
            format!("{HOST}:{port}/x"),
            format!("{HOST}:{}", u32::from(port) + 65_536),
        ] {
            let reasons = ["host_mismatch", "bad_request"];
            fixture.refuses_for_any(via, &get("/").header("Host", &host), &reasons);
        }
    }
}

#[test]
fn a_host_header_in_another_spelling_agrees() {
    let fixture = Fixture::start(BOTH);
    for via in Via::all() {
        let host = format!("ALLOWED.test.:{}", fixture.origin(via).port);
        fixture.passes(via, &get("/").header("Host", &host));
    }
}

#[test]
fn an_authority_that_differs_from_the_destination_is_refused() {
    let fixture = Fixture::start(BOTH);
    let port = fixture.secure.port;
    let other = Request::get("other.test", "/").port(port);
    let client = fixture.gate.open_http2(Via::Http2, HOST, port).unwrap();
    for request in [
        other.clone(),
        other.header("host", &format!("{HOST}:{port}")),
        get("/").port(1),
    ] {
        fixture.refusal(":authority", &["host_mismatch"], || client.send(&request));
    }
    assert_eq!(client.send(&get("/").port(port)).text(), "hello");
}

#[test]
fn an_absolute_target_inside_a_stream_must_name_its_host() {
    let fixture = Fixture::start(BOTH);
    for (via, scheme) in [
        (Via::Connect, "http"),
        (Via::Socks, "http"),
        (Via::Tls, "https"),
    ] {
        let port = fixture.origin(via).port;
        fixture.refuses(
            via,
            &get(&format!("{scheme}://other.test:{port}/")),
            "host_mismatch",
        );
    }
}

#[test]
fn a_later_request_on_a_connection_cannot_change_its_host() {
    let fixture = Fixture::start(BOTH);
    let port = fixture.secure.port;
    let mut wire = fixture.gate.open(Via::Tls, HOST, port).unwrap();
    assert_eq!(
        wire.send(get("/").port(port).origin_form())
            .response()
            .status,
        200
    );
    fixture.refusal("second request", &["host_mismatch"], || {
        wire.send(Request::get("other.test", "/").port(port).origin_form())
            .response()
    });
}

#[test]
fn an_sni_that_differs_from_the_destination_is_refused() {
    let fixture = Fixture::start(BOTH);
    let request = get("/").port(fixture.secure.port);
    for via in [Via::Connect, Via::Socks] {
        fixture.denial("SNI", &["sni_mismatch"], || {
            let wire = fixture.gate.open(via, HOST, request.port).unwrap();
            if let Ok(mut wire) = wire.tls("other.test", client_config(&fixture.gate.ca_pem(), &[]))
            {
                assert_eq!(wire.send(request.origin_form()).response().status, 403);
            }
        });
    }
}

#[test]
fn the_connection_header_cannot_remove_the_host() {
    let fixture = Fixture::start(BOTH);
    let response = fixture.send(Via::Proxy, &get("/").header("Connection", "host"));
    match response.status {
        200 => {
            let authority = format!("{HOST}:{}", fixture.plain.port);
            assert_eq!(
                fixture.plain.last_request().headers.all("host"),
                [&authority]
            );
        }
        _ => {
            assert_eq!(response.reason(), Some("bad_request"));
            fixture.plain.assert_untouched();
        }
    }
}
