//! The ways in, all on one port.

use std::sync::Arc;

use http::Version;
use rustls::ClientConnection;

use crate::proxy::fixture::*;
use crate::support::*;

pub fn client_hello(name: &str) -> Vec<u8> {
    let config = Arc::new(client_config(&origin_ca_pem(), &[]));
    let mut tls = ClientConnection::new(config, name.to_owned().try_into().unwrap()).unwrap();
    let mut hello = Vec::new();
    tls.write_tls(&mut hello).unwrap();
    hello
}

#[test]
fn every_ingress_carries_a_request_and_its_answer() {
    let fixture = Fixture::start(ALLOW);
    for via in Via::all() {
        let request = Request::post(HOST, "/a/b?c=d", "payload").header("X-Note", "kept");
        assert_eq!(fixture.send(via, &request).text(), "hello", "{via:?}");
        let seen = fixture.origin(via).last_request();
        assert_eq!((&*seen.method, &*seen.path), ("POST", "/a/b?c=d"));
        assert_eq!(seen.headers.all("x-note"), ["kept"]);
        assert_eq!(seen.body, b"payload");
    }
}

#[test]
fn each_side_negotiates_its_own_http_version() {
    let gate = Gate::start(ALLOW);
    for (speaks, version) in [
        (Speaks::Tls, Version::HTTP_2),
        (Speaks::TlsHttp1, Version::HTTP_11),
    ] {
        let origin = Origin::start(speaks);
        for via in [Via::Http2, Via::Tls] {
            assert_eq!(gate.send(via, &get("/").port(origin.port)).text(), "hello");
            if via.is_http2() {
                assert_eq!(origin.last_request().version, version, "{speaks:?}");
            }
        }
    }
}

#[test]
fn connect_alone_neither_resolves_nor_dials() {
    let fixture = Fixture::allowing(
        "rules = [{ hosts = ['allowed.test:*'], paths = ['/no'], action = 'deny' }]",
    );
    let mut wire = fixture
        .gate
        .open(Via::Tls, HOST, fixture.secure.port)
        .unwrap();
    wire.send(get("/no").port(fixture.secure.port).origin_form());
    assert_eq!(wire.response().reason(), Some("denied"));
    fixture.gate.dns.assert_untouched();
    fixture.secure.assert_untouched();
}

#[test]
fn tls_works_without_alpn_and_at_version_1_2() {
    let fixture = Fixture::start(ALLOW);
    let modern = client_config(&fixture.gate.ca_pem(), &[]);
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(rustls::pki_types::pem::PemObject::from_pem_file(fixture.gate.ca_path()).unwrap())
        .unwrap();
    let old = rustls::ClientConfig::builder_with_provider(modern.crypto_provider().clone())
        .with_protocol_versions(&[&rustls::version::TLS12])
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    for config in [modern, old] {
        let request = get("/").port(fixture.secure.port);
        let wire = fixture.gate.connect(&request.authority()).unwrap();
        let mut wire = wire.tls(HOST, config).unwrap();
        assert_eq!(wire.send(request.origin_form()).response().text(), "hello");
    }
}

#[test]
fn bytes_in_the_same_packet_as_connect_are_kept() {
    let fixture = Fixture::start(ALLOW);
    let request = get("/").port(fixture.plain.port);
    let connect = format!(
        "CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n\r\n",
        request.authority()
    );

    let mut wire = fixture.gate.dial();
    wire.send([connect.as_bytes(), &request.origin_form()].concat());
    assert_eq!(wire.response_head().status, 200);
    assert_eq!(wire.response().text(), "hello");

    let mut wire = fixture.gate.dial();
    wire.send([connect.as_bytes(), &client_hello(HOST)].concat());
    assert_eq!(wire.response_head().status, 200);
    assert_eq!(wire.bytes(1), [22], "a TLS handshake record");
}

#[test]
fn http_1_0_clients_need_no_host_header() {
    let fixture = Fixture::start(ALLOW);
    let authority = format!("{HOST}:{}", fixture.plain.port);
    let mut wire = fixture.gate.dial();
    wire.send(format!("GET http://{authority}/ HTTP/1.0\r\n\r\n"));
    assert_eq!(wire.response().text(), "hello");
    assert_eq!(
        fixture.plain.last_request().headers.all("host"),
        [&authority]
    );

    let mut wire = fixture.gate.dial();
    wire.send(format!("CONNECT {authority} HTTP/1.0\r\n\r\n"));
    assert_eq!(wire.response_head().status, 200);
}

