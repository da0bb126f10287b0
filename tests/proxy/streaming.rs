//! Bodies flow as they come, and end as they ended.

use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;

use crate::proxy::fixture::*;
use crate::proxy::rules::DIRECT;
use crate::support::*;

pub const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

pub fn echoing(speaks: Speaks) -> Origin {
    Origin::answering(speaks, |request| async {
        http::Response::new(request.into_body())
    })
}

/// Reads chunks until they add up to `expected`.
#[track_caller]
pub fn expect_chunks(wire: &mut Wire, expected: &str) {
    let mut got = Vec::new();
    while got.len() < expected.len() {
        got.extend(
            wire.chunk()
                .filter(|chunk| !chunk.is_empty())
                .expect("the body ended"),
        );
    }
    assert_eq!(String::from_utf8_lossy(&got), expected);
}

/// An exchange that lasts until the test ends it.
pub fn open_transfer(gate: &Gate, via: Via, origin: &Origin) -> Wire {
    let request = Request::post(HOST, "/", "")
        .port(origin.port)
        .header("Transfer-Encoding", "chunked");
    let mut wire = gate.open(via, HOST, origin.port).unwrap();
    assert_eq!(
        wire.send(via.serialize(&request)).response_head().status,
        200
    );
    wire
}

#[test]
fn large_bodies_arrive_whole() {
    let fixture = Fixture::start(ALLOW);
    // More than the largest body that the gate ever holds.
    let data = pattern(9 << 20);
    let reply = [
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", data.len()).as_bytes(),
        &data,
    ]
    .concat();
    for via in DIRECT {
        assert!(
            fixture.passes(via, &Request::post(HOST, "/", &data)).body == data,
            "{via:?}"
        );
        let origin = replying(http1_for(via), &reply);
        let response = fixture.send(via, &get("/").port(origin.port));
        assert!(response.body == data && !response.cut_short, "{via:?}");
    }
}

#[test]
fn both_directions_stream_at_once() {
    let gate = Gate::start(ALLOW);
    for (via, speaks) in [
        (Via::Proxy, Speaks::Plain),
        (Via::Tls, Speaks::TlsHttp1),
        (Via::Tls, Speaks::Tls),
    ] {
        let origin = echoing(speaks);
        let mut wire = open_transfer(&gate, via, &origin);
        for piece in ["one", "two", "three"] {
            expect_chunks(wire.send_chunk(piece), piece);
        }
        assert_eq!(wire.send_chunk("").chunk(), Some(Vec::new()));
    }

    let origin = echoing(Speaks::Tls);
    let client = gate.open_http2(Via::Http2, HOST, origin.port).unwrap();
    let mut stream = client.start(&Request::post(HOST, "/", "").port(origin.port), false);
    assert_eq!(stream.response_head().status, 200);
    for piece in ["one", "two", "three"] {
        stream.upload.send_data(piece.into(), false).unwrap();
        assert_eq!(stream.data().unwrap().unwrap(), piece);
    }
}

#[test]
fn no_time_out_cuts_a_silent_event_stream_or_a_slow_answer() {
    let mut gate = Gate::start(ALLOW);
    let clock = gate.embed();
    let (hand_over, origins) = mpsc::channel();
    let origin = Origin::scripted(Speaks::TlsHttp1, move |mut wire| {
        wire.head();
        hand_over.send(wire).unwrap();
    });
    let request = get("/events").port(origin.port);
    let [(mut listener, mut source), (mut waiter, mut slow)] = [(); 2].map(|()| {
        let mut wire = gate.open(Via::Tls, HOST, origin.port).unwrap();
        wire.send(request.origin_form());
        (wire, origins.recv_timeout(PATIENCE).unwrap())
    });
    let client = gate.open_http2(Via::Http2, HOST, origin.port).unwrap();
    let mut stream = client.start(&request, true);
    let mut slow_too = origins.recv_timeout(PATIENCE).unwrap();

    source
        .send(CHUNKED)
        .send_chunk("data: o")
        .send_chunk("ne\n\n");
    assert_eq!(listener.response_head().status, 200);
    expect_chunks(&mut listener, "data: one\n\n");

    clock.advance(Duration::from_secs(3600));
    source.send_chunk("data: two\n\n");
    expect_chunks(&mut listener, "data: two\n\n");
    slow.send(CHUNKED);
    slow_too.send(CHUNKED);
    assert_eq!(
        (waiter.response_head().status, stream.response_head().status),
        (200, 200)
    );
}

#[test]
fn an_origin_that_dies_in_mid_body_never_looks_finished() {
    let gate = Gate::start(ALLOW);
    for reply in [
        format!("{CHUNKED}4\r\npart\r\n"),
        "HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\npart".into(),
    ] {
        for via in DIRECT {
            let origin = replying(http1_for(via), &reply);
            let response = gate.send(via, &get("/").port(origin.port));
            assert!(
                response.cut_short || response.status == 0,
                "{via:?}: {response:?}"
            );
            let done = gate.await_done(&gate.last_decision());
            assert!(done["error"].is_string(), "{via:?}: {done}");
        }
    }
}

