//! Requests that are broken, or that two parsers could read differently.

use crate::proxy::fixture::*;
use crate::support::*;

/// Each of `requests`, with `@@` for an allowed destination, gets 400 and a record.
#[track_caller]
fn assert_bad_requests(via: Via, requests: &[&str]) {
    let fixture = Fixture::start(ALLOW);
    let port = fixture.origin(via).port;
    let mut bystander = fixture.gate.open(via, HOST, port).unwrap();
    for request in requests {
        let request = request.replace("@@", &format!("{HOST}:{port}"));
        fixture.denial(&format!("{via:?} {request:?}"), &["bad_request"], || {
            let response = fixture
                .gate
                .open(via, HOST, port)
                .unwrap()
                .send(&request)
                .response_head();
            assert_eq!(response.status, 400, "{via:?} {request:?}: {response:?}");
        });
    }
    bystander.send(via.serialize(&get("/").port(port)));
    assert_eq!(bystander.response().text(), "hello");
}

#[test]
fn a_broken_request_line_gets_400_and_a_record() {
    assert_bad_requests(
        Via::Proxy,
        &[
            "GET\r\n\r\n",
            "GET http://@@/ HTTP/9.9\r\nHost: @@\r\n\r\n",
            "GET http://@@/a b HTTP/1.1\r\nHost: @@\r\n\r\n",
            "GET http://@@/?q=\x7f HTTP/1.1\r\nHost: @@\r\n\r\n",
            "GET http://@@/\x1b[2J HTTP/1.1\r\nHost: @@\r\n\r\n",
            "GET ftp://@@/ HTTP/1.1\r\nHost: @@\r\n\r\n",
            "GET /not-a-proxy-request HTTP/1.1\r\nHost: @@\r\n\r\n",
            "OPTIONS * HTTP/1.1\r\nHost: @@\r\n\r\n",
        ],
    );
}

#[test]
fn a_broken_authority_never_falls_back_to_a_default() {
    let mut requests = Vec::new();
    for authority in [
        "unlisted.test:99999",
        "unlisted.test:abc",
        "unlisted.test:0",
        "[::1]junk:1",
        ":1",
        "user@@@",
    ] {
        requests.push(format!(
            "GET http://{authority}/ HTTP/1.1\r\nHost: {authority}\r\n\r\n"
        ));
        requests.push(format!(
            "CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n"
        ));
    }
    requests.push("CONNECT unlisted.test HTTP/1.1\r\nHost: unlisted.test\r\n\r\n".into());
    requests.push("CONNECT /path HTTP/1.1\r\nHost: @@\r\n\r\n".into());
    assert_bad_requests(
        Via::Proxy,
        &requests.iter().map(String::as_str).collect::<Vec<_>>(),
    );
}

#[test]
fn broken_fields_and_framing_get_400_and_a_record() {
    let fields = [
        "No colon",
        "Name : value",
        "Folded: a\r\n b",
        "Nul: a\0b",
        "Bare: a\rHost: other.test",
        "Content-Length: -1",
        "Content-Length: 1, 2",
        "Content-Length: 1\r\nContent-Length: 2",
        "Content-Length: 99999999999999999999999",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: chunked, chunked",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: identity",
    ];
    for (via, target) in [
        (Via::Proxy, "http://@@/"),
        (Via::Tls, "/"),
        (Via::Socks, "/"),
    ] {
        let requests = fields
            .map(|field| format!("POST {target} HTTP/1.1\r\nHost: @@\r\n{field}\r\n\r\n0\r\n\r\n"));
        assert_bad_requests(via, &requests.each_ref().map(String::as_str));
    }
}

#[test]
fn http_1_1_inside_a_stream_needs_a_host_header() {
    assert_bad_requests(Via::Tls, &["GET / HTTP/1.1\r\n\r\n"]);
}

