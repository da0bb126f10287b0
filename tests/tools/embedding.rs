//! examples/embed.rs, as a user would run it.

use std::fs::File;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Gate, Origin, Outcome, Speaks, poll};
use crate::tools::{BINARY, Running, has};

#[test]
fn the_examples_approver_hook_and_observer_all_take_part() {
    let example = Path::new(BINARY).with_file_name("examples/embed");
    let has_curl = std::process::Command::new("curl")
        .arg("-V")
        .output()
        .is_ok();
    if !has(
        example.exists() && has_curl,
        "curl, and `cargo build --examples`",
    ) {
        return;
    }
    let (setup, origin) = (
        Gate::with("network.allowed_domains = ['paste.test:*']"),
        Origin::start(Speaks::Tls),
    );
    let (home, file) = (&setup.home, |name| {
        File::create(setup.home.path(name)).unwrap()
    });
    let mut command = home.command_for(example.to_str().unwrap());
    command
        .args(["policy.toml", "127.0.0.1:0"])
        .env("TMPDIR", home.root());
    let mut gate = Running(
        command
            .stdout(file("log"))
            .stderr(file("said"))
            .spawn()
            .unwrap(),
    );
    let said = poll(|| Some(home.read("said")).filter(|said| said.ends_with('\n'))).unwrap();
    let flags: Vec<_> = said.split(' ').skip(2).take(4).collect();
    let curl = |host: &str, args: &[&str]| {
        let url = format!("https://{host}:{}/", origin.port);
        Outcome::of(
            home.command_for("curl")
                .arg("-sS")
                .args(&flags)
                .args(args)
                .arg(url),
        )
        .text()
    };

    assert_eq!(curl("docs.example.com", &[]), "hello");
    assert!(curl("other.test", &[]).contains("only our own hosts may be read"));
    assert!(curl("docs.example.com", &["-d", "x"]).contains("approval_denied"));
    assert_eq!(curl("paste.test", &["-d", "notes"]), "hello");
    assert!(
        curl("paste.test", &["-d", "-----BEGIN PRIVATE KEY-----"]).contains("holds a private key")
    );
    assert_eq!(origin.requests().len(), 2);
    kill_process(Pid::from_child(&gate.0), Signal::INT).unwrap();
    assert!(poll(|| gate.0.try_wait().unwrap()).unwrap().success());
    assert!(home.read("said").ends_with("refused: 3\n"));
    assert!(
        home.read("log")
            .contains("\"rule\":\"our own hosts may be read\"")
    );
}
