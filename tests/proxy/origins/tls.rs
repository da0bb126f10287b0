//! Origins and clients whose TLS is not what rustls expects.

use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::process::{Child, Command, Stdio};

use super::curl;
use crate::proxy::fixture::*;
use crate::support::*;

const SAN: &str = "-addext subjectAltName=DNS:allowed.test";

/// `openssl s_server`, with the certificate `origin.pem`.
struct OpenSsl {
    child: Child,
    port: u16,
}

fn openssl(home: &Home, args: &str) -> Command {
    let mut command = Command::new("openssl");
    command
        .args(args.split_whitespace())
        .current_dir(home.path(""));
    command
}

fn make_certificate(home: &Home, name: &str, more: &str) {
    let args =
        format!("req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem {more}");
    let outcome = Outcome::of(&mut openssl(home, &args));
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
}

impl OpenSsl {
    fn start(home: &Home, more: &str) -> Self {
        let args =
            format!("s_server -www -accept 127.0.0.1:0 -cert origin.pem -key origin.key {more}");
        let mut command = openssl(home, &args);
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let mut ports = lines
            .map_while(Result::ok)
            .filter_map(|line| line.strip_prefix("ACCEPT 127.0.0.1:")?.parse().ok());
        let port = ports.next().unwrap();
        drop(ports);
        Self { child, port }
    }
}

impl Drop for OpenSsl {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn a_self_signed_certificate_works_if_it_is_listed_and_names_the_host() {
    if !has_program("openssl") {
        return;
    }
    let listed = "network.allowed_domains = ['*.test:*']\ntls.extra_roots = ['origin.pem']";
    for subject in [
        format!("-subj /CN=any {SAN}"),
        "-subj /CN=allowed.test".into(),
    ] {
        let setup = Gate::with(listed);
        make_certificate(&setup.home, "origin", &subject);
        let (origin, gate) = (OpenSsl::start(&setup.home, ""), setup.start());
        assert_eq!(gate.send(Via::Tls, &get("/").port(origin.port)).status, 200);
        let other = gate.send(Via::Tls, &Request::get("other.test", "/").port(origin.port));
        assert_eq!(other.status, 502, "{other:?}");

        // The same name, with another key.
        make_certificate(&gate.home, "origin", &subject);
        let impostor = OpenSsl::start(&gate.home, "");
        let response = gate.send(Via::Tls, &get("/").port(impostor.port));
        assert_eq!(response.status, 502);
        assert_mentions(&response.text(), &["extra_roots"]);
    }
}

#[test]
fn an_expired_certificate_fails_although_it_is_listed() {
    if !has_program("openssl") {
        return;
    }
    let mut params = rcgen::CertificateParams::new([HOST.into()]).unwrap();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let key = rcgen::KeyPair::generate().unwrap();
    let gate = Gate::with(&format!("{ALLOW}tls.extra_roots = ['origin.pem']"))
        .file("origin.pem", params.self_signed(&key).unwrap().pem())
        .file("origin.key", key.serialize_pem())
        .start();
    let origin = OpenSsl::start(&gate.home, "");
    let response = gate.send(Via::Tls, &get("/").port(origin.port));
    assert_eq!(response.status, 502);
    assert_mentions(&response.text(), &["expired"]);
}

#[test]
fn an_origin_that_needs_what_the_gate_lacks_names_a_remedy_that_works() {
    if !has_program("openssl") || !has_program("curl") {
        return;
    }
    let policy = format!("{ALLOW}tls.extra_roots = ['ca.pem']\n");
    let setup = Gate::with(&policy);
    make_certificate(&setup.home, "ca", "-subj /CN=ca");
    let gate = setup.start();
    let tunnelling = Gate::start(&format!(
        "{ALLOW}network.tunnel_domains = ['allowed.test:*']"
    ));
    let file = |name| gate.home.path(name).display().to_string();
    let (ca, ca_key) = (file("ca.pem"), file("ca.key"));
    for (names, options) in [
        (SAN, "-tls1_2 -cipher ECDHE-RSA-AES128-SHA256"),
        (SAN, "-tls1_2 -cipher AES128-GCM-SHA256"),
        (SAN, "-Verify 1"),
        ("", ""),
    ] {
        let leaf =
            "-subj /CN=allowed.test -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
        make_certificate(&gate.home, "origin", &format!("{leaf} {names}"));
        let origin = OpenSsl::start(&gate.home, options);
        let response = gate.send(Via::Tls, &get("/").port(origin.port));
        assert_eq!(response.status, 502, "{options}");
        assert_mentions(&response.text(), &["tunnel_domains"]);
        assert!(!response.text().contains("fault upstream"));
        let url = format!("https://{HOST}:{}/", origin.port);
        let outcome = curl(
            &tunnelling,
            &["--cacert", &ca, "-E", &ca, "--key", &ca_key, &url],
        );
        assert_eq!(outcome.code, Some(0), "{options}: {outcome:?}");
    }
}

#[test]
fn a_client_that_offers_only_what_the_gate_lacks_is_logged_with_the_remedy() {
    if !has_program("curl") {
        return;
    }
    let fixture = Fixture::start(ALLOW);
    let url = format!("https://{HOST}:{}/", fixture.secure.port);
    for cipher in ["ECDHE-ECDSA-AES128-SHA256", "AES128-GCM-SHA256"] {
        let record = fixture.denial(cipher, &["unknown_protocol"], || {
            curl(
                &fixture.gate,
                &["--tls-max", "1.2", "--ciphers", cipher, &url],
            );
        });
        assert_mentions(record["detail"].as_str().unwrap(), &["tunnel_domains"]);
    }
}

#[test]
fn a_body_with_no_framing_ends_for_the_client_as_it_did_for_the_gate() {
    let gate = Gate::start(ALLOW);
    let ends: [(fn(Wire), _); 3] = [
        (|mut wire| wire.half_close(), None),
        (drop, Some(ErrorKind::UnexpectedEof)),
        (Wire::reset, Some(ErrorKind::ConnectionReset)),
    ];
    for (end, expected) in ends {
        let (tell, told) = std::sync::mpsc::channel();
        let told = parking_lot::Mutex::new(told);
        let origin = Origin::scripted(Speaks::TlsHttp1, move |mut wire| {
            wire.head();
            wire.send("HTTP/1.1 200 OK\r\n\r\nbody");
            told.lock().recv().unwrap_or(());
            end(wire);
        });
        let mut wire = gate.open(Via::Tls, HOST, origin.port).unwrap();
        wire.send(get("/").port(origin.port).origin_form()).head();
        assert_eq!(Wire::bytes(&mut wire, 4), b"body");
        tell.send(()).unwrap();
        let error = wire.read_to_end(&mut Vec::new()).err();
        assert_eq!(error.map(|error| error.kind()), expected);
    }
}

#[test]
fn for_an_http2_client_a_doubtful_end_is_a_reset_whose_record_names_the_remedy() {
    let gate = Gate::start(ALLOW);
    let origin = Origin::scripted(Speaks::TlsHttp1, |mut wire| {
        wire.head();
        wire.send("HTTP/1.1 200 OK\r\n\r\nbody");
    });
    let response = gate.send(Via::Http2, &get("/").port(origin.port));
    assert_eq!((&*response.text(), response.cut_short), ("body", true));
    let done = gate.await_done(&gate.last_decision());
    let error = done["error"].as_str().unwrap();
    assert_mentions(error, &["close_notify", "HTTP/1.1", "tunnel_domains"]);
}
