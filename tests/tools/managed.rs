//! The managed policy. Each test has an empty /etc of its own, in a private mount namespace.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::namespace;
use crate::support::{Gate, Home, Origin, Outcome, Request, Speaks, UpstreamProxy, Via};
use crate::tools::config::found;
use crate::tools::{BINARY, expect};

const MANAGED: &str = "/etc/egressgate/requirements.toml";
const USER: &str = "config/egressgate/config.toml";

/// Whether the test is in its namespace, where `policy` is now the managed one.
pub fn manage(policy: &str) -> bool {
    let is_inside = namespace::enter();
    if is_inside {
        namespace::mount(&["-t", "tmpfs", "tmpfs", "/etc"]);
        fs::create_dir("/etc/egressgate").unwrap();
        fs::write(MANAGED, policy).unwrap();
    }
    is_inside
}

fn with_user_policy(policy: &str) -> Home {
    let home = Home::new();
    home.write(USER, policy);
    home
}

fn write_hook(name: &str, decision: &str) {
    let script =
        format!("read -r line; echo '{{\"decision\":\"{decision}\",\"reason\":\"by {name}\"}}'");
    fs::write(format!("/etc/egressgate/{name}"), script).unwrap();
}

#[test]
fn its_denials_hold_against_every_layer_and_are_never_put_to_a_reviewer() {
    if !manage(
        "network.denied_domains = ['**.bad.test', '127.0.0.9']\n\
                [[rules]]\nhosts = ['a.test']\npaths = ['/admin/**']\naction = 'deny'",
    ) {
        return;
    }
    let origin = Origin::start(Speaks::Tls);
    let policy = "approval_policy = 'on-request'\n\
                  [network]\nallowed_domains = ['*:*']\ntunnel_domains = ['*.test:*']\n\
                  [[rules]]\nhosts = ['a.test:*', 'bad.test:*']\naction = 'allow'";
    let gate = Gate::with(policy)
        .args(&["--allow", "www.bad.test:*"])
        .start();
    for (host, path) in [
        ("bad.test", "/"),
        ("www.bad.test", "/"),
        ("127.0.0.9", "/"),
        ("a.test", "/admin/x"),
    ] {
        let response = gate.send(Via::Tls, &Request::get(host, path).port(origin.port));
        assert_eq!(response.reason(), Some("denied"), "{host}");
        assert!(
            gate.last_decision()["rule"]
                .as_str()
                .unwrap()
                .contains(MANAGED)
        );
    }
    origin.assert_untouched();
    gate.dns.assert_untouched();
    assert_eq!(
        gate.send(Via::Tls, &Request::get("a.test", "/").port(origin.port))
            .status,
        200
    );

    let home = with_user_policy("network.allowed_domains = ['bad.test']");
    home.write("egressgate.toml", "network.allowed_domains = ['bad.test']");
    expect(home.run(&["trust", "--yes"]), 0, &[]);
    expect(home.run(&["check", "bad.test"]), 1, &[MANAGED]);
}

#[test]
fn with_managed_domains_only_no_other_layer_grants_but_each_may_deny() {
    if !manage(
        "managed_allowed_domains_only = true\nnetwork.allowed_domains = ['a.test', 'b.test']",
    ) {
        return;
    }
    let home = with_user_policy(
        "approval_policy = 'on-request'
        sandbox.allowed_unix_sockets = ['docker.sock']
        rules = [{ hosts = ['rule.test'], action = 'allow' }, { hosts = ['ask.test'], action = 'ask' }]
        [network]
        allowed_domains = ['own.test']
        denied_domains = ['b.test']
        tunnel_domains = ['a.test']
        allowed_networks = ['10.0.0.0/8']",
    );
    for host in [
        "own.test",
        "rule.test",
        "ask.test",
        "flag.test",
        "github.com",
        "other.test",
        "b.test",
    ] {
        let args = ["check", "--allow", "flag.test", "--preset", "github", host];
        expect(home.run(&args), 1, &["deny "]);
    }
    expect(home.run(&["check", "a.test"]), 0, &["allow GET"]);
    expect(
        home.run(&["check"]),
        0,
        &["is ignored", "managed_allowed_domains_only"],
    );
    assert_eq!(
        found(&home, &["network.allowed_"]),
        ["\"a.test\" managed", "\"b.test\" managed"]
    );
    for ignored in ["tunnel_domains", "rule.test", "docker"] {
        assert!(found(&home, &[ignored]).is_empty(), "{ignored}");
    }
}

