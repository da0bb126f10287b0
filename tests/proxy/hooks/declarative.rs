//! Hooks that list methods and paths, and the ways round a hook that must not exist.

use super::*;
use crate::proxy::rules::DISGUISES;

const PUBLIC_READS: &str = "methods = ['GET']\npaths = ['/public/**']\n";

#[test]
fn no_ingress_or_spelling_reaches_the_secret_without_the_hook() {
    let fixture = Fixture::with(guarded(PUBLIC_READS));
    for via in Via::SECURE {
        for host in [HOST, "ALLOWED.test", "allowed.test."] {
            for (method, path) in [("GET", "/secret"), ("POST", "/public/a")] {
                let response = fixture.refuses(
                    via,
                    &Request::new(method, host, path).bearer(ALIAS),
                    "hook_denied",
                );
                assert_eq!(
                    response.headers.all("x-proxy-error"),
                    ["blocked-by-mitm-hook"]
                );
            }
        }
    }
    fixture.refuses(Via::Tls, &with_alias("/secret").websocket(), "hook_denied");
    fixture.refuses(
        Via::Tls,
        &get("/secret").header("Authorization", &basic("user", ALIAS)),
        "hook_denied",
    );
    let overridden = with_alias("/public/a").header("X-HTTP-Method-Override", "DELETE");
    fixture.refuses(Via::Tls, &overridden, "hook_denied");
    fixture.passes(Via::Tls, &with_alias("/public/a"));
}

#[test]
fn no_disguised_path_passes_a_hook() {
    let fixture = Fixture::with(guarded(PUBLIC_READS));
    for path in DISGUISES {
        fixture.refuses_for_any(
            Via::Http2,
            &with_alias(path),
            &["hook_denied", "bad_request"],
        );
    }
}

#[test]
fn a_connection_that_passed_once_is_inspected_again() {
    let fixture = Fixture::with(guarded(PUBLIC_READS));
    let port = fixture.secure.port;
    let mut wire = fixture.gate.open(Via::Tls, HOST, port).unwrap();
    let mut over_http1 = |path| {
        wire.send(with_alias(path).port(port).origin_form())
            .response()
    };
    assert_eq!(over_http1("/public/a").status, 200);
    fixture.refusal("HTTP/1.1", &["hook_denied"], || over_http1("/secret"));

    let client = fixture.gate.open_http2(Via::Http2, HOST, port).unwrap();
    assert_eq!(client.send(&with_alias("/public/a").port(port)).status, 200);
    fixture.refusal("HTTP/2", &["hook_denied"], || {
        client.send(&with_alias("/secret").port(port))
    });
}

#[test]
fn a_credentials_hook_leaves_other_requests_alone() {
    Fixture::with(guarded(PUBLIC_READS)).passes(Via::Tls, &get("/secret"));
}

#[test]
fn a_hook_with_hosts_inspects_every_request_to_them() {
    let fixture = Fixture::allowing(&format!(
        "[hooks.check]\nhosts = ['allowed.test']\n{PUBLIC_READS}"
    ));
    for via in Via::all() {
        fixture.refuses(via, &get("/secret"), "hook_denied");
    }
    fixture.passes(Via::Proxy, &get("/public/a"));
}

#[test]
fn a_hook_can_only_refuse() {
    let fixture = Fixture::start(&format!(
        "[hooks.check]\nhosts = ['allowed.test:*']\n{PUBLIC_READS}"
    ));
    fixture.refuses(Via::Proxy, &get("/public/a"), "not_allowed");
}

#[test]
fn every_hook_of_a_credential_must_pass() {
    let policy = policy(
        "hooks = ['reads', 'public']\n[hooks.reads]\nmethods = ['GET']\n[hooks.public]\npaths = ['/public/**']",
    );
    let fixture = Fixture::with(Gate::with(&policy).env("API_KEY", SECRET));
    fixture.refuses(Via::Tls, &with_alias("/secret"), "hook_denied");
    fixture.refuses(
        Via::Tls,
        &Request::post(HOST, "/public/a", "").bearer(ALIAS),
        "hook_denied",
    );
    fixture.passes(Via::Tls, &with_alias("/public/a"));
}

const SECOND_ALIAS: &str = "sk-alias-second-0000000000000002";

/// A second credential whose hook passes everything.
fn with_second(secret: &str, host: &str) -> Fixture {
    let setup = guarded(&format!(
        "{PUBLIC_READS}
         [credentials.second]
         env = 'SECOND_KEY'
         alias = '{SECOND_ALIAS}'
         hosts = ['{host}:*']
         headers = ['authorization', 'x-second']
         hooks = ['any']"
    ));
    Fixture::with(setup.env("SECOND_KEY", secret))
}

#[test]
fn two_credentials_on_one_host_each_keep_their_own_hooks() {
    let second_secret = "sk-second-5555555555aaaaaaaaaa";
    let fixture = with_second(second_secret, HOST);
    fixture.refuses(Via::Tls, &with_alias("/secret"), "hook_denied");
    fixture.refuses(
        Via::Tls,
        &with_alias("/secret").header("x-second", SECOND_ALIAS),
        "hook_denied",
    );
    let hidden_in_basic = get("/secret").header("Authorization", &basic(ALIAS, SECOND_ALIAS));
    fixture.refuses_for_any(
        Via::Tls,
        &hidden_in_basic,
        &["hook_denied", "credential_misuse", "foreign_credential"],
    );

    let seen = fixture.passes(Via::Tls, &get("/secret").bearer(SECOND_ALIAS));
    assert_eq!(
        seen.headers.all("authorization"),
        [format!("Bearer {second_secret}")]
    );
    let seen = fixture.passes(
        Via::Tls,
        &with_alias("/public/a").header("x-second", SECOND_ALIAS),
    );
    assert_eq!(
        seen.headers.all("authorization"),
        [format!("Bearer {SECRET}")]
    );
    assert_eq!(seen.headers.all("x-second"), [second_secret]);
}

#[test]
fn two_credentials_with_one_secret_do_not_lend_each_other_their_hooks() {
    let fixture = with_second(SECRET, "other.test");
    fixture.refuses(Via::Tls, &with_alias("/secret"), "hook_denied");
    fixture.refuses(
        Via::Tls,
        &get("/secret").bearer(SECOND_ALIAS),
        "credential_misuse",
    );
    fixture.refuses(
        Via::Tls,
        &Request::get("other.test", "/").bearer(ALIAS),
        "credential_misuse",
    );
    fixture.passes(
        Via::Tls,
        &Request::get("other.test", "/").bearer(SECOND_ALIAS),
    );
}
