//! `enforcement = "observe"`.

use egressgate::config::{Config, Layer, LayerKind};
use egressgate::policy::{Admission, RequestAttrs, Target, Verdict};

use crate::proxy::credentials::{ALIAS, SECRET, policy};
use crate::proxy::fixture::*;
use crate::support::*;

const OBSERVE: &str = "enforcement = 'observe'\n";

#[test]
fn what_the_allowlist_and_rules_refuse_passes_and_is_marked() {
    let f = Fixture::allowing(&format!(
        "{OBSERVE}approval_policy = 'on-request'
         network.denied_domains = ['denied.test']
         network.mode = 'limited'
         rules = [{{ hosts = ['{HOST}'], paths = ['/admin'], action = 'deny' }}]"
    ));
    assert_mentions(&f.gate.stderr(), &["NOT ENFORCING", "policy.toml"]);
    for via in Via::all() {
        for (request, would_deny) in [
            (get("/"), None),
            (Request::get("new.test", "/"), Some("not_allowed")),
            (Request::get("denied.test", "/"), Some("denied")),
            (get("/admin"), Some("denied")),
            (Request::post(HOST, "/", "x"), Some("method_not_allowed")),
        ] {
            f.passes(via, &request);
            let record = f.gate.last_decision();
            assert_eq!(record["decision"], "allow");
            assert_eq!(record["would_deny"].as_str(), would_deny, "{record}");
        }
    }
}

#[test]
fn credentials_hooks_and_the_host_check_still_refuse() {
    let more = "hooks = ['reads']\n[hooks.reads]\nmethods = ['GET']\nhosts = ['new.test']";
    let f = Fixture::with(Gate::with(&format!("{OBSERVE}{}", policy(more))).env("API_KEY", SECRET));
    let new = || Request::get("new.test", "/");
    for (request, reason) in [
        (new().bearer(ALIAS), "credential_misuse"),
        (new().bearer(SECRET), "secret_leak"),
        (Request::post(HOST, "/", "x").bearer(ALIAS), "hook_denied"),
        (Request::post("new.test", "/", "x"), "hook_denied"),
    ] {
        f.refuses(Via::Tls, &request, reason);
    }
    f.refusal("another Host", &["host_mismatch"], || {
        let mut wire = f.gate.open(Via::Tls, "new.test", f.secure.port).unwrap();
        wire.send(
            Request::get("other.test", "/")
                .port(f.secure.port)
                .origin_form(),
        )
        .response()
    });
}

#[test]
fn the_address_guard_still_refuses() {
    let f = Fixture::start(&format!("{OBSERVE}network.allowed_networks = []"));
    for host in ["127.0.0.1", "localhost", "new.test"] {
        let response = f.send(Via::Proxy, &Request::get(host, "/"));
        assert_eq!(response.reason(), Some("private_address"), "{host}");
    }
    f.plain.assert_untouched();
}

#[test]
fn a_reload_starts_enforcing() {
    let f = Fixture::start(OBSERVE);
    f.passes(Via::Tls, &get("/"));
    f.gate.write_policy("");
    assert_eq!(f.gate.home.run(&["reload"]).code, Some(0));
    f.refuses(Via::Proxy, &get("/"), "not_allowed");
}

fn stacked(managed: &str, user: &str) -> Config {
    let layers = [(LayerKind::User, user), (LayerKind::Managed, managed)];
    let layers = layers.map(|(kind, text)| Layer::from_text(kind, format!("{kind:?}"), text));
    Config::from_layers(layers.into()).unwrap()
}

fn passes(config: &Config, method: &str, host: &str) -> bool {
    let target = Target::parse(host, Some(443)).unwrap();
    let (method, path) = (method.parse().unwrap(), "/x".parse().unwrap());
    let request = RequestAttrs::new(target, method, path, &Default::default(), false);
    matches!(config.policy.judge(&request), Verdict::Allow(_))
}

#[test]
fn no_lower_layer_observes_its_way_round_the_managed_policy() {
    // The user's own denial is the more exact, and must not hide the managed one.
    let user = format!("{OBSERVE}network.denied_domains = ['a.bad.test', 'own.test']");
    for (managed, method, others_pass) in [
        ("network.denied_domains = ['*.bad.test']", "GET", true),
        (
            "rules = [{ hosts = ['*.bad.test'], paths = ['/x'], action = 'deny' }]",
            "GET",
            true,
        ),
        (
            "rules = [{ hosts = ['*.bad.test'], action = 'ask' }]",
            "GET",
            true,
        ),
        ("network.mode = 'limited'", "POST", true),
        ("managed_allowed_domains_only = true", "GET", false),
        ("enforcement = 'enforce'", "GET", false),
    ] {
        let config = stacked(managed, &user);
        for host in ["a.bad.test", "b.bad.test"] {
            assert!(!passes(&config, method, host), "{managed}: {host}");
        }
        for host in ["new.test", "own.test"] {
            assert_eq!(
                passes(&config, "GET", host),
                others_pass,
                "{managed}: {host}"
            );
        }
        let word = if others_pass {
            "NOT ENFORCING"
        } else {
            "is ignored"
        };
        assert_mentions(&config.warnings.join("\n"), &[word]);
    }
}

#[test]
fn nor_through_a_tunnel() {
    let user = format!("{OBSERVE}network.tunnel_domains = ['*:22']");
    let config = stacked("network.denied_domains = ['bad.test']", &user);
    let target = |text| Target::parse(text, None).unwrap();
    assert!(matches!(
        config.policy.judge_tunnel(&target("bad.test:22")),
        Verdict::Deny(_)
    ));
    assert!(matches!(
        config.policy.admit(&target("bad.test:443")),
        Admission::DenyAll(_)
    ));
    assert!(matches!(
        config.policy.judge_tunnel(&target("new.test:22")),
        Verdict::Allow(_)
    ));
}

#[test]
fn the_managed_policy_can_observe_its_own_rules_unless_the_user_enforces() {
    let managed = format!(
        "{OBSERVE}managed_allowed_domains_only = true\nnetwork.denied_domains = ['bad.test']"
    );
    for (user, expected) in [("", true), ("enforcement = 'enforce'", false)] {
        for host in ["bad.test", "new.test"] {
            assert_eq!(
                passes(&stacked(&managed, user), "GET", host),
                expected,
                "{user}"
            );
        }
    }
}
