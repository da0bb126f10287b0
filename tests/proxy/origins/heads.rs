//! Targets and headers that real clients and servers send.

use super::curl;
use crate::proxy::fixture::*;
use crate::proxy::rules::DIRECT;
use crate::support::*;

#[test]
fn a_target_with_raw_quotes_or_angle_brackets_is_forwarded() {
    if !has_program("curl") {
        return;
    }
    let fixture = Fixture::start(ALLOW);
    for (scheme, version, origin) in [
        ("http", "--http1.1", &fixture.plain),
        ("https", "--http1.1", &fixture.secure),
        ("https", "--http2", &fixture.secure),
    ] {
        let (sent, arrived): (Vec<_>, Vec<_>) = [
            ("/search?q=stars:>100", "/search?q=stars:%3E100"),
            ("/query?q=up{job=\"api\"}", "/query?q=up{job=%22api%22}"),
            ("/a<b>`c`/\"d\"?e=`f`|^", "/a%3Cb%3E%60c%60/\"d\"?e=`f`|^"),
        ]
        .into_iter()
        .unzip();
        // One connection carries them all.
        let url = |target| format!("{scheme}://{HOST}:{}{target}", origin.port);
        let urls = Vec::from_iter(sent.into_iter().map(url));
        let args = Vec::from_iter(urls.iter().map(String::as_str).chain([version]));
        let before = origin.requests().len();
        let outcome = curl(&fixture.gate, &args);
        assert_eq!(outcome.stdout, "hello".repeat(3), "{version}: {outcome:?}");
        let seen = origin.requests().into_iter().skip(before);
        assert_eq!(Vec::from_iter(seen.map(|seen| seen.path)), arrived);
    }
}

#[test]
fn rules_judge_such_a_target_like_any_other() {
    let rule = "[[rules]]\nhosts = ['allowed.test:*']\npaths = ['/admin/**']\naction = 'deny'";
    let fixture = Fixture::allowing(rule);
    for target in ["/admin/<x>", "/admin/x?q=\"y\"", "/<a>/../admin/x"] {
        fixture.refuses(Via::Tls, &get(target), "denied");
    }
}

#[test]
fn a_forwarding_header_cannot_name_another_host() {
    let fixture = Fixture::start(ALLOW);
    for via in DIRECT {
        let own = format!("{HOST}:{}", fixture.origin(via).port);
        for (name, value, passes) in [
            ("X-Forwarded-Host", own.clone(), true),
            ("X-Forwarded-Host", "other.test".into(), false),
            ("X-Forwarded-Host", format!("{own}, other.test"), false),
            ("X_Forwarded_Host", "other.test".into(), false),
            ("X-Host", "other.test".into(), false),
            ("Forwarded", format!("for=192.0.2.1;host=\"{own}\""), true),
            ("Forwarded", "for=localhost;proto=https".into(), true),
            ("Forwarded", "for=192.0.2.1; HOST=other.test".into(), false),
            (
                "Forwarded",
                format!("host=\"{own}\", host=other.test"),
                false,
            ),
            ("Forwarded", "for=\"x host=other.test\"".into(), false),
        ] {
            let seen = fixture.passes(via, &get("/").header(name, &value));
            let expected = passes.then_some(value.as_str());
            assert_eq!(seen.headers.get(name), expected, "{via:?} {name}");
        }
    }
}

#[test]
fn an_http2_client_accepts_the_lengths_that_an_http1_client_would() {
    if !has_program("curl") {
        return;
    }
    let gate = Gate::start(ALLOW);
    for (reply, body) in [
        (
            "200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok",
            "ok",
        ),
        ("200 OK\r\nContent-Length: 2, 2\r\n\r\nok", "ok"),
        ("204 No Content\r\nContent-Length: 2\r\n\r\n", ""),
        (
            "304 Not Modified\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\n",
            "",
        ),
    ] {
        let origin = replying(Speaks::TlsHttp1, format!("HTTP/1.1 {reply}"));
        let outcome = curl(
            &gate,
            &["--http2", &format!("https://{HOST}:{}/", origin.port)],
        );
        assert_eq!(
            (outcome.code, &*outcome.stdout),
            (Some(0), body),
            "{outcome:?}"
        );
    }
}
