//! A pooled HTTP/2 connection that goes silent, as after a change of network.

use std::time::Duration;

use super::frames;
use crate::proxy::fixture::*;
use crate::support::*;

/// Its first connection answers one request, and then nothing.
fn going_silent() -> Origin {
    frames::origin(|mut peer| {
        if peer.number > 0 {
            return peer.serve();
        }
        let (stream, _) = peer.request()?;
        peer.answer(stream, "hello");
        loop {
            peer.read()?;
        }
    })
}

#[test]
fn a_get_moves_to_a_new_connection() {
    let (gate, origin) = (Gate::start(ALLOW), going_silent());
    for _ in 0..2 {
        assert_eq!(
            gate.send(Via::Tls, &get("/").port(origin.port)).text(),
            "hello"
        );
    }
    assert_eq!(origin.connections(), 2);
}

#[test]
fn after_a_pause_a_post_is_not_risked_on_it() {
    let (gate, origin) = (Gate::start(ALLOW), going_silent());
    let request = Request::post(HOST, "/", "data").port(origin.port);
    assert_eq!(gate.send(Via::Tls, &request).text(), "hello");
    std::thread::sleep(Duration::from_secs(8));
    assert_eq!(gate.send(Via::Tls, &request).text(), "hello");
}

#[test]
fn a_slow_origin_that_answers_its_one_ping_is_waited_for() {
    let gate = Gate::start(ALLOW);
    let origin = frames::origin(|mut peer| {
        let (first, _) = peer.request()?;
        peer.answer(first, "hello");
        let (second, _) = peer.request()?;
        peer.next(frames::PING)?;
        peer.answer(second, "late");
        peer.serve()
    });
    let request = Request::post(HOST, "/", "").port(origin.port);
    assert_eq!(gate.send(Via::Tls, &request).text(), "hello");
    assert_eq!(gate.send(Via::Tls, &request).text(), "late");
    assert_eq!(origin.connections(), 1);
}
