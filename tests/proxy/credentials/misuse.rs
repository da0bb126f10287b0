//! An alias in the wrong place, and a stranger's key in the right one.

use super::*;
use crate::proxy::fixture::*;
use crate::support::*;

const FOREIGN: &str = "sk-someone-elses-key-0123456789";

#[test]
fn an_alias_is_refused_at_another_host() {
    let fixture = Fixture::with(keyed("query = ['key']"));
    let other = |path: &str| Request::get("other.test", path);
    for via in Via::all() {
        fixture.refuses(via, &other("/").bearer(ALIAS), "credential_misuse");
        fixture.refuses(
            via,
            &other("/").header("Authorization", &basic("user", ALIAS)),
            "credential_misuse",
        );
        fixture.refuses(via, &other(&format!("/?key={ALIAS}")), "credential_misuse");
    }
}

#[test]
fn an_alias_is_refused_on_a_port_that_is_not_the_credentials() {
    let policy =
        policy("hooks = ['any']").replace("hosts = ['allowed.test:*']", "hosts = ['allowed.test']");
    let fixture = Fixture::with(Gate::with(&policy).env("API_KEY", SECRET));
    fixture.refuses(Via::Tls, &get("/").bearer(ALIAS), "credential_misuse");
}

#[test]
fn an_alias_is_refused_without_tls_and_in_a_trace() {
    let fixture = Fixture::with(keyed(""));
    for via in Via::PLAIN {
        let response = fixture.refuses(via, &get("/").bearer(ALIAS), "credential_misuse");
        assert_eq!(response.headers.all("x-proxy-error"), ["blocked-by-policy"]);
    }
    for via in Via::SECURE {
        fixture.refuses(
            via,
            &Request::new("TRACE", HOST, "/").bearer(ALIAS),
            "credential_misuse",
        );
        let disguised = get("/")
            .bearer(ALIAS)
            .header("X-HTTP-Method-Override", "TRACE");
        fixture.refuses(via, &disguised, "credential_misuse");
    }
}

#[test]
fn a_plain_target_inside_tls_does_not_send_the_secret_in_the_clear() {
    let fixture = Fixture::with(keyed(""));
    let request = get(&format!("http://{HOST}:{}/", fixture.plain.port)).port(fixture.plain.port);
    assert_ne!(fixture.send(Via::Tls, &request.bearer(ALIAS)).status, 200);
    assert!(fixture.plain.requests().is_empty());
}

#[test]
fn the_secret_goes_only_over_verified_tls() {
    let gate = keyed("").start();
    for speaks in [
        Speaks::TlsFromUnknownCa,
        Speaks::TlsForAnotherName,
        Speaks::Plain,
    ] {
        let origin = Origin::start(speaks);
        let response = gate.send(Via::Tls, &get("/").port(origin.port).bearer(ALIAS));
        assert_eq!(response.status, 502, "{speaks:?}");
        assert!(origin.requests().is_empty() && !response.text().contains(SECRET));
    }
}

#[test]
fn a_credential_grants_no_access_by_itself() {
    let policy = policy("hooks = ['any']").replace("['allowed.test:*', 'other.test:*']", "[]");
    let fixture = Fixture::with(Gate::with(&policy).env("API_KEY", SECRET));
    fixture.refuses(Via::Tls, &get("/").bearer(ALIAS), "not_allowed");
}

#[test]
fn a_strangers_key_is_refused_at_the_credentials_host_only() {
    let fixture = Fixture::with(keyed("query = ['key']"));
    for via in Via::all() {
        fixture.refuses(via, &get("/").bearer(FOREIGN), "foreign_credential");
        fixture.refuses(
            via,
            &get("/").header("Authorization", &basic("user", FOREIGN)),
            "foreign_credential",
        );
        fixture.refuses(via, &get(&format!("/?key={FOREIGN}")), "foreign_credential");
        fixture.refuses(
            via,
            &get(&format!("/?k%65y={FOREIGN}")),
            "foreign_credential",
        );
    }
    fixture.passes(Via::Tls, &get("/"));
    fixture.passes(Via::Tls, &Request::get("other.test", "/").bearer(FOREIGN));
}

#[test]
fn an_alias_does_not_carry_a_strangers_key_past_the_check() {
    let fixture = Fixture::with(keyed("query = ['key']"));
    for via in [Via::Tls, Via::Http2] {
        for request in [
            get("/").bearer(ALIAS).bearer(FOREIGN),
            get("/").bearer(FOREIGN).bearer(ALIAS),
            get("/").bearer(ALIAS).bearer(ALIAS),
            get("/").bearer(&format!("{FOREIGN}, Bearer {ALIAS}")),
            get("/").bearer(&format!("{FOREIGN} {ALIAS}")),
            get("/").bearer(&format!("{ALIAS}x")),
            get(&format!("/?key={ALIAS}&key={FOREIGN}")),
            get(&format!("/?key={FOREIGN}")).bearer(ALIAS),
        ] {
            fixture.refuses_for_any(via, &request, &["foreign_credential", "credential_misuse"]);
        }
    }
}

#[test]
fn a_required_credential_refuses_requests_without_it() {
    let fixture = Fixture::with(keyed("required = true"));
    for via in Via::all() {
        fixture.refuses_for_any(via, &get("/"), &["foreign_credential", "credential_misuse"]);
    }
    fixture.passes(Via::Tls, &get("/").bearer(ALIAS));
}

#[test]
fn a_credential_can_admit_tokens_that_its_host_issues() {
    let fixture = Fixture::with(keyed("allow_foreign = true"));
    let reasons = ["foreign_credential", "credential_misuse"];
    fixture.refuses_for_any(Via::Tls, &get("/").bearer(ALIAS).bearer(FOREIGN), &reasons);
    let seen = fixture.passes(Via::Tls, &get("/").bearer(FOREIGN));
    assert_eq!(
        seen.headers.all("authorization"),
        [format!("Bearer {FOREIGN}")]
    );
}
