//! What changes on the way through, and what must not.

use http::HeaderMap;
use http_body_util::BodyExt;

use crate::proxy::fixture::*;
use crate::proxy::rules::DIRECT;
use crate::support::*;

#[test]
fn the_path_and_query_are_forwarded_byte_for_byte() {
    let fixture = Fixture::start(ALLOW);
    for via in DIRECT {
        for path in [
            "/@scope%2fname",
            "/a//b/./c/../d",
            "/%7Euser/%e2%82%AC;v=1",
            "/?",
            "/x?a=%20+b&a=[1]|{2}",
        ] {
            assert_eq!(fixture.passes(via, &get(path)).path, path);
        }
    }
}

#[test]
fn a_url_without_a_path_asks_for_the_root() {
    let fixture = Fixture::start(ALLOW);
    assert_eq!(fixture.passes(Via::Proxy, &get("")).path, "/");
    assert_eq!(fixture.passes(Via::Proxy, &get("?a=b")).path, "/?a=b");
}

#[test]
fn fields_for_the_proxy_stop_at_the_proxy() {
    let fixture = Fixture::start(ALLOW);
    let request = get("/")
        .header("Proxy-Authorization", &basic("user", "password"))
        .header("Proxy-Connection", "keep-alive")
        .header("Keep-Alive", "timeout=5")
        .header("Accept", "a")
        .header("Accept", "b");
    let seen = fixture.passes(Via::Proxy, &request);
    let names: Vec<_> = seen.headers.0.iter().map(|(name, _)| name).collect();
    assert!(
        names
            .iter()
            .all(|name| ["host", "accept"].contains(&name.as_str())),
        "{names:?}"
    );
    assert_eq!(seen.headers.all("accept"), ["a", "b"]);
    assert_eq!(seen.authority, None, "an origin gets the origin form");
}

#[test]
fn http2_cookies_reach_an_http1_origin_as_one_field() {
    let (gate, origin) = (Gate::start(ALLOW), Origin::start(Speaks::TlsHttp1));
    let request = get("/")
        .port(origin.port)
        .header("cookie", "a=1")
        .header("cookie", "b=2");
    for request in [
        request.clone(),
        request.clone().header("host", &request.authority()),
    ] {
        assert_eq!(gate.send(Via::Http2, &request).status, 200);
        let seen = origin.last_request();
        assert_eq!(seen.headers.all("cookie"), ["a=1; b=2"]);
        assert_eq!(seen.headers.all("host"), [request.authority()]);
    }
}

#[test]
fn a_redirect_is_returned_and_never_followed() {
    let fixture = Fixture::start(ALLOW);
    let location = format!("http://unlisted.test:{}/", fixture.plain.port);
    let origin = replying(
        Speaks::Plain,
        format!(
            "HTTP/1.1 302 Found\r\nLocation: {location}\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nContent-Length: 0\r\n\r\n"
        ),
    );
    let response = fixture.send(Via::Proxy, &get("/").port(origin.port));
    assert_eq!(
        (response.status, response.headers.all("location")),
        (302, vec![&*location])
    );
    assert_eq!(response.headers.all("set-cookie"), ["a", "b"]);
    assert_eq!(fixture.gate.dns.lookups("unlisted.test"), 0);
    fixture.plain.assert_untouched();
}

#[test]
fn content_length_is_kept_in_both_directions_and_on_head() {
    let fixture = Fixture::start(ALLOW);
    for via in DIRECT {
        let upload = Request::post(HOST, "/", "four").header("Content-Length", "4");
        assert_eq!(
            fixture.send(via, &upload).headers.all("content-length"),
            ["5"]
        );
        assert_eq!(
            fixture
                .origin(via)
                .last_request()
                .headers
                .all("content-length"),
            ["4"]
        );

        let origin = replying(
            http1_for(via),
            "HTTP/1.1 200 OK\r\nContent-Length: 5000000000\r\n\r\n",
        );
        let response = fixture.send(via, &Request::new("HEAD", HOST, "/").port(origin.port));
        assert_eq!(
            response.headers.all("content-length"),
            ["5000000000"],
            "{via:?}"
        );
    }
}

#[test]
fn a_get_keeps_a_body_of_unknown_length() {
    let (gate, origin) = (Gate::start(ALLOW), Origin::start(Speaks::TlsHttp1));
    let chunked = get("/")
        .header("Transfer-Encoding", "chunked")
        .body("5\r\nquery\r\n0\r\n\r\n");
    for (via, request) in [(Via::Tls, chunked), (Via::Http2, get("/").body("query"))] {
        assert_eq!(gate.send(via, &request.port(origin.port)).status, 200);
        assert_eq!(origin.last_request().body, b"query", "{via:?}");
    }
}