#[test]
fn it_restricts_the_approval_policy_and_the_reviewer() {
    if !manage("allowed_approval_policies = ['never']") {
        return;
    }
    let home = with_user_policy("approval_policy = 'on-request'");
    let words = ["config.toml:1", "allowed_approval_policies", MANAGED];
    expect(home.run(&["serve", "--listen", "127.0.0.1:0"]), 2, &words);

    fs::write(
        MANAGED,
        "allowed_approval_policies = ['on-request']\nallowed_approvals_reviewers = ['user']",
    )
    .unwrap();
    home.write(USER, "");
    expect(home.run(&["check", "a.test"]), 1, &["ask "]);
    assert_eq!(
        found(&home, &["approval_policy"]),
        ["\"on-request\" managed"]
    );
    home.write(
        USER,
        "approvals_reviewer = 'auto_review'\nauto_review.command = ['true']",
    );
    expect(home.run(&["check"]), 2, &["allowed_approvals_reviewers"]);
}

#[test]
fn its_review_policy_replaces_the_users() {
    if !manage("guardian_policy_config = 'theirs'") {
        return;
    }
    let home = with_user_policy("[auto_review]\ncommand = ['true']\npolicy = 'mine'");
    assert!(found(&home, &["mine"]).is_empty());
    let sources = egressgate::config::Sources {
        config: Some(home.path(USER)),
        ..Default::default()
    };
    assert_eq!(
        egressgate::internals::review_policy(sources.load().unwrap()).unwrap(),
        "theirs"
    );
}

#[test]
fn a_mandatory_hook_cannot_be_replaced_or_tunnelled_past() {
    if !manage("[hooks.audit]\nhosts = ['*']\ncommand = ['sh', 'audit.sh']") {
        return;
    }
    write_hook("audit.sh", "deny");
    let origin = Origin::start(Speaks::Tls);
    let network = "[network]\nallowed_domains = ['a.test:*', '127.0.0.1:*']";
    let gate = Gate::start(&format!(
        "{network}\ntunnel_domains = ['*:*']\n[hooks.audit]\nmethods = ['GET']"
    ));
    for host in ["a.test", "127.0.0.1"] {
        let response = gate.send(Via::Tls, &Request::get(host, "/").port(origin.port));
        assert!(
            response.text().contains("by audit.sh"),
            "{}",
            response.text()
        );
    }
    origin.assert_untouched();
    let exact = Gate::with(&format!("{network}\ntunnel_domains = ['a.test']"));
    expect(
        exact.fail_to_start(),
        2,
        &["[hooks.audit] needs it inspected"],
    );
}

#[test]
fn with_managed_hooks_only_no_other_hook_program_runs() {
    if !manage("allow_managed_hooks_only = true\n[hooks.theirs]\ncommand = ['sh', 'ok.sh']") {
        return;
    }
    write_hook("ok.sh", "allow");
    let own = Gate::with("[hooks.own]\nhosts = ['*']\ncommand = ['true']");
    expect(
        own.fail_to_start(),
        2,
        &["hook `own`", "allow_managed_hooks_only"],
    );
    expect(
        Home::new().run(&["check"]),
        0,
        &["hook `theirs` inspects nothing"],
    );
    let credential = "hooks.get.methods = ['GET']\n\
                      credentials.c = { env = 'C', hosts = ['a.test'], hooks = ['get', 'theirs'] }";
    assert!(!expect(with_user_policy(credential).run(&["check"]), 0, &[]).contains("warning"));
}

#[test]
fn a_user_cannot_supply_the_hook_that_guards_a_managed_credential() {
    if !manage("credentials.c = { env = 'C', hosts = ['a.test'], hooks = ['guard'] }") {
        return;
    }
    let home = with_user_policy("hooks.guard.paths = ['/**']");
    expect(
        home.run(&["check"]),
        2,
        &[MANAGED, "must be in the managed policy"],
    );
}