#[test]
fn each_request_on_a_proxy_connection_gets_its_own_verdict_in_order() {
    let fixture = Fixture::start(ALLOW);
    let hosts = [HOST, "unlisted.test", HOST, HOST, "unlisted.test", HOST];
    let requests = hosts.map(|host| {
        Request::get(host, "/")
            .port(fixture.plain.port)
            .absolute_form()
    });
    let mut wire = fixture.gate.dial();
    wire.send(requests.concat());
    assert_eq!(
        hosts.map(|_| wire.response().status),
        [200, 403, 200, 200, 403, 200]
    );
    assert_eq!(fixture.plain.requests().len(), 4);
    assert_eq!(fixture.gate.dns.lookups("unlisted.test"), 0);
}

#[test]
fn ipv6_works_for_listener_literal_and_name() {
    let policy = "network.allowed_domains = ['[::1]:*', 'allowed.test:*']
                  network.allowed_networks = ['::1/128']";
    let fixture = Fixture {
        gate: Gate::with(policy).listen("[::1]:0").start(),
        plain: Origin::start_at("[::1]:0", Speaks::Plain),
        secure: Origin::start_at("[::1]:0", Speaks::Tls),
    };
    fixture.gate.dns.answer(HOST, Answer::of(&["::1"]));
    for via in Via::all() {
        fixture.passes(via, &Request::get("[::1]", "/"));
        fixture.passes(via, &get("/"));
    }
}

#[test]
fn an_unknown_protocol_in_an_inspected_stream_goes_nowhere() {
    let fixture = Fixture::start(ALLOW);
    for via in [Via::Connect, Via::Socks] {
        for bytes in [
            &b"SSH-2.0-OpenSSH_9.2\r\n"[..],
            b"\0\0\0\x08\x04\xd2\x16\x2f",
        ] {
            fixture.denial(&format!("{via:?} {bytes:?}"), &["unknown_protocol"], || {
                fixture
                    .gate
                    .open(via, HOST, fixture.plain.port)
                    .unwrap()
                    .send(bytes)
                    .rest();
            });
        }
    }
}

#[test]
fn a_connect_inside_a_connect_is_no_way_out() {
    let fixture = Fixture::start(ALLOW);
    for via in [Via::Connect, Via::Tls] {
        let port = fixture.origin(via).port;
        for host in [HOST, "unlisted.test"] {
            let reasons = ["bad_request", "host_mismatch", "method_not_allowed"];
            fixture.refusal(host, &reasons, || {
                let mut wire = fixture.gate.open(via, HOST, port).unwrap();
                wire.send(format!(
                    "CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n"
                ));
                wire.response_head()
            });
        }
    }
}

#[test]
fn a_client_that_rejects_the_certificate_is_recorded() {
    let fixture = Fixture::start(ALLOW);
    let record = fixture.denial("wrong CA", &["certificate_rejected"], || {
        let wire = fixture
            .gate
            .open(Via::Connect, HOST, fixture.secure.port)
            .unwrap();
        assert!(
            wire.tls(HOST, client_config(&origin_ca_pem(), &[]))
                .is_err()
        );
    });
    assert_eq!(record["host"], HOST);
}

#[test]
fn a_handshake_takes_one_client_hello() {
    let fixture = Fixture::start(ALLOW);
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    // As OpenSSL and Go do: a share for X25519, with P-384 on offer too.
    provider.kx_groups = vec![
        rustls::crypto::aws_lc_rs::kx_group::X25519,
        rustls::crypto::aws_lc_rs::kx_group::SECP384R1,
    ];
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(
            rustls::pki_types::pem::PemObject::from_pem_slice(fixture.gate.ca_pem().as_bytes())
                .unwrap(),
        )
        .unwrap();
    let config = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tls = ClientConnection::new(Arc::new(config), HOST.try_into().unwrap()).unwrap();
    let mut wire = fixture
        .gate
        .open(Via::Connect, HOST, fixture.secure.port)
        .unwrap();
    while tls.is_handshaking() {
        tls.complete_io(&mut wire).unwrap();
    }
    assert_eq!(tls.handshake_kind(), Some(rustls::HandshakeKind::Full));
}
