//! `--resume`.

use std::os::unix::fs::PermissionsExt;

use crate::supervisor::fixture::*;

/// A gate with one approval, and its session's id.
fn approved() -> (Fixture, String) {
    let fixture = Fixture::asking("");
    let (mut wire, id) = fixture.ask(get("/"));
    fixture.ok(&["approve", &id, "--for", "session"]);
    assert_eq!(wire.response().status, 200);
    let session = fixture.status()["session"].as_str().unwrap().into();
    (fixture, session)
}

fn run(home: &Home, args: &[&str]) -> Outcome {
    home.run(&[&["run", "--no-isolation"], args, &["--", "true"]].concat())
}

/// A run that goes on until it is finished, and its session's id.
fn running(home: &Home, log: &str) -> (Run, String) {
    let run = Run::start(home, &["--no-isolation", "--log", log], "true");
    let start: serde_json::Value = home.read(log).lines().next().unwrap().parse().unwrap();
    (run, start["session"].as_str().unwrap().into())
}

#[test]
fn approvals_survive_a_kill_and_come_back_only_with_resume() {
    let (mut fixture, session) = approved();
    let file = fixture
        .gate
        .home
        .path(&format!("state/egressgate/sessions/{session}.json"));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fixture.gate.restart();
    fixture.ask(get("/"));

    fixture.resume(&session);
    assert_eq!(fixture.send(get("/")).status, 200);
    assert_eq!(fixture.status()["session"], session);
}

#[test]
fn a_resumed_session_is_beneath_todays_policy() {
    for (today, reason) in [
        (
            format!("{ASKS}network.denied_domains = ['*.test']"),
            "denied",
        ),
        (
            format!("{ASKS}network.mode = 'limited'"),
            "method_not_allowed",
        ),
        (
            format!("{ASKS}network.allowed_networks = []"),
            "private_address",
        ),
        (
            format!(
                "{ASKS}limits.approval_timeout = '50ms'
                 rules = [{{ hosts = ['new.test'], action = 'ask' }}]"
            ),
            "approval_timeout",
        ),
        (String::new(), "not_allowed"),
    ] {
        let (mut fixture, session) = approved();
        fixture.gate.write_policy(&today);
        fixture.resume(&session);
        assert_refused(&fixture.send(Request::post(NEW, "/", "x")), reason);
    }
}

#[test]
fn a_models_allow_does_not_count_where_a_person_reviews() {
    let mut fixture = Fixture::reviewed("");
    assert_eq!(fixture.send(get("/")).status, 200);
    let session = fixture.status()["session"].as_str().unwrap().to_owned();
    fixture.ok(&["stop", "--force"]);
    fixture.resume(&session);
    assert_eq!(
        (fixture.send(get("/")).status, fixture.reviews().len()),
        (200, 1)
    );

    fixture.gate.write_policy(ASKS);
    fixture.resume(&session);
    assert_mentions(&fixture.gate.stderr(), &["do not count"]);
    fixture.ask(get("/"));
}

#[test]
fn a_bad_id_or_a_running_session_is_an_error() {
    let (fixture, session) = approved();
    for (id, words) in [
        (&*session, "still running"),
        ("20200101-000000-abcdef", "no session"),
        ("../sessions/x", "not a session id"),
        ("last", "no run has finished"),
    ] {
        let outcome = run(&fixture.gate.home, &["--resume", id]);
        assert_eq!(outcome.code, Some(125), "{outcome:?}");
        assert_mentions(&outcome.stderr, &[words]);
    }
    assert_eq!(fixture.send(get("/")).status, 200);
}

#[test]
fn a_damaged_file_is_an_error_and_is_left_alone() {
    let (mut fixture, session) = approved();
    fixture.gate.kill();
    let (home, name) = (
        &fixture.gate.home,
        format!("state/egressgate/sessions/{session}.json"),
    );
    let whole = home.read(&name);
    for (text, words) in [
        (&whole[..whole.len() / 2], "damaged"),
        ("", "damaged"),
        (&whole.replace("\"methods\"", "\"other\""), "damaged"),
        ("{\"v\":2}", "another version"),
    ] {
        home.write(&name, text);
        assert_mentions(&run(home, &["--resume", &session]).stderr, &[&name, words]);
        assert_eq!(home.read(&name), text);
    }
}

#[test]
fn approvals_outlast_a_power_cut_that_empties_the_unsynced_file() {
    let (mut fixture, session) = approved();
    fixture.gate.kill();
    fixture
        .gate
        .home
        .write(&format!("state/egressgate/sessions/{session}.run"), "");
    fixture.resume(&session);
    assert_eq!(fixture.send(get("/")).status, 200);
}

#[test]
fn last_is_this_folders_latest_finished_run() {
    let home = Home::new();
    running(&home, "1.log").0.finish();
    let (_still_going, _) = running(&home, "2.log");
    let (latest, session) = running(&home, "3.log");
    latest.finish();
    let mut elsewhere = home.command();
    elsewhere.current_dir(home.path("run"));
    let outcome = Outcome::of(elsewhere.args(["run", "--no-isolation", "--", "true"]));
    assert_eq!(outcome.code, Some(0));

    for _ in 0..2 {
        let outcome = run(&home, &["--resume", "last"]);
        assert_mentions(&outcome.stderr, &[&format!("resumed session {session}")]);
    }
}

#[test]
fn overlapping_runs_make_last_ambiguous() {
    let home = Home::new();
    let (earlier, before) = running(&home, "0.log");
    earlier.finish();
    let ((first, one), (second, two)) = (running(&home, "1.log"), running(&home, "2.log"));
    first.finish();
    second.finish();
    let outcome = run(&home, &["--resume", "last"]);
    assert_eq!(outcome.code, Some(125));
    assert_mentions(&outcome.stderr, &["ambiguous", &one, &two]);
    assert!(!outcome.stderr.contains(&before));

    assert_eq!(run(&home, &["--resume", &one]).code, Some(0));
    assert_mentions(
        &run(&home, &["--resume", "last"]).stderr,
        &["resumed", &one],
    );
}

#[test]
fn old_sessions_are_pruned_but_never_one_that_runs() {
    let home = Home::new();
    let ((ended, old), (_live, live)) = (running(&home, "1.log"), running(&home, "2.log"));
    ended.finish();
    let file = |id| home.path(&format!("state/egressgate/sessions/{id}.run"));
    for path in [
        file(&old),
        file(&live),
        home.path("state/egressgate/pruned"),
    ] {
        let long_ago = std::time::SystemTime::UNIX_EPOCH;
        std::fs::File::open(path)
            .unwrap()
            .set_modified(long_ago)
            .unwrap();
    }
    run(&home, &[]);
    assert_eq!((file(&old).exists(), file(&live).exists()), (false, true));
}