#[test]
fn its_limited_mode_cannot_be_undone_by_a_mode_a_rule_or_a_tunnel() {
    if !manage("network.mode = 'limited'") {
        return;
    }
    let home = with_user_policy(
        "rules = [{ hosts = ['rule.test'], action = 'allow' }]\n\
         network = { mode = 'full', allowed_domains = ['a.test', 't.test'], tunnel_domains = ['t.test'] }",
    );
    for host in ["a.test", "rule.test", "t.test"] {
        expect(home.run(&["check", "POST", host]), 1, &[]);
        expect(home.run(&["check", "GET", host]), 0, &["allow GET"]);
    }
    assert_eq!(found(&home, &["network.mode"]), ["\"limited\" managed"]);

    fs::write(MANAGED, "network.mode = 'full'").unwrap();
    home.write(
        USER,
        "network = { mode = 'limited', allowed_domains = ['a.test'] }",
    );
    expect(
        home.run(&["check", "POST", "a.test"]),
        1,
        &["method_not_allowed"],
    );
    assert_eq!(found(&home, &["network.mode"]), ["\"limited\" user"]);
}

#[test]
fn its_upstream_proxy_cannot_be_bypassed() {
    if !manage("") {
        return;
    }
    let origin = Origin::start(Speaks::Tls);
    let proxy = UpstreamProxy::to(&origin);
    fs::write(
        MANAGED,
        format!("network.upstream_proxy = '{}'", proxy.url()),
    )
    .unwrap();
    let gate =
        Gate::start("network = { allowed_domains = ['a.test:*'], upstream_proxy_bypass = ['*'] }");
    assert_eq!(
        gate.send(Via::Tls, &Request::get("a.test", "/").port(origin.port))
            .status,
        200
    );
    assert_eq!(proxy.requests().len(), 1);
    assert!(gate.stderr().contains("upstream_proxy_bypass is ignored"));
    assert!(found(&gate.home, &["bypass", "--config", "policy.toml"]).is_empty());
}

#[test]
fn nothing_starts_while_it_cannot_be_read() {
    if !manage("network.denied_domain = ['a.test']") {
        return;
    }
    let setup = Gate::with("");
    let stops = |cause| {
        // In one more user namespace, the binary has no root's right to read everything.
        for (args, code) in [
            (["serve", "--listen", "127.0.0.1:0"], 2),
            (["run", "--", "true"], 125),
        ] {
            let mut command = setup.home.command_for("unshare");
            expect(
                Outcome::of(command.args(["-U", BINARY]).args(args)),
                code,
                &[MANAGED, cause],
            );
        }
        expect(
            Outcome::of(setup.home.command_for("unshare").args([
                "-U",
                BINARY,
                "check",
                "--config",
                "policy.toml",
            ])),
            2,
            &[cause],
        );
    };
    let close = |path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    stops("did you mean `denied_domains`");
    fs::write(MANAGED, "").unwrap();
    close(MANAGED, 0o000);
    stops("Permission denied");
    close(MANAGED, 0o644);
    close("/etc/egressgate", 0o000);
    stops("Permission denied");
    close("/etc/egressgate", 0o755);
    fs::remove_file(MANAGED).unwrap();
    symlink("gone", MANAGED).unwrap();
    stops("broken link");
    fs::remove_file(MANAGED).unwrap();
    fs::create_dir(MANAGED).unwrap();
    stops("not a regular file");
    fs::remove_dir_all("/etc/egressgate").unwrap();
    symlink("gone", "/etc/egressgate").unwrap();
    stops("broken link");
}

#[test]
fn its_keys_are_an_error_anywhere_else() {
    for key in [
        "managed_allowed_domains_only = false",
        "allow_managed_hooks_only = false",
        "allowed_approval_policies = ['on-request']",
    ] {
        expect(
            with_user_policy(key).run(&["check"]),
            2,
            &["belongs in", MANAGED],
        );
    }
}
