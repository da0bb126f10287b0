//! `approve --for always`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::supervisor::fixture::*;

#[test]
fn the_entry_joins_the_file_of_config_and_its_comments_stay() {
    let setup = Gate::with(ASKS);
    let policy = format!("# Mine.\n{}# The end.\n", setup.home.read("policy.toml"));
    let mut fixture = Fixture::with(setup.file("policy.toml", &policy));
    let (mut wire, id) = fixture.ask(get("/"));
    assert_mentions(
        &fixture.ok(&["approve", &id, "--for", "always"]),
        &["policy.toml"],
    );
    assert_eq!(wire.response().status, 200);
    assert_eq!(fixture.send(get("/again")).status, 200);
    let entry = format!("allowed_domains = [\"new.test:{}\"]\n", fixture.origin.port);
    assert_eq!(
        fixture
            .gate
            .home
            .read("policy.toml")
            .replacen(&entry, "", 1),
        policy
    );

    fixture.gate.restart();
    assert_eq!(fixture.send(get("/")).status, 200);
    assert_eq!(fixture.gate.last_decision()["reason"], "allowed");
}

#[test]
fn without_config_it_joins_the_users_file_and_a_link_stays_a_link() {
    if !succeeds("curl", std::process::Command::new("curl").arg("--version")) {
        return;
    }
    let (setup, origin) = (Gate::with(ASKS), Origin::start(Speaks::Plain));
    let home = &setup.home;
    let real = home.write("dotfiles/gate.toml", home.read("policy.toml"));
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    let link = home.write("config/egressgate/origin-ca.pem", origin_ca_pem());
    let link = link.with_file_name("config.toml");
    std::os::unix::fs::symlink(&real, &link).unwrap();

    let fetch = format!("curl -sf http://{NEW}:{}/", origin.port);
    let mut run = Run::begin(home, &["--no-isolation"], &fetch);
    let id = id_of(&await_pending(home, 1)[0]);
    assert_mentions(
        &ok(home, &["approve", &id, "--for", "always"]),
        &["config.toml"],
    );
    run.await_script();
    assert_eq!(origin.requests().len(), 1);
    assert!(link.is_symlink());
    assert_mentions(&home.read("dotfiles/gate.toml"), &[NEW]);
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_request_that_no_rule_allows_becomes_a_rule_for_itself() {
    let fixture =
        Fixture::asking("rules = [{ hosts = ['new.test:*'], paths = ['/a'], action = 'allow' }]");
    let (mut wire, id) = fixture.ask(get("/**"));
    fixture.fails(&["approve", &id, "--for", "always"], &["just this request"]);
    fixture.ok(&["deny", &id]);
    wire.response();

    let (_wire, id) = fixture.ask(Request::post(NEW, "/b", "x"));
    fixture.ok(&["approve", &id, "--for", "always"]);
    fixture.ok(&["reload"]);
    assert_eq!(fixture.send(Request::post(NEW, "/b", "x")).status, 200);
    assert_eq!(fixture.gate.last_decision()["reason"], "allowed");
    fixture.ask(get("/b"));
}

#[test]
fn taking_the_entry_out_and_reloading_takes_the_approval_back() {
    let fixture = Fixture::asking("");
    let (mut wire, id) = fixture.ask(get("/"));
    fixture.ok(&["approve", &id, "--for", "always"]);
    wire.response();
    fixture.gate.write_policy(ASKS);
    fixture.ok(&["reload"]);
    fixture.ask(get("/"));
}

#[test]
fn a_file_that_cannot_take_the_entry_leaves_the_question_open() {
    let fixture = Fixture::asking("");
    let (_wire, id) = fixture.ask(get("/"));
    fixture.gate.home.write("policy.toml", "[network");
    fixture.fails(
        &["approve", &id, "--for", "always"],
        &["policy.toml", "TOML"],
    );
    assert_eq!(fixture.gate.home.read("policy.toml"), "[network");
    fixture.await_pending(1);
    fixture.gate.dns.assert_untouched();
}
