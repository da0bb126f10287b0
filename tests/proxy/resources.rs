//! Descriptors and caches under pressure. Memory is measured by the load benchmark.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, prlimit};

use crate::proxy::fixture::*;
use crate::proxy::streaming::CHUNKED;
use crate::proxy::upgrades::SWITCHING;
use crate::support::*;

fn descriptors(gate: &Gate) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", gate.child.id()))
        .unwrap()
        .count()
}

/// Processor time so far, in hundredths of a second.
fn cpu_ticks(gate: &Gate) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", gate.child.id())).unwrap();
    stat.split(' ')
        .skip(13)
        .take(2)
        .map(|ticks| ticks.parse::<u64>().unwrap())
        .sum()
}

#[test]
fn out_of_descriptors_the_gate_backs_off_and_recovers() {
    let fixture = Fixture::start(ALLOW);
    let limit = descriptors(&fixture.gate) + 10;
    let bound = Some(limit as u64);
    prlimit(
        Some(fixture.gate.pid()),
        Resource::Nofile,
        Rlimit {
            current: bound,
            maximum: bound,
        },
    )
    .unwrap();
    let crowd: Vec<_> = (0..30).map(|_| fixture.gate.dial()).collect();
    eventually("they run out", || descriptors(&fixture.gate) >= limit);

    let before = cpu_ticks(&fixture.gate);
    std::thread::sleep(Duration::from_millis(600));
    assert!(cpu_ticks(&fixture.gate) - before < 15, "the gate spins");
    drop(crowd);
    eventually("it recovers", || {
        fixture.send(Via::Proxy, &get("/")).status == 200
    });
}

#[test]
fn clients_killed_at_every_stage_leave_no_descriptor_or_open_record() {
    let gate = Gate::start(
        "network.allowed_domains = ['127.0.0.1:*', 'localhost:*']\nnetwork.tunnel_domains = ['localhost:*']",
    );
    let baseline = descriptors(&gate);
    // Each origin stays silent and open for longer than the test waits.
    let stalling = |speaks, reply: &'static str| {
        Origin::scripted(speaks, move |mut wire| {
            wire.socket.set_read_timeout(None).unwrap();
            wire.head();
            wire.send(reply).rest();
        })
    };
    let hello = crate::proxy::ingress::client_hello(HOST);
    let mut wires = Vec::new();
    let mut origins = Vec::new();
    for bytes in [
        &b""[..],
        b"GET http://",
        &[5, 1, 0, 5],
        b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n",
    ] {
        wires.push(gate.dial());
        wires.last_mut().unwrap().send(bytes);
    }
    wires.push(gate.connect("allowed.test:443").unwrap());
    wires.last_mut().unwrap().send(&hello[..60]);
    let ip = |method| Request::new(method, "127.0.0.1", "/");
    for via in [Via::Proxy, Via::Tls] {
        for (request, reply) in [
            (ip("GET"), ""),
            (ip("POST").header("Content-Length", "100").body("part"), ""),
            (ip("GET"), CHUNKED),
            (ip("GET").websocket(), SWITCHING),
        ] {
            let origin = stalling(http1_for(via), reply);
            let mut wire = gate.open(via, "127.0.0.1", origin.port).unwrap();
            wire.send(via.serialize(&request.port(origin.port)));
            if !reply.is_empty() {
                assert_ne!(wire.response_head().status, 0);
            }
            wires.push(wire);
            origins.push(origin);
        }
    }
    origins.push(stalling(Speaks::Plain, ""));
    wires.push(
        gate.connect(&format!("localhost:{}", origins[8].port))
            .unwrap(),
    );
    eventually("all are under way", || {
        origins.iter().all(|origin| origin.connections() == 1)
    });

    wires.into_iter().for_each(Wire::reset);
    eventually("every record is closed", || {
        gate.events("done").len() == origins.len()
    });
    eventually("descriptors are back at the baseline", || {
        descriptors(&gate) <= baseline
    });
}

#[test]
fn a_flood_of_distinct_refused_names_leaves_allowed_traffic_served() {
    let fixture = Fixture::start(ALLOW);
    let mut flood = fixture.gate.dial();
    for round in 0..20 {
        let name = |n| format!("n{round}-{n}.test");
        let batch = (0..100).flat_map(|n| {
            Request::get(&name(n), "/")
                .port(fixture.plain.port)
                .absolute_form()
        });
        flood.send(batch.collect::<Vec<_>>());
        fixture.gate.dns.answer(&name(0), Answer::NoSuchName);
        assert_eq!(
            fixture
                .send(Via::Tls, &Request::get(&name(0), "/").port(443))
                .status,
            403
        );
        fixture.passes(Via::Tls, &get("/"));
        assert!((0..100).all(|_| flood.response().status == 403));
    }
    assert!(fixture.gate.dns.queries().iter().all(|name| name == HOST));
    fixture.plain.assert_untouched();
}