#[test]
fn a_cut_is_an_error_even_for_a_client_that_reads_until_close() {
    let (gate, origin) = (
        Gate::start(ALLOW),
        replying(Speaks::Plain, format!("{CHUNKED}4\r\npart\r\n")),
    );
    let mut wire = gate.dial();
    wire.send(format!(
        "GET http://{HOST}:{}/ HTTP/1.0\r\n\r\n",
        origin.port
    ));
    let response = wire.response();
    assert!(response.cut_short || response.status == 0, "{response:?}");
}

#[test]
fn a_client_that_half_closes_still_gets_every_byte() {
    let gate = Gate::start(ALLOW);
    let data = pattern(1 << 20);
    for via in Via::http1() {
        let origin = replying(
            http1_for(via),
            [b"HTTP/1.1 200 OK\r\n\r\n", &data[..]].concat(),
        );
        let mut wire = gate.open(via, HOST, origin.port).unwrap();
        wire.send(via.serialize(&get("/").port(origin.port)))
            .half_close();
        let response = wire.response();
        assert!(
            response.body == data && !response.cut_short,
            "{via:?} {}",
            response.status
        );
    }
}

#[test]
fn an_early_answer_reaches_a_client_that_is_still_uploading() {
    let gate = Gate::start(ALLOW);
    let origin = replying(
        Speaks::Plain,
        "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n",
    );
    let request = Request::post(HOST, "/", "start").header("Content-Length", "1000000");
    assert_eq!(
        gate.send(Via::Proxy, &request.port(origin.port)).status,
        413
    );
}

#[test]
fn a_client_that_does_not_read_stalls_the_origin_instead_of_filling_memory() {
    const MIB_OFFERED: usize = 128;
    let gate = Gate::start(ALLOW);
    let (report, reports) = mpsc::channel();
    let origin = Origin::scripted(Speaks::Plain, move |mut wire| {
        wire.head();
        wire.socket
            .set_write_timeout(Some(Duration::from_millis(150)))
            .unwrap();
        wire.send("HTTP/1.1 200 OK\r\n\r\n");
        let block = vec![0; 1 << 20];
        let taken = (0..MIB_OFFERED).take_while(|_| wire.write_all(&block).is_ok());
        report.send(taken.count()).unwrap();
    });
    let mut wire = gate.dial();
    wire.send(get("/").port(origin.port).absolute_form());
    // The kernel's socket buffers account for some.
    assert!(reports.recv_timeout(PATIENCE).unwrap() < MIB_OFFERED / 2);
}

#[test]
fn a_client_that_leaves_ends_the_download() {
    let (report, reports) = mpsc::channel();
    let origin = Origin::scripted(Speaks::Plain, move |mut wire| {
        wire.head();
        wire.send(CHUNKED);
        eventually("the gate hangs up", || {
            wire.write_all(b"1\r\nx\r\n").is_err()
        });
        report.send(()).unwrap();
    });
    let gate = Gate::start(ALLOW);
    let mut wire = gate.dial();
    assert_eq!(
        wire.send(get("/").port(origin.port).absolute_form())
            .response_head()
            .status,
        200
    );
    wire.reset();
    reports.recv_timeout(PATIENCE).unwrap();
    assert!(gate.await_done(&gate.last_decision())["error"].is_string());
}

#[test]
fn an_origin_that_resets_a_body_of_no_stated_length_never_looks_finished() {
    let gate = Gate::start(ALLOW);
    for via in [Via::Proxy, Via::Tls] {
        let (hand_over, origins) = mpsc::channel();
        let origin = Origin::scripted(http1_for(via), move |mut wire| {
            wire.head();
            wire.send("HTTP/1.1 200 OK\r\n\r\npart");
            hand_over.send(wire).unwrap();
        });
        let mut wire = gate.open(via, HOST, origin.port).unwrap();
        let head = wire
            .send(via.serialize(&get("/").port(origin.port)))
            .response_head();
        origins.recv_timeout(PATIENCE).unwrap().reset();
        assert!(wire.finish(head).cut_short, "{via:?}");
        assert!(gate.await_done(&gate.last_decision())["error"].is_string());
    }
}

#[test]
fn an_http2_origin_that_cancels_a_body_never_looks_finished() {
    let gate = Gate::start(ALLOW);
    for reason in [
        h2::Reason::NO_ERROR,
        h2::Reason::CANCEL,
        h2::Reason::INTERNAL_ERROR,
    ] {
        for via in [Via::Tls, Via::Http2] {
            let origin = Origin::resetting(reason);
            let response = gate.send(via, &get("/").port(origin.port));
            let case = format!("{via:?} {reason:?}: {response:?}");
            assert!(
                response.cut_short || matches!(response.status, 0 | 502),
                "{case}"
            );
            assert!(
                gate.await_done(&gate.last_decision())["error"].is_string(),
                "{case}"
            );
        }
    }
}
