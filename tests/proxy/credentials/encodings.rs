//! A secret is hidden in the spellings that servers really give it.

use super::scrubbing::reply;
use super::*;
use crate::proxy::fixture::*;
use crate::support::*;

#[test]
fn a_secret_with_punctuation_is_scrubbed_as_common_encoders_write_it() {
    let gate = keyed("").env("API_KEY", "c2VjcmV0/a2V5+dGV4dA==").start();
    for spelled in [
        "c2VjcmV0%2Fa2V5%2BdGV4dA%3D%3D",
        "c2VjcmV0%2fa2V5%2bdGV4dA%3d%3d",
        "c2VjcmV0/a2V5%2BdGV4dA%3D%3D",
        r"c2VjcmV0\/a2V5+dGV4dA==",
        r"c2VjcmV0/a2V5\u002BdGV4dA==",
        r"c2VjcmV0/a2V5+dGV4dA\u003d\u003d",
    ] {
        let location = "Location: /?key=c2VjcmV0/a2V5%2BdGV4dA==\r\n";
        let origin = reply(location, spelled.as_bytes());
        let response = gate.send(Via::Tls, &get("/").port(origin.port));
        assert_eq!(response.text(), ALIAS, "{spelled}");
        assert_eq!(response.headers.all("location"), [format!("/?key={ALIAS}")]);
    }
}

#[test]
fn a_message_that_is_compressed_inside_the_body_is_not_passed_on() {
    let gate = keyed("").start();
    let packed = encode("gzip", SECRET.repeat(10).as_bytes());
    let message = [&[1, 0, 0, 0, packed.len() as u8][..], &packed].concat();
    for (kind, field) in [
        ("grpc", "grpc-encoding"),
        ("grpc; charset=utf-8", "grpc-encoding"),
        ("grpc-web+proto", "grpc-encoding"),
        ("connect+json", "connect-content-encoding"),
    ] {
        let fields = format!("Content-Type: application/{kind}\r\n{field}: gzip\r\n");
        let origin = reply(&fields, &message);
        let response = gate.send(Via::Tls, &get("/").port(origin.port).bearer(ALIAS));
        assert!(response.status == 502 || response.body.is_empty(), "{kind}");
    }
}

/// A compressed length would give a secret away, as in BREACH, and is not the length of the GET.
#[test]
fn the_host_is_not_asked_to_compress_what_the_gate_cannot_decode() {
    let fixture = Fixture::with(keyed(""));
    for (request, asked) in [
        (get("/"), "gzip"),
        (get("/").header("Range", "bytes=0-9"), "identity"),
        (Request::new("HEAD", HOST, "/"), "identity"),
    ] {
        let request = request.header("Accept-Encoding", "gzip, mystery, br");
        let seen = fixture.passes(Via::Tls, &request);
        assert_eq!(seen.headers.all("accept-encoding"), [asked]);
    }
}
