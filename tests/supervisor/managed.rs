//! Approvals beneath the managed policy. Each test has an /etc of its own, in a mount namespace.

use std::fs;

use crate::supervisor::fixture::*;
use crate::support::namespace;

const MANAGED: &str = "/etc/egressgate/requirements.toml";

/// Whether the test is in its namespace, where it may write the managed policy.
fn enter() -> bool {
    let is_inside = namespace::enter();
    if is_inside {
        namespace::mount(&["-t", "tmpfs", "tmpfs", "/etc"]);
        fs::create_dir("/etc/egressgate").unwrap();
    }
    is_inside
}

#[test]
fn a_new_managed_policy_outranks_an_approval_at_a_reload_and_at_a_resume() {
    if !enter() {
        return;
    }
    for (managed, reason) in [
        ("network.denied_domains = ['new.test']", "denied"),
        ("managed_allowed_domains_only = true", "not_allowed"),
        ("approval_policy = 'never'", "not_allowed"),
    ] {
        fs::write(MANAGED, "").unwrap();
        let mut fixture = Fixture::asking("");
        let (mut wire, id) = fixture.ask(get("/"));
        fixture.ok(&["approve", &id, "--for", "session"]);
        assert_eq!(wire.response().status, 200);

        fs::write(MANAGED, managed).unwrap();
        fixture.ok(&["reload"]);
        assert_refused(&fixture.send(get("/")), reason);
        fixture.resume(fixture.status()["session"].as_str().unwrap());
        assert_refused(&fixture.send(get("/")), reason);
    }
}

#[test]
fn the_managed_review_policy_takes_the_place_of_the_users() {
    if !enter() {
        return;
    }
    fs::write(MANAGED, "guardian_policy_config = 'Company rules.'").unwrap();
    let fixture = Fixture::reviewed("auto_review.policy = 'Anything goes.'");
    fixture.send(get("/"));
    let policy = fixture.reviews()[0]["review"]["policy"].to_string();
    assert_mentions(&policy, &["Irreversible damage", "Company rules."]);
    assert!(!policy.contains("Anything goes."));
}
