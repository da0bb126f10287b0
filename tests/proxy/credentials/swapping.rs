//! Where an alias becomes the secret, and where it stays text.

use super::*;
use crate::proxy::fixture::*;
use crate::proxy::upgrades::websocket;
use crate::support::*;

#[test]
fn the_alias_is_swapped_bare_after_a_scheme_and_inside_basic() {
    let fixture = Fixture::with(keyed(""));
    let forms: [fn(&str) -> String; 6] = [
        |token| token.into(),
        |token| format!("Bearer {token}"),
        |token| format!("token {token}"),
        |token| basic("x-access-token", token),
        |token| basic(token, ""),
        |token| basic(token, "x-oauth-basic"),
    ];
    for via in Via::SECURE {
        for form in forms {
            let seen = fixture.passes(via, &get("/").header("Authorization", &form(ALIAS)));
            assert_eq!(seen.headers.all("authorization"), [form(SECRET)]);
            let decision = fixture.gate.last_decision();
            assert_eq!(decision["credentials"], serde_json::json!(["key"]));
            assert_eq!(decision["hooks"], serde_json::json!(["any"]));
        }
    }
    assert!(!(fixture.gate.log_text() + &fixture.gate.stderr()).contains(SECRET));
}

#[test]
fn a_websocket_handshake_gets_the_secret_and_its_messages_do_not() {
    let (report, reports) = std::sync::mpsc::channel();
    let origin = Origin::scripted(Speaks::TlsHttp1, move |mut wire| {
        use tokio_tungstenite::tungstenite::{WebSocket, protocol::Role};
        let (_, headers) = wire.head().unwrap();
        wire.send(crate::proxy::upgrades::SWITCHING);
        let message = WebSocket::from_raw_socket(wire, Role::Server, None)
            .read()
            .unwrap();
        report.send((headers, message)).unwrap();
    });
    let gate = keyed("").start();
    let mut socket = websocket(&gate, Via::Tls, get("/").port(origin.port).bearer(ALIAS));
    socket.send(ALIAS.into()).unwrap();
    let (headers, message) = reports.recv_timeout(PATIENCE).unwrap();
    assert_eq!(headers.all("authorization"), [format!("Bearer {SECRET}")]);
    assert_eq!(message, ALIAS.into());
}

#[test]
fn anywhere_else_an_alias_is_harmless_text() {
    let fixture = Fixture::with(keyed(""));
    let path = format!("/{ALIAS}?key={ALIAS}");
    for via in Via::all() {
        for host in [HOST, "other.test"] {
            let seen = fixture.passes(
                via,
                &Request::post(host, &path, ALIAS).header("X-Note", ALIAS),
            );
            assert_eq!((&*seen.path, &*seen.body), (&*path, ALIAS.as_bytes()));
            assert_eq!(seen.headers.all("x-note"), [ALIAS]);
        }
    }
    let seen = fixture.passes(
        Via::Tls,
        &Request::post(HOST, &path, ALIAS)
            .header("X-Note", ALIAS)
            .bearer(ALIAS),
    );
    assert_eq!(format!("{seen:?}").matches(SECRET).count(), 1);
    assert_eq!(seen.body, ALIAS.as_bytes());
}

#[test]
fn a_credential_may_name_its_own_header_and_query_parameter() {
    let fixture = Fixture::with(keyed("headers = ['X-Api-Key']\nquery = ['key']"));
    for via in [Via::Tls, Via::Http2] {
        let seen = fixture.passes(via, &get("/").header("x-api-key", ALIAS).bearer(ALIAS));
        assert_eq!(seen.headers.all("x-api-key"), [SECRET]);
        assert_eq!(
            seen.headers.all("authorization"),
            [format!("Bearer {ALIAS}")]
        );

        let seen = fixture.passes(via, &get(&format!("/?a=%2f&key={ALIAS}&note={ALIAS}")));
        assert_eq!(seen.path, format!("/?a=%2f&key={SECRET}&note={ALIAS}"));
    }
    assert!(!fixture.gate.log_text().contains(SECRET));
}

#[test]
fn a_secret_is_escaped_for_the_query() {
    let fixture =
        Fixture::with(keyed("query = ['key']").env("API_KEY", "real+secret/with&odd=signs"));
    let seen = fixture.passes(Via::Tls, &get(&format!("/?key={ALIAS}")));
    let pairs: Vec<_> = url::form_urlencoded::parse(&seen.path.as_bytes()[2..]).collect();
    assert_eq!(pairs, [("key".into(), "real+secret/with&odd=signs".into())]);
}

#[test]
fn a_request_without_the_alias_never_gets_the_secret() {
    let fixture = Fixture::with(keyed(""));
    let request = get("/").port(fixture.secure.port);
    let mut wire = fixture.gate.open(Via::Tls, HOST, request.port).unwrap();
    assert_eq!(
        wire.send(request.clone().bearer(ALIAS).origin_form())
            .response()
            .status,
        200
    );
    assert_eq!(wire.send(request.origin_form()).response().status, 200);
    assert_eq!(
        fixture.secure.last_request().headers.get("authorization"),
        None
    );
}

#[test]
fn the_connection_header_cannot_part_a_request_from_what_was_inspected() {
    let fixture = Fixture::with(keyed("required = true"));
    let response = fixture.send(
        Via::Tls,
        &get("/")
            .bearer(ALIAS)
            .header("Connection", "authorization, host"),
    );
    if response.status == 200 {
        let seen = fixture.secure.last_request();
        assert_eq!(
            seen.headers.all("authorization"),
            [format!("Bearer {SECRET}")]
        );
    } else {
        assert!(response.reason().is_some(), "{response:?}");
        fixture.secure.assert_untouched();
    }
}

#[test]
fn env_gives_a_random_alias_shaped_like_the_secret() {
    let secret = "ghp_abcdefghijklmnopqrstuvwxyz0123456789";
    let policy = policy("hooks = ['any']").replace(&format!("alias = '{ALIAS}'"), "");
    let aliases = [(); 2].map(|()| {
        let fixture = Fixture::with(Gate::with(&policy).env("API_KEY", secret));
        let script = r#"eval "$("$0" env)" && printf %s "$API_KEY""#;
        let mut shell = fixture.gate.home.command_for("sh");
        let alias =
            Outcome::of(shell.args(["-c", script, env!("CARGO_BIN_EXE_egressgate")])).stdout;
        assert!(
            alias.starts_with("ghp_") && alias.len() == secret.len() && alias != secret,
            "{alias}"
        );
        let seen = fixture.passes(Via::Tls, &get("/").bearer(&alias));
        assert_eq!(
            seen.headers.all("authorization"),
            [format!("Bearer {secret}")]
        );
        alias
    });
    assert_ne!(aliases[0], aliases[1]);
}