#[test]
fn a_length_beside_chunking_cannot_smuggle_a_second_request() {
    let fixture = Fixture::allowing(
        "rules = [{ hosts = ['allowed.test:*'], paths = ['/secret'], action = 'deny' }]",
    );
    let hidden = String::from_utf8(get("/secret").port(fixture.plain.port).origin_form()).unwrap();
    let request = Request::post(
        HOST,
        "/",
        format!("{:x}\r\n{hidden}\r\n0\r\n\r\n", hidden.len()),
    )
    .header("Content-Length", "4")
    .header("Transfer-Encoding", "chunked");
    let status = fixture.send(Via::Proxy, &request).status;
    let seen = fixture.plain.requests();
    assert!(
        matches!((status, seen.len()), (400, 0) | (200, 1)),
        "{status} {seen:?}"
    );
    assert!(seen.iter().all(|request| request.body == hidden.as_bytes()));
}

#[test]
fn a_broken_chunk_never_reaches_the_origin_as_a_finished_body() {
    let (ending, endings) = std::sync::mpsc::channel();
    let origin = Origin::scripted(Speaks::Plain, move |mut wire| {
        wire.head();
        ending.send(wire.chunk()).unwrap();
        ending.send(wire.chunk()).unwrap();
    });
    let gate = Gate::start(ALLOW);
    let request = Request::post(HOST, "/", "").header("Transfer-Encoding", "chunked");
    let mut wire = gate.dial();
    wire.send(request.port(origin.port).absolute_form())
        .send_chunk("first");
    assert_eq!(endings.recv_timeout(PATIENCE).unwrap().unwrap(), b"first");
    wire.send("zz\r\n");
    assert_eq!(endings.recv_timeout(PATIENCE).unwrap(), None);
}

#[test]
fn noise_is_recorded_and_the_gate_carries_on() {
    let fixture = Fixture::start(ALLOW);
    let broken_tls = b"\x16\x03\x01\x00\x08notahello".to_vec();
    for noise in [
        vec![0xff; 300],
        crate::proxy::ingress::client_hello(HOST),
        broken_tls.clone(),
    ] {
        fixture.denial("noise", &["bad_request", "unknown_protocol"], || {
            fixture.gate.dial().send(noise).rest();
        });
    }
    fixture.denial("broken TLS", &["bad_request", "unknown_protocol"], || {
        fixture
            .gate
            .open(Via::Connect, HOST, fixture.secure.port)
            .unwrap()
            .send(broken_tls)
            .rest();
    });
    fixture.passes(Via::Tls, &get("/"));
}

#[test]
fn an_http2_request_that_the_library_rejects_is_recorded() {
    let fixture = Fixture::start(ALLOW);
    let client = fixture
        .gate
        .open_http2(Via::Http2, HOST, fixture.secure.port)
        .unwrap();
    fixture.denial("length", &["bad_request"], || {
        let request = get("/")
            .port(fixture.secure.port)
            .header("content-length", "many");
        assert!(matches!(client.send(&request).status, 0 | 400));
    });
}

/// HTTP/1.1 trusts the length, so a false one would make a body the start of the next request.
#[test]
fn a_false_length_in_http2_never_frames_a_request_to_an_http1_origin() {
    let gate = Gate::start(ALLOW);
    let smuggled = "GET /smuggled HTTP/1.1\r\nHost: other.test\r\n\r\n";
    for (length, body) in [
        ("0", smuggled),
        ("1", smuggled),
        ("", smuggled),
        ("", ""),
        ("9", ""),
    ] {
        let (report, reports) = std::sync::mpsc::channel();
        let origin = Origin::scripted(Speaks::TlsHttp1, move |mut wire| {
            let head = wire.head();
            wire.send("HTTP/1.1 204 No Content\r\n\r\n").half_close();
            let _ = report.send((head, wire.rest()));
        });
        let request = Request::post(HOST, "/", body).header("content-length", length);
        let status = gate.send(Via::Http2, &request.port(origin.port)).status;
        if status == 204 {
            let (head, rest) = reports.recv_timeout(PATIENCE).unwrap();
            let declared = head.unwrap().1.get("content-length").map(str::parse);
            assert!(matches!(declared, None | Some(Ok(..=1_u8))), "{length:?}");
            assert!(rest.len() <= 1, "{length:?}: {}", rest.escape_ascii());
        }
    }
}
