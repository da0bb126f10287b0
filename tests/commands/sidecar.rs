//! The shared folder, mounted secrets and the health check.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::commands::{assert_fails, has_program, succeeded};
use crate::support::{Gate, Home, Origin, Outcome, Request, Setup, Speaks, Via};

const SECRET: &str = "the-real-secret-0123456789";
const ALIAS: &str = "the-alias-of-the-token";

fn sidecar(more: &str) -> Setup {
    let setup = Gate::with(&format!(
        "network.allowed_domains = ['allowed.test:*']
         serve.share_dir = 'shared'
         {more}
         hooks.reads.methods = ['GET']
         [credentials.api]
         env = 'TOKEN'
         alias = '{ALIAS}'
         secret.file = 'secrets/token'
         hosts = ['allowed.test:*']
         hooks = ['reads']"
    ));
    mount_secret(&setup.home, "..first", SECRET);
    symlink("..data/token", setup.home.path("secrets/token")).unwrap();
    setup
}

/// As the kubelet does: the file is a link through `..data`, which is swapped for another link.
fn mount_secret(home: &Home, version: &str, secret: &str) {
    home.write(&format!("secrets/{version}/token"), secret);
    symlink(version, home.path("secrets/..new")).unwrap();
    fs::rename(home.path("secrets/..new"), home.path("secrets/..data")).unwrap();
}

#[test]
fn the_shared_folder_is_all_that_a_workload_needs() {
    if !has_program("curl") {
        return;
    }
    let (origin, gate) = (Origin::start(Speaks::Tls), sidecar("").start());
    let script = format!(
        ". shared/env.sh && curl -sS -H \"Authorization: $TOKEN\" https://allowed.test:{}/",
        origin.port
    );
    let outcome = Outcome::of(gate.home.command_for("sh").args(["-c", &script]));
    assert_eq!(succeeded(outcome).stdout, "hello");
    assert_eq!(
        origin.last_request().headers.get("authorization"),
        Some(SECRET)
    );
}

#[test]
fn any_user_can_read_the_shared_folder_and_it_holds_no_key_secret_or_token() {
    let gate = sidecar("serve.proxy_token.env = 'PROXY'")
        .env("PROXY", "theproxytoken0123")
        .start();
    assert_eq!(gate.home.read("shared/ca.pem"), gate.ca_pem());
    assert!(
        gate.home
            .read("shared/workload.env")
            .contains(&format!("TOKEN={ALIAS}\n"))
    );
    for file in gate
        .home
        .path("shared")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o644);
        let text = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        assert!(
            !["PRIVATE KEY", SECRET, "theproxytoken"]
                .iter()
                .any(|secret| text.contains(secret)),
            "{file:?}"
        );
    }
}

#[test]
fn a_secret_that_kubernetes_rotates_is_used_for_the_next_request() {
    const NEXT: &str = "the-next-secret-0123456789";
    let (origin, gate) = (Origin::start(Speaks::Tls), sidecar("").start());
    let request = Request::get("allowed.test", "/")
        .port(origin.port)
        .header("Authorization", ALIAS);
    let sent = || {
        assert_eq!(gate.send(Via::Tls, &request).status, 200);
        origin
            .last_request()
            .headers
            .get("authorization")
            .unwrap()
            .to_owned()
    };
    assert_eq!(sent(), SECRET);
    mount_secret(&gate.home, "..second", NEXT);
    assert_eq!(sent(), NEXT);

    mount_secret(&gate.home, "..third", "");
    assert_eq!(gate.send(Via::Tls, &request).status, 502);
    assert_eq!(origin.requests().len(), 2);
}

#[test]
fn health_follows_the_gate_and_leaves_no_record() {
    for policy in ["", "serve.health_listen = '127.0.0.1:0'"] {
        let mut gate = Gate::start(policy);
        assert_eq!(succeeded(gate.home.run(&["health"])).stdout, "ready\n");
        assert!(gate.events("decision").is_empty());
        gate.kill();
        assert_fails(gate.home.run(&["health"]), "not ready");
    }
}

#[test]
fn health_gives_the_words_of_a_gate_that_is_not_ready() {
    let port = Origin::scripted(Speaks::Plain, |mut wire| {
        assert!(wire.head().unwrap().0.starts_with("GET /readyz "));
        wire.send("HTTP/1.1 503 Service Unavailable\r\ncontent-length: 9\r\n\r\ndraining\n");
    });
    assert_fails(
        Home::new().run(&["health", &port.address.to_string()]),
        "503 Service Unavailable: draining",
    );
}
