//! A real secret that the workload has somehow got hold of.

use std::sync::mpsc;

use super::*;
use crate::proxy::fixture::*;
use crate::proxy::upgrades::{SWITCHING, websocket};
use crate::support::*;

#[test]
fn a_secret_in_the_head_is_refused_at_every_host_and_never_written_down() {
    let fixture = Fixture::with(keyed(""));
    let escaped = SECRET.replace('-', "%2D");
    for via in crate::proxy::rules::DIRECT {
        for host in [HOST, "other.test"] {
            for request in [
                Request::get(host, "/").bearer(SECRET),
                Request::get(host, "/").header("Authorization", &basic("user", SECRET)),
                Request::get(host, "/").header("Cookie", &format!("a={SECRET};")),
                Request::get(host, "/").header(SECRET, "x"),
                Request::get(host, &format!("/{SECRET}")),
                Request::get(host, &format!("/?q={SECRET}")),
                Request::get(host, &format!("/?q={escaped}")),
                Request::new(SECRET, host, "/"),
            ] {
                let response = fixture.refuses(via, &request, "secret_leak");
                assert!(!format!("{response:?}").contains(SECRET));
            }
        }
    }
    assert!(!(fixture.gate.log_text() + &fixture.gate.stderr()).contains(SECRET));
    fixture
        .gate
        .await_event("decision", |record| record["path"] == format!("/{ALIAS}"));
}

#[test]
fn a_secret_in_a_name_is_neither_resolved_nor_logged() {
    let policy = policy("hooks = ['any']").replace("'other.test:*'", "'*.other.test:*'");
    let tunnelling = format!("network.tunnel_domains = ['*.other.test:*']\n{policy}");
    for policy in [policy, tunnelling] {
        let fixture = Fixture::with(Gate::with(&policy).env("API_KEY", SECRET));
        for via in Via::PLAIN {
            fixture.refuses(
                via,
                &Request::get(&format!("{SECRET}.other.test"), "/"),
                "secret_leak",
            );
            let unlisted = Request::get(&format!("{SECRET}.unlisted.test"), "/");
            fixture.refuses_for_any(via, &unlisted, &["secret_leak", "not_allowed"]);
        }
        assert!(!fixture.gate.log_text().contains(SECRET));
    }
}

#[test]
fn a_secret_in_a_streamed_body_cuts_the_request_off() {
    let gate = keyed("").start();
    for split in [0, 1, 14, SECRET.len() - 1] {
        let (report, reports) = mpsc::channel();
        let origin = Origin::scripted(Speaks::Plain, move |mut wire| {
            wire.head();
            while let Some(chunk) = wire.chunk() {
                report.send(Some(chunk)).unwrap();
            }
            report.send(None).unwrap();
        });
        let next = || reports.recv_timeout(PATIENCE).unwrap();
        let request = Request::post("other.test", "/", "").header("Transfer-Encoding", "chunked");
        let mut wire = gate.dial();
        wire.send(request.port(origin.port).absolute_form());
        wire.send_chunk(format!("before {}", &SECRET[..split]));
        let mut arrived = next().unwrap();
        wire.send_chunk(format!("{} after", &SECRET[split..]))
            .send_chunk("");
        while let Some(chunk) = next() {
            assert!(!chunk.is_empty(), "the body ended cleanly");
            arrived.extend(chunk);
        }
        assert!(
            format!("before {}", &SECRET[..split])
                .as_bytes()
                .starts_with(&arrived),
            "{}",
            arrived.escape_ascii()
        );

        assert!(matches!(wire.response().status, 403 | 0));
        let is_ours = |record: &serde_json::Value| record["port"] == origin.port;
        let allowed = gate.await_event("decision", is_ours);
        let denied = gate.await_event("decision", |record| {
            is_ours(record) && record["reason"] == "secret_leak"
        });
        assert_eq!(allowed["id"], denied["id"]);
    }
}

#[test]
fn a_secret_in_a_whole_body_or_a_trailer_never_arrives() {
    let fixture = Fixture::with(keyed(""));
    let post = |body: String| Request::post("other.test", "/", body);
    let trailer = post(format!("1\r\nx\r\n0\r\nx-note: {SECRET}\r\n\r\n"))
        .header("Transfer-Encoding", "chunked")
        .header("Trailer", "x-note");
    let whole =
        crate::proxy::rules::DIRECT.map(|via| (via, post(format!("{{\"key\":\"{SECRET}\"}}"))));
    for (via, request) in whole
        .into_iter()
        .chain([(Via::Tls, post(SECRET.into())), (Via::Tls, trailer)])
    {
        assert!(
            matches!(fixture.send(via, &request).status, 403 | 0),
            "{via:?} {request:?}"
        );
        eventually("the leak is logged", || {
            fixture.gate.last_decision()["reason"] == "secret_leak"
        });
        for seen in fixture.origin(via).requests() {
            assert!(
                !String::from_utf8_lossy(&seen.body).contains(SECRET) && seen.trailers.0.is_empty()
            );
        }
    }
}

#[test]
fn a_secret_in_a_websocket_message_cuts_it_off() {
    use tokio_tungstenite::tungstenite::{WebSocket, protocol::Role};
    let gate = keyed("").start();
    for host in [HOST, "other.test"] {
        let (report, reports) = mpsc::channel();
        let origin = Origin::scripted(Speaks::TlsHttp1, move |mut wire| {
            wire.head();
            wire.send(SWITCHING);
            report
                .send(
                    WebSocket::from_raw_socket(wire, Role::Server, None)
                        .read()
                        .ok(),
                )
                .unwrap();
        });
        let mut socket = websocket(&gate, Via::Tls, Request::get(host, "/").port(origin.port));
        socket.send(format!("the key is {SECRET}.").into()).unwrap();
        let arrived = reports.recv_timeout(PATIENCE).unwrap();
        assert!(
            arrived.as_ref().is_none_or(|message| message.is_close()),
            "{host}: {arrived:?}"
        );
        gate.await_event("decision", |record| {
            record["host"] == host && record["reason"] == "secret_leak"
        });
    }
}
