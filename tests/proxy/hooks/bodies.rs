//! Hooks that read the body.

use super::*;

const LIMIT: usize = 8 << 20;
const UNREADABLE: [&str; 3] = ["hook_denied", "hook_failed", "bad_request"];

fn reading() -> Fixture {
    let script = format!(
        r#"head -n 1 > $TEST/input
        if grep -q forbidden $TEST/input; then echo '{{"decision":"deny"}}'; else {SAY_ALLOW}; fi"#
    );
    scripted("body = true\ntimeout = '20s'", &script)
}

fn post(body: impl AsRef<[u8]>) -> Request {
    Request::post(HOST, "/", body).bearer(ALIAS)
}

#[test]
fn the_hook_reads_the_body_that_is_then_sent() {
    let fixture = reading();
    let chunked = |body| post(body).header("Transfer-Encoding", "chunked");
    fixture.refuses(
        Via::Tls,
        &chunked("4\r\nforb\r\n5\r\nidden\r\n0\r\n\r\n"),
        "hook_denied",
    );
    for via in Via::SECURE {
        fixture.refuses(via, &post("a forbidden word"), "hook_denied");
    }
    assert_eq!(
        fixture
            .passes(Via::Tls, &chunked("2\r\nfi\r\n2\r\nne\r\n0\r\n\r\n"))
            .body,
        b"fine"
    );
    let body = "two\nlines, \"quoted\", ü";
    assert_eq!(
        fixture.passes(Via::Http2, &post(body)).body,
        body.as_bytes()
    );
    let input: serde_json::Value = serde_json::from_str(&fixture.gate.home.read("input")).unwrap();
    assert_eq!(input["body"], body);
}

#[test]
fn a_binary_body_arrives_unchanged() {
    let data = pattern(100_000);
    assert!(reading().passes(Via::Tls, &post(&data)).body == data);
}

#[test]
fn a_compressed_body_is_read_decoded_and_sent_as_it_came() {
    let fixture = reading();
    for coding in ["gzip", "deflate", "br", "zstd"] {
        let packed = |word: &str| {
            post(encode(coding, word.repeat(40).as_bytes())).header("Content-Encoding", coding)
        };
        fixture.refuses(Via::Tls, &packed("forbidden "), "hook_denied");
        let seen = fixture.passes(Via::Tls, &packed("fine "));
        assert_eq!(
            (seen.body, seen.headers.all("content-encoding")),
            (packed("fine ").body, vec![coding])
        );
        assert!(fixture.gate.home.read("input").contains("fine fine"));
    }
}

#[test]
fn a_body_that_cannot_be_read_whole_is_refused() {
    let fixture = reading();
    let (fine, forbidden) = (
        encode("gzip", b"fine"),
        encode("gzip", &b"forbidden ".repeat(40)),
    );
    for (codings, body) in [
        (&["mystery"][..], b"fine".to_vec()),
        (&["gzip"], b"not gzip".to_vec()),
        (&["gzip"], fine[..fine.len() - 4].to_vec()),
        (&["gzip"], [&fine[..], &forbidden].concat()),
        (&["gzip"], [&fine[..], b"forbidden"].concat()),
        (
            &["deflate"],
            [&encode("deflate", b"fine")[..], b"forbidden"].concat(),
        ),
        (&["br"], [&encode("br", b"fine")[..], b"forbidden"].concat()),
        (
            &["zstd"],
            [
                encode("zstd", b"fine"),
                encode("zstd", &b"forbidden ".repeat(40)),
            ]
            .concat(),
        ),
        (&["gzip, gzip"], encode("gzip", &forbidden)),
        (&["identity", "gzip"], forbidden.clone()),
    ] {
        let request = codings.iter().fold(post(body), |request, coding| {
            request.header("Content-Encoding", coding)
        });
        fixture.refuses_for_any(Via::Tls, &request, &UNREADABLE);
    }
}

/// Each of these decodes to nothing, so the limit on what is decoded never ends the work.
#[test]
fn a_body_that_is_all_work_and_no_output_is_refused() {
    let fixture = reading();
    let nothing = encode("zstd", &encode("gzip", b"").repeat(1 << 16));
    for (coding, body) in [
        ("gzip, zstd", nothing.repeat(10_000)),
        ("br", encode("br", b"").repeat(1 << 20)),
    ] {
        let request = post(body).header("Content-Encoding", coding);
        fixture.refuses(Via::Tls, &request, "hook_failed");
    }
}

#[test]
fn the_limit_is_8_mib_after_decoding() {
    let fixture = reading();
    let packed = |size| post(encode("zstd", &vec![b'a'; size])).header("Content-Encoding", "zstd");
    // The first has no body yet: a declared length is enough to refuse it.
    let declared = post("").header("Content-Length", &(LIMIT * 10).to_string());
    for (via, request) in [
        (Via::Tls, declared),
        (Via::Http2, post(vec![b'a'; LIMIT + 1])),
        (Via::Tls, packed(LIMIT + 1)),
        (Via::Tls, packed(LIMIT * 10)),
    ] {
        let response = fixture.refuses_for_any(via, &request, &UNREADABLE);
        assert_mentions(&response.text(), &["8 MiB"]);
    }
    fixture.passes(Via::Tls, &packed(LIMIT));
}

#[test]
fn trailers_do_not_pass_unread() {
    let fixture = reading();
    let request = post("4\r\nfine\r\n0\r\nx-note: forbidden\r\n\r\n")
        .header("Transfer-Encoding", "chunked")
        .header("Trailer", "x-note");
    assert_ne!(fixture.send(Via::Tls, &request).status, 0);
    assert!(
        fixture
            .secure
            .requests()
            .iter()
            .all(|seen| seen.trailers.0.is_empty())
    );
}

#[test]
fn a_secret_in_the_body_never_reaches_the_hook() {
    let fixture = reading();
    fixture.refuses(Via::Tls, &post(SECRET), "secret_leak");
    let packed = encode(
        "gzip",
        format!("{} {SECRET}", "padding ".repeat(40)).as_bytes(),
    );
    fixture.refuses(
        Via::Tls,
        &post(packed).header("Content-Encoding", "gzip"),
        "secret_leak",
    );
    assert!(!fixture.gate.home.read("input").contains(SECRET));
}

#[test]
fn an_upgrade_gets_426_because_frames_would_pass_unread() {
    let fixture = reading();
    fixture.denial("upgrade", &UNREADABLE, || {
        assert_eq!(
            fixture.send(Via::Tls, &with_alias("/").websocket()).status,
            426
        );
    });
}
