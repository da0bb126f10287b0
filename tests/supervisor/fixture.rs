//! A gate, an origin, and the supervisor's side of both.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

pub use crate::support::*;

pub const ASKS: &str = "approval_policy = 'on-request'\n";
/// A host that no test's policy lists.
pub const NEW: &str = "new.test";
/// Refuses the paths that start with `/bad`, and keeps each line that it reads in `$1`.
pub const REVIEWER: &str = r#"#!/bin/sh
read -r line
printf '%s\n' "$line" >> "$1"
case $line in
*'"user_approval":{'*) echo '{"decision":"allow","reason":"the user knows"}' ;;
*'"path":"/bad'*'"review":'*) echo '{"decision":"deny","reason":"it looks bad"}' ;;
*) echo '{"decision":"allow","reason":"it looks fine"}' ;;
esac
"#;

pub struct Fixture {
    pub gate: Gate,
    pub origin: Origin,
}

/// `egressgate run`, whose command lasts until its standard input is closed.
pub struct Run(pub Child);

impl Fixture {
    pub fn start(policy: &str) -> Self {
        Self::with(Gate::with(policy))
    }

    /// [`ASKS`], followed by more of the policy.
    pub fn asking(more: &str) -> Self {
        Self::start(&format!("{ASKS}{more}"))
    }

    /// A gate whose reviewer is [`REVIEWER`].
    pub fn reviewed(more: &str) -> Self {
        let setup = Gate::with("").program("reviewer", REVIEWER);
        setup.write_policy(&reviewed_policy(&setup.home, more));
        Self::with(setup)
    }

    pub fn with(setup: Setup) -> Self {
        Self {
            gate: setup.start(),
            origin: Origin::start(Speaks::Plain),
        }
    }

    /// Sends a request to the origin's port, and does not wait for the response.
    pub fn hold(&self, request: Request) -> Wire {
        let mut wire = self.gate.dial();
        wire.send(request.port(self.origin.port).absolute_form());
        wire
    }

    /// Sends a request that raises the only question, and gives its id.
    pub fn ask(&self, request: Request) -> (Wire, String) {
        let wire = self.hold(request);
        (wire, id_of(&self.await_pending(1)[0]))
    }

    pub fn send(&self, request: Request) -> Response {
        self.hold(request).response()
    }

    pub fn await_pending(&self, count: usize) -> Vec<Value> {
        await_pending(&self.gate.home, count)
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        ok(&self.gate.home, args)
    }

    #[track_caller]
    pub fn fails(&self, args: &[&str], parts: &[&str]) -> Outcome {
        fails(&self.gate.home, args, parts)
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        json(&self.gate.home, &["status"])
    }

    /// The `outcome` of each `approval` record, once there are `count`.
    pub fn outcomes(&self, count: usize) -> Vec<String> {
        let records = poll(|| Some(self.gate.events("approval")).filter(|r| r.len() >= count));
        let records = records.unwrap_or_else(|| self.gate.events("approval"));
        let outcome = |record: &Value| record["outcome"].as_str().unwrap().to_owned();
        records.iter().map(outcome).collect()
    }

    /// The lines that [`REVIEWER`] has read.
    pub fn reviews(&self) -> Vec<Value> {
        let text = self.gate.home.read("reviews");
        text.lines().map(|line| line.parse().unwrap()).collect()
    }

    pub fn socket(&self) -> PathBuf {
        self.gate.events("start").pop().unwrap()["control"]
            .as_str()
            .unwrap()
            .into()
    }

    /// One request to the control socket, as any HTTP client would make it.
    pub fn api(&self, method: &str, path: &str, body: &str) -> (u16, String) {
        let mut stream = UnixStream::connect(self.socket()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let head = format!("{method} {path} HTTP/1.0\r\nContent-Length: {}", body.len());
        let _ = stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes());
        let mut response = String::new();
        let _ = stream.read_to_string(&mut response);
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), body.into())
    }

    /// Kills the gate if it still runs, and starts another that resumes `session`.
    pub fn resume(&mut self, session: &str) {
        let gate = &mut self.gate;
        gate.kill();
        let mut command = gate.home.command();
        command.args(["serve", "--listen", "127.0.0.1:0", "--resume", session]);
        command.args(["--config", "policy.toml", "--log", "log.jsonl"]);
        command.stderr(File::create(gate.home.path("stderr.txt")).unwrap());
        gate.child = command.spawn().unwrap();
        poll(|| gate.stderr().contains("listening on").then_some(())).expect("it did not start");
        let start = gate.events("start").pop().unwrap();
        gate.address = start["listen"].as_str().unwrap().parse().unwrap();
    }
}

impl Run {
    /// Runs `script`, and then waits. It returns once the script has run.
    pub fn start(home: &Home, args: &[&str], script: &str) -> Self {
        let mut run = Self::begin(home, args, script);
        run.await_script();
        run
    }

    pub fn begin(home: &Home, args: &[&str], script: &str) -> Self {
        let mut command = home.command();
        // A home folder is never taken for the project.
        command.env("HOME", "/nonexistent");
        command.arg("run").args(args).args(["--", "sh", "-c"]);
        command.stderr(File::create(home.path("run-stderr.txt")).unwrap());
        command.arg(format!("{{ {script}\n}} >&2; echo; cat"));
        Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    pub fn await_script(&mut self) {
        let output = self.0.stdout.as_mut().unwrap();
        output.read_exact(&mut [0]).expect("the run ended early");
    }

    pub fn finish(mut self) {
        self.0.stdin.take();
        assert!(poll(|| self.0.try_wait().unwrap()).unwrap().success());
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn reviewed_policy(home: &Home, more: &str) -> String {
    let reviews = home.path("reviews");
    format!(
        "{ASKS}approvals_reviewer = 'auto_review'
         auto_review.command = ['./reviewer', {reviews:?}]
         {more}"
    )
}

pub fn get(path: &str) -> Request {
    Request::get(NEW, path)
}

pub fn id_of(value: &Value) -> String {
    value["id"].as_str().unwrap().into()
}

#[track_caller]
pub fn ok(home: &Home, args: &[&str]) -> String {
    let outcome = home.run(args);
    assert_eq!(outcome.code, Some(0), "{args:?}: {outcome:?}");
    outcome.text()
}

#[track_caller]
pub fn fails(home: &Home, args: &[&str], parts: &[&str]) -> Outcome {
    let outcome = home.run(args);
    assert!(
        outcome.code.is_some_and(|code| code != 0),
        "{args:?}: {outcome:?}"
    );
    assert_mentions(&outcome.stderr, parts);
    outcome
}

#[track_caller]
pub fn json(home: &Home, args: &[&str]) -> Value {
    ok(home, &[args, &["--json"]].concat()).parse().unwrap()
}

pub fn await_pending(home: &Home, count: usize) -> Vec<Value> {
    let pending = || serde_json::from_str::<Vec<Value>>(&home.run(&["pending", "--json"]).stdout);
    poll(|| pending().ok().filter(|all| all.len() == count)).expect("the queue had another length")
}

#[track_caller]
pub fn assert_refused(response: &Response, reason: &str) {
    assert_eq!(response.reason(), Some(reason), "{}", response.text());
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Whether `probe` succeeds. If not, the test is skipped, which in CI is a failure.
pub fn succeeds(what: &str, probe: &mut Command) -> bool {
    let works = probe.output().is_ok_and(|output| output.status.success());
    crate::support::has(works, what)
}
