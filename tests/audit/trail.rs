//! Who ran what under which policy, and whether the log is whole.

use std::process::Command;

use serde_json::{Value, json};

use super::{ALLOW, summary};
use crate::supervisor::fixture::*;

fn output(program: &str, flag: &str) -> String {
    Outcome::of(Command::new(program).arg(flag))
        .stdout
        .trim()
        .into()
}

fn first_record(text: &str) -> Value {
    text.lines().next().unwrap().parse().unwrap()
}

#[test]
fn the_start_record_says_who_ran_what_and_whether_it_was_isolated() {
    let home = Home::new();
    let run = |log: &str, flags: &[&str]| {
        let args = [&["run", "--log", log], flags, &["--", "true", "a-password"]].concat();
        (home.run(&args).code == Some(0)).then(|| first_record(&home.read(log)))
    };
    let start = run("open.jsonl", &["--no-isolation"]).unwrap();
    assert_eq!(start["user"], output("id", "-un"));
    assert_eq!(start["machine"], output("uname", "-n"));
    assert_eq!(
        [&start["program"], &start["isolated"]],
        [&json!("true"), &json!(false)]
    );
    assert!(!home.read("open.jsonl").contains("a-password"));
    let hash = &start["policy_sha256"].as_str().unwrap()[..12];
    assert_mentions(
        &ok(&home, &["report", "open.jsonl"]),
        &[&output("uname", "-n"), hash],
    );

    let isolated = run("closed.jsonl", &[]);
    if has(isolated.is_some(), "a machine that allows namespaces") {
        assert_eq!(isolated.unwrap()["isolated"], true);
    }
}

#[test]
fn a_reload_records_the_hash_of_the_new_policy() {
    let fixture = Fixture::start("");
    let first = fixture.gate.events("start")[0]["policy_sha256"].clone();
    assert_eq!(fixture.status()["policy_sha256"], first);
    fixture.gate.write_policy(ALLOW);
    fixture.ok(&["reload"]);
    let second = fixture.gate.await_event("reload", |_| true)["policy_sha256"].clone();
    assert_ne!(first, second);
    assert_eq!(fixture.status()["policy_sha256"], second);
}

#[test]
fn an_approval_says_who_gave_it() {
    let fixture = Fixture::asking("");
    let (mut wire, id) = fixture.ask(get("/"));
    fixture.ok(&["approve", &id, "--for", "session"]);
    assert_eq!(wire.response().status, 200);
    let record = (fixture.gate).await_event("approval", |r| r["outcome"] == "approved");
    assert_eq!(record["user"], output("id", "-un"));
    assert_eq!(record["uid"].to_string(), output("id", "-u"));
    let person = record.get("login").unwrap_or(&record["user"]);
    assert_eq!(&summary(&fixture.gate)["approvals"][0]["user"], person);
    assert_eq!(&fixture.status()["approvals"][0]["user"], person);
}

#[test]
fn report_finds_missing_and_repeated_records_and_a_session_with_no_end() {
    let (home, whole) = (Home::new(), include_str!("released/log.jsonl"));
    let lines = Vec::from_iter(whole.split_inclusive('\n'));
    let gaps = |parts: &[&[&str]]| {
        home.write("log.jsonl", parts.concat().concat());
        let summary = json(&home, &["report", "log.jsonl"]);
        let gaps = summary["gaps"].as_array().unwrap().iter();
        Vec::from_iter(
            gaps.map(|g| format!("{} {}-{}", g["kind"].as_str().unwrap(), g["from"], g["to"])),
        )
    };
    assert_eq!(
        gaps(&[&lines[10..], &lines[..10]]),
        [""; 0],
        "rotated files in any order"
    );
    assert_eq!(gaps(&[&lines[2..]]), ["missing 1-2"]);
    assert_eq!(gaps(&[&lines[..8], &lines[6..]]), ["repeated 7-8"]);
    assert_eq!(gaps(&[&lines, &lines]), ["repeated 1-26"]);
    assert_eq!(
        gaps(&[&lines[..3], &lines[5..20]]),
        ["missing 4-5", "no_end 20-20"]
    );
    let words = [
        "Warning: records are missing",
        "records 4 to 5 missing",
        "has no end",
    ];
    for format in ["text", "markdown", "html"] {
        assert_mentions(
            &ok(&home, &["report", "--format", format, "log.jsonl"]),
            &words,
        );
    }
}

#[test]
fn a_killed_gate_has_no_end_even_if_its_session_was_resumed() {
    let mut fixture = Fixture::start("");
    let session = fixture.status()["session"].as_str().unwrap().to_owned();
    fixture.resume(&session);
    fixture.ok(&["stop"]);
    let gap = json!({ "session": session, "kind": "no_end", "from": 1, "to": 1 });
    assert_eq!(summary(&fixture.gate)["gaps"], json!([gap]));
}

#[test]
fn the_managed_directory_gets_the_log_whatever_the_user_says() {
    if !namespace::enter() {
        return;
    }
    namespace::mount(&["-t", "tmpfs", "tmpfs", "/etc"]);
    let (home, logs) = (Home::new(), Home::new());
    let manage = |directory: &str| {
        let policy = format!("log.directory = {:?}", logs.path(directory));
        std::fs::create_dir_all("/etc/egressgate").unwrap();
        std::fs::write("/etc/egressgate/requirements.toml", policy).unwrap();
    };
    home.write("config/egressgate/config.toml", "log.directory = 'mine'");
    let run = [
        "run",
        "--no-isolation",
        "--log",
        "/dev/null",
        "--",
        "sh",
        "-c",
    ];
    let run = [&run[..], &["touch ran; curl -s http://unlisted.test/x"]].concat();

    logs.write("a-file", "");
    manage("a-file/logs");
    fails(&home, &run, &["a-file/logs", "[log] directory"]);
    assert!(!home.path("ran").exists());

    manage("all");
    ok(&home, &run);
    let files = Vec::from_iter(logs.path("all").read_dir().unwrap().flatten());
    assert_eq!(files.len(), 1);
    let summary = json(&home, &["report", files[0].path().to_str().unwrap()]);
    assert_eq!(summary["refusals"][0]["host"], "unlisted.test");
    assert_eq!(summary["gaps"], json!([]));
}

#[test]
fn an_isolated_workload_cannot_change_the_copy() {
    let home = Home::new();
    if !has(
        home.run(&["run", "--", "true"]).code == Some(0),
        "namespaces",
    ) {
        return;
    }
    home.write("project/policy.toml", "log.directory = 'logs'");
    let script = "for log in logs/*; do echo forged >>$log; rm $log; done; mv logs gone; true";
    let mut run = home.command();
    run.current_dir(home.path("project"));
    run.args(["run", "--config", "policy.toml", "--", "sh", "-c", script]);
    assert_eq!(Outcome::of(&mut run).code, Some(0));
    let copy = home
        .path("project/logs")
        .read_dir()
        .unwrap()
        .next()
        .unwrap();
    let summary = json(&home, &["report", copy.unwrap().path().to_str().unwrap()]);
    assert_eq!([&summary["records"], &summary["skipped_lines"]], [2, 0]);
}
