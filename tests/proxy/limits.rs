//! Each stated limit: just below it works, above it is refused.

use crate::proxy::fixture::*;
use crate::proxy::rules::DIRECT;
use crate::support::*;

#[test]
fn a_head_below_64_kib_passes() {
    let fixture = Fixture::start(ALLOW);
    let token = "x".repeat(63 << 10);
    let many = (0..300).fold(get("/"), |request, n| {
        request.header(&format!("x-{n}"), "v")
    });
    for via in DIRECT {
        assert!(
            fixture
                .passes(via, &get("/").header("X-Token", &token))
                .headers
                .all("x-token")
                == [&token]
        );
        assert!(
            fixture
                .passes(via, &get(&format!("/?{token}")))
                .path
                .ends_with(&token)
        );
        assert_eq!(fixture.passes(via, &many).headers.all("x-299"), ["v"]);
    }
}

#[test]
fn a_head_above_64_kib_is_refused_and_recorded() {
    let fixture = Fixture::start(ALLOW);
    for via in DIRECT {
        for size in [65 << 10, 640 << 10] {
            fixture.denial(&format!("{via:?} {size}"), &["bad_request"], || {
                let status = fixture
                    .send(via, &get("/").header("X-Token", &"x".repeat(size)))
                    .status;
                // HTTP/2 may end the connection rather than decode so much.
                assert!(
                    matches!(status, 400 | 431) || via.is_http2() && status == 0,
                    "{via:?} {size}: {status}"
                );
            });
        }
    }
}

#[test]
fn a_client_that_stalls_at_any_stage_of_a_head_or_handshake_is_dropped() {
    let fixture = Fixture::allowing("limits.head_timeout = '5s'");
    fixture.gate.dns.answer(HOST, Answer::NoSuchName);
    let (port, hello) = (
        fixture.secure.port,
        crate::proxy::ingress::client_hello(HOST),
    );
    let stalled = [
        (Via::Proxy, port, &b""[..]),
        (Via::Proxy, port, b"GET http://allowed.test/ HTTP/1.1\r\nHo"),
        (Via::Proxy, port, &[5, 1, 0, 5, 1]),
        (Via::Connect, port, b""),
        (Via::Connect, port, &hello[..50]),
        (Via::Connect, port, &hello),
        (Via::Socks, port, b"GE"),
        (Via::Tls, port, b""),
        (Via::Tls, port, b"GET / HTTP/1.1\r\n"),
    ];
    let mut wires = Vec::from(stalled.map(|(via, port, bytes)| {
        let mut wire = fixture.gate.open(via, HOST, port).unwrap();
        wire.send(bytes);
        wire
    }));
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    let unfinished_headers = [&preface[..], b"\0\0\x01\x01\0\0\0\0\x01\x82"].concat();
    for bytes in [&preface[..5], &unfinished_headers] {
        let wire = fixture.gate.open(Via::Connect, HOST, port).unwrap();
        let mut wire = wire
            .tls(HOST, client_config(&fixture.gate.ca_pem(), &["h2"]))
            .unwrap();
        wire.send(bytes);
        wires.push(wire);
    }

    let mut dribbler = fixture.gate.dial();
    dribbler.send("GET http://allowed.test/");
    eventually("a dribbling client is dropped", || {
        std::io::Write::write_all(&mut dribbler, b"a").is_err()
    });
    for (stage, mut wire) in wires.into_iter().enumerate() {
        println!("stage {stage}");
        wire.rest();
    }
    fixture.gate.dns.assert_untouched();
}

#[test]
fn a_connection_beyond_the_limit_is_told_so_and_room_comes_back() {
    let fixture = Fixture::allowing("limits.max_connections = 4");
    let held = [Via::Connect, Via::Socks, Via::Tls, Via::Tls]
        .map(|via| fixture.gate.open(via, HOST, fixture.secure.port).unwrap());
    fixture.refuses(Via::Proxy, &get("/"), "overloaded");
    drop(held);
    eventually("there is room again", || {
        fixture.send(Via::Proxy, &get("/")).status == 200
    });
}

#[test]
fn a_policy_may_have_100_000_entries_and_no_more() {
    let check = |count: usize| {
        let entries: String = (0..count).map(|n| format!("'h{n}.test',\n")).collect();
        let setup = Gate::with("").file(
            "policy.toml",
            format!("network.allowed_domains = [\n{entries}]"),
        );
        setup.check(&["https://h99999.test/"])
    };
    let outcome = check(100_000);
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    let outcome = check(100_001);
    assert_eq!(outcome.code, Some(2));
    assert_mentions(&outcome.stderr.replace(',', ""), &["100000"]);
}

/// A project's policy is read before it is trusted, and it can be a link to anything.
#[test]
fn a_file_with_no_length_is_read_only_up_to_its_limit() {
    let secret = crate::proxy::credentials::policy("hooks = ['any']\nsecret.file = 'endless'");
    for (policy, file, limit) in [
        ("", "policy.toml", "16 MiB"),
        ("tls.extra_roots = ['endless']", "endless", "64 MiB"),
        (&secret, "endless", "16 KiB"),
    ] {
        let setup = Gate::with(policy);
        let pipe = setup.home.path(file);
        let _ = std::fs::remove_file(&pipe);
        Outcome::of(std::process::Command::new("mkfifo").arg(&pipe));
        let writer = std::thread::spawn(move || std::fs::write(pipe, vec![b' '; 70 << 20]));
        let outcome = setup.fail_to_start();
        assert_mentions(&outcome.stderr, &[file, limit]);
        assert!(
            writer.join().unwrap().is_err(),
            "{file} was read to its end"
        );
    }
}