#[test]
fn trailers_pass_in_both_directions_between_any_versions() {
    let gate = Gate::start(ALLOW);
    let trailers = || HeaderMap::from_iter([("x-sum".parse().unwrap(), "42".parse().unwrap())]);
    for speaks in [Speaks::Tls, Speaks::TlsHttp1] {
        let origin = Origin::answering(speaks, move |request| async move {
            let data = request.into_body().collect().await.unwrap().to_bytes();
            let frames = [
                hyper::body::Frame::data(data),
                hyper::body::Frame::trailers(trailers()),
            ];
            let body = http_body_util::StreamBody::new(futures_util::stream::iter(frames.map(Ok)));
            http::Response::builder()
                .header("trailer", "x-sum")
                .body(body.boxed_unsync())
                .unwrap()
        });
        let request = Request::post(HOST, "/", "")
            .port(origin.port)
            .header("te", "trailers")
            .header("trailer", "x-sum");

        let client = gate.open_http2(Via::Http2, HOST, origin.port).unwrap();
        let mut stream = client.start(&request, false);
        stream.upload.send_data("data".into(), false).unwrap();
        stream.upload.send_trailers(trailers()).unwrap();
        let head = stream.response_head();
        let over_http2 = stream.finish(head);
        let chunked = request
            .header("Transfer-Encoding", "chunked")
            .body("4\r\ndata\r\n0\r\nx-sum: 42\r\n\r\n");

        for response in [over_http2, gate.send(Via::Tls, &chunked)] {
            assert_eq!(response.text(), "data", "{speaks:?}: {response:?}");
            assert_eq!(
                response.trailers.all("x-sum"),
                ["42"],
                "{speaks:?}: {response:?}"
            );
        }
        for seen in origin.requests() {
            assert_eq!(seen.trailers.all("x-sum"), ["42"], "{speaks:?}");
        }
    }
}

#[test]
fn a_trailers_only_response_stays_one_frame() {
    let origin = Origin::answering(Speaks::Tls, |_| async {
        http::Response::builder()
            .header("grpc-status", "5")
            .body(full(""))
            .unwrap()
    });
    let gate = Gate::start(ALLOW);
    let client = gate.open_http2(Via::Http2, HOST, origin.port).unwrap();
    let request = Request::post(HOST, "/", "")
        .port(origin.port)
        .header("te", "trailers");
    let mut stream = client.start(&request, true);
    assert_eq!(stream.response_head().headers.all("grpc-status"), ["5"]);
    assert!(stream.has_ended());
    assert_eq!(origin.last_request().headers.all("te"), ["trailers"]);
}

#[test]
fn continue_is_sent_only_for_a_request_that_passed() {
    let fixture = Fixture::start(ALLOW);
    let ask = |host| {
        let request = Request::post(host, "/", "")
            .header("Expect", "100-continue")
            .header("Content-Length", "4");
        let mut wire = fixture.gate.dial();
        wire.send(request.port(fixture.plain.port).absolute_form());
        wire
    };
    fixture.refusal("expect", &["not_allowed"], || {
        ask("unlisted.test").response_head()
    });

    let mut wire = ask(HOST);
    assert_eq!(wire.response_head().status, 100);
    assert_eq!(wire.send("data").response().text(), "hello");
    assert_eq!(fixture.plain.last_request().body, b"data");
}

#[test]
fn unusual_but_valid_responses_arrive() {
    let gate = Gate::start(ALLOW);
    let many_fields = "Set-Cookie: a=b\r\n".repeat(150);
    let long_field = "x".repeat(12_000);
    for (reply, status, body) in [
        (
            "HTTP/1.0 200 OK\r\n\r\nuntil close".to_owned(),
            200,
            "until close",
        ),
        ("HTTP/1.1 204 No Content\r\n\r\n".into(), 204, ""),
        (
            "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n".into(),
            304,
            "",
        ),
        (
            "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok".into(),
            200,
            "ok",
        ),
        (
            format!("HTTP/1.1 200 OK\r\n{many_fields}Content-Length: 2\r\n\r\nok"),
            200,
            "ok",
        ),
        (
            format!("HTTP/1.1 200 OK\r\nLong: {long_field}\r\nContent-Length: 2\r\n\r\nok"),
            200,
            "ok",
        ),
    ] {
        for via in DIRECT {
            let origin = replying(http1_for(via), &reply);
            let response = gate.send(via, &get("/").port(origin.port));
            let got = (response.status, response.text(), response.cut_short);
            assert_eq!(got, (status, body.into(), false), "{via:?} {reply:.40}");
        }
    }
}
