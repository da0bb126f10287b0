//! Which gate a command means when several are running.

use std::process::{Child, Stdio};

use serde_json::Value;

use crate::supervisor::fixture::*;

struct Serve(Child);

impl Drop for Serve {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn run_in(home: &Home, folder: &str, args: &[&str]) -> Outcome {
    Outcome::of(home.command().current_dir(home.path(folder)).args(args))
}

/// Another gate, in the repository `name`, and its address.
fn serve_in(home: &Home, name: &str) -> (Serve, String) {
    home.write(&format!("{name}/.git/HEAD"), "");
    home.write(&format!("{name}/src/main.c"), "");
    let mut command = home.command();
    command.current_dir(home.path(name)).stdout(Stdio::null());
    command.stderr(std::fs::File::create(home.path(name).join("stderr")).unwrap());
    let gate = Serve(
        command
            .args(["serve", "--listen", "127.0.0.1:0"])
            .spawn()
            .unwrap(),
    );
    let address = poll(|| {
        let stderr = home.read(&format!("{name}/stderr"));
        Some(
            stderr
                .split_once("listening on ")?
                .1
                .split_once('\n')?
                .0
                .to_owned(),
        )
    });
    (gate, address.unwrap())
}

#[test]
fn every_command_picks_this_projects_gate_or_the_one_that_a_flag_names() {
    let home = Home::new();
    let (_app, app) = serve_in(&home, "app");
    let (_site, site) = serve_in(&home, "site");
    let status = |folder, flags: &[&str]| -> Value {
        let outcome = run_in(&home, folder, &[&["status", "--json"], flags].concat());
        outcome.stdout.parse().expect(&outcome.stderr)
    };
    assert_eq!(status("app/src", &[])["listen"], app);
    assert_eq!(status("site", &[])["listen"], site);
    assert_eq!(status("app", &["--listen", &site])["listen"], site);
    assert_mentions(&run_in(&home, "site/src", &["env"]).stdout, &[&site]);
    let session = status("app", &[])["session"].as_str().unwrap().to_owned();
    let socket = home.path(&format!("state/egressgate/control/{session}.sock"));
    let socket = socket.to_str().unwrap();
    assert_mentions(
        &run_in(&home, "site", &["env", "--control", socket]).stdout,
        &[&app],
    );

    for command in [
        "status",
        "pending",
        "approvals",
        "reset",
        "reload",
        "health",
        "stop",
    ] {
        fails(&home, &[command], &["several gates", &app, &site]);
        fails(
            &home,
            &[command, "--listen", "127.0.0.1:1"],
            &["no gate listens"],
        );
        let outcome = run_in(&home, "app/src", &[command, "--json"]);
        assert!(
            outcome.stdout.parse::<Value>().is_ok(),
            "{command}: {outcome:?}"
        );
    }
    assert_eq!(status("", &[])["listen"], site);
}

#[test]
fn an_answer_goes_to_the_gate_that_asked() {
    let fixture = Fixture::asking("");
    let (mut wire, id) = fixture.ask(get("/"));
    let _other = serve_in(&fixture.gate.home, "app");
    let outcome = run_in(&fixture.gate.home, "app", &["approve", &id]);
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    assert_eq!(wire.response().status, 200);
}
