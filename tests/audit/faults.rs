//! Disks that hang or fill, workloads that loop, files that are rotated, and a CA that runs out.

use std::process::{Child, Command};

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use time::{Duration, OffsetDateTime};

use super::{ALLOW, summary};
use crate::supervisor::fixture::*;

/// A FUSE file system, which hangs while its process is stopped.
struct Bindfs(Child);

impl Drop for Bindfs {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn metrics(fixture: &Fixture) -> String {
    fixture.api("GET", "/metrics", "").1
}

#[test]
fn while_the_file_system_hangs_requests_get_503_and_the_gate_still_answers() {
    let has_fuse = has(std::fs::File::open("/dev/fuse").is_ok(), "/dev/fuse");
    if !has_fuse || !has_program("bindfs") || !namespace::enter() {
        return;
    }
    let setup = Gate::with(&format!("{ALLOW}limits.log_timeout = '1s'"));
    let setup = setup.file("real/log", "");
    let [real, fuse] = ["real", "fuse"].map(|name| setup.home.path(name));
    std::fs::create_dir(&fuse).unwrap();
    // Declared first, so that the gate is dropped after whatever it may be stuck on.
    let fixture;
    let bindfs = Bindfs(
        Command::new("bindfs")
            .arg("-f")
            .args([&real, &fuse])
            .spawn()
            .unwrap(),
    );
    eventually("it is mounted", || fuse.join("log").exists());
    std::os::unix::fs::symlink(fuse.join("log"), setup.log_path()).unwrap();
    fixture = Fixture::with(setup);
    let signal = |signal| kill_process(Pid::from_child(&bindfs.0), signal).unwrap();

    signal(Signal::STOP);
    let stopped = rustix::process::WaitOptions::UNTRACED;
    rustix::process::waitpid(Some(Pid::from_child(&bindfs.0)), stopped).unwrap();
    let held = Vec::from_iter((0..20).map(|_| fixture.hold(get("/hung"))));
    for mut wire in held {
        assert_refused(&wire.response(), "log_unavailable");
    }
    assert_eq!(fixture.status()["log_failing"], true);
    fixture.gate.dns.assert_untouched();
    fixture.origin.assert_untouched();

    signal(Signal::CONT);
    eventually("service resumes", || fixture.send(get("/")).status == 200);
    assert!(fixture.gate.log_text().contains("/hung"));
    namespace::unmount(&fuse);
}

#[test]
fn what_a_full_disk_loses_is_counted_once_there_is_room() {
    if !namespace::enter() {
        return;
    }
    let setup = Gate::with("").file("disk/mount-point", "");
    let disk = setup.home.path("disk");
    namespace::mount(&[
        "-t",
        "tmpfs",
        "-o",
        "size=12m",
        "tmpfs",
        disk.to_str().unwrap(),
    ]);
    std::os::unix::fs::symlink(setup.home.write("disk/log", ""), setup.log_path()).unwrap();
    let fixture = Fixture::with(setup.file("disk/ballast", vec![0; (12 << 20) - 8192]));
    for n in 0..4000 {
        assert_refused(
            &fixture.send(get(&format!("/{n}/{}", "x".repeat(2000)))),
            "not_allowed",
        );
    }
    assert_mentions(&metrics(&fixture), &["egressgate_denied_total 4000\n"]);

    std::fs::remove_file(disk.join("ballast")).unwrap();
    let omitted = fixture.gate.await_event("omitted", |_| true);
    assert_eq!([&omitted["cause"], &omitted["host"]], ["log_full", NEW]);
    fixture.ok(&["stop"]);
    let summary = summary(&fixture.gate);
    assert_eq!(summary["refused"], 4000);
    assert_eq!(summary["records_lost"], omitted["records"]);
    assert_eq!(summary["gaps"], json!([]));
    namespace::unmount(&disk);
}

#[test]
fn a_loop_on_a_refusal_is_counted_and_does_not_fill_the_log() {
    let fixture = Fixture::start("");
    for _ in 0..600 {
        assert_refused(&fixture.send(get("/again")), "not_allowed");
    }
    assert_refused(&fixture.send(get("/other")), "not_allowed");
    assert_eq!(fixture.status()["denied"], 601);
    fixture
        .gate
        .await_event("omitted", |r| r["cause"] == "repeated");
    fixture.ok(&["stop"]);

    assert!(fixture.gate.records().len() < 200);
    assert!(fixture.gate.log_text().contains("/other"));
    let summary = summary(&fixture.gate);
    assert_eq!(
        [&summary["refused"], &summary["refusals"][0]["count"]],
        [601, 601]
    );
    assert_eq!(summary["gaps"], json!([]));
    fixture.gate.dns.assert_untouched();
}

#[test]
fn a_loop_of_questions_that_are_abandoned_is_slowed_down() {
    let fixture = Fixture::asking("");
    for round in 1..=2 {
        let host = |n| format!("h{n}.test");
        let held = Vec::from_iter((0..100).map(|n| fixture.hold(Request::get(&host(n), "/"))));
        fixture.await_pending(100);
        drop(held);
        assert_eq!(fixture.outcomes(round * 200).len(), round * 200);
    }
    // If the pause has passed already, this question is withdrawn too, and begins another.
    eventually("it is turned away", || {
        let _wire = fixture.hold(get("/"));
        let decisions = fixture.gate.events("decision");
        decisions
            .iter()
            .any(|record| record["reason"] == "overloaded")
    });
    fixture.gate.dns.assert_untouched();
}

#[test]
fn a_refusal_that_follows_an_allow_always_has_its_record() {
    let fixture = Fixture::start(&format!("{ALLOW}network.allowed_networks = []"));
    for _ in 0..150 {
        assert_refused(&fixture.send(get("/")), "private_address");
    }
    fixture.ok(&["stop"]);
    let summary = summary(&fixture.gate);
    assert_eq!([&summary["allowed"], &summary["refused"]], [0, 150]);
    fixture.origin.assert_untouched();
}

#[test]
fn a_rotated_log_is_followed_without_a_signal_or_a_reload() {
    let fixture = Fixture::start(ALLOW);
    fixture.gate.write_policy("");
    for (old, is_created) in [("log.2", true), ("log.1", false)] {
        std::fs::rename(fixture.gate.log_path(), fixture.gate.home.path(old)).unwrap();
        if is_created {
            let _ = std::fs::File::create_new(fixture.gate.log_path());
        }
        eventually("the new file is in use", || {
            assert_eq!(fixture.send(get("/after")).status, 200);
            fixture.gate.log_text().contains("/after")
        });
    }
    fixture.ok(&["stop", "--force"]);
    let summary = json(
        &fixture.gate.home,
        &["report", "log.jsonl", "log.1", "log.2"],
    );
    assert_eq!(summary["gaps"], json!([]));
    assert_eq!(summary["allowed"], fixture.origin.requests().len());
}

#[test]
fn each_series_is_there_at_zero_before_its_first_event() {
    let fixture = Fixture::start("expected_refusals = [{ hosts = ['telemetry.test'] }]");
    let series = |expected, count| {
        format!("refusals_total{{reason=\"not_allowed\",expected=\"{expected}\"}} {count}\n")
    };
    let others = [
        "refusals_total{reason=\"secret_leak\",expected=\"false\"} 0\n",
        "approvals_total{outcome=\"error\",by=\"auto_review\"} 0\n",
        "reloads_total{outcome=\"refused\"} 0\n",
    ];
    assert_mentions(&metrics(&fixture), &others);
    assert_mentions(&metrics(&fixture), &[&series(false, 0), &series(true, 0)]);
    fixture.send(Request::get("telemetry.test", "/"));
    assert_mentions(&metrics(&fixture), &[&series(false, 0), &series(true, 1)]);
}

fn with_ca_that_lasts(lifetime: Duration, more: &str) -> Fixture {
    let setup = Gate::with(&format!(
        "tls = {{ ca_cert = 'ca.crt', ca_key = 'ca.key' }}\n{more}"
    ));
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = OffsetDateTime::now_utc() + lifetime;
    let setup = setup.file("ca.crt", params.self_signed(&key).unwrap().pem());
    Fixture::with(setup.file("ca.key", key.serialize_pem()))
}

#[test]
fn a_ca_that_expires_soon_is_warned_of() {
    let fixture = with_ca_that_lasts(Duration::days(20), "");
    eventually("it warns", || {
        fixture.gate.stderr().contains("the CA expires at")
    });
    assert_mentions(&fixture.ok(&["status"]), &["the CA expires at"]);
    assert_mentions(
        &metrics(&fixture),
        &["\negressgate_ca_expiry_timestamp_seconds "],
    );
    assert_eq!(json(&fixture.gate.home, &["health"])["ready"], true);
    assert!(
        !with_ca_that_lasts(Duration::days(40), "")
            .ok(&["status"])
            .contains("CA")
    );
}

#[test]
fn a_gate_whose_ca_has_expired_is_not_ready() {
    let fixtures = ["", "serve.health_listen = '127.0.0.1:0'"]
        .map(|more| with_ca_that_lasts(Duration::seconds(10), more));
    for fixture in fixtures {
        eventually("it says so", || {
            fixture.gate.stderr().contains("the CA expired at")
        });
        fixture.fails(&["health"], &["not ready", "the CA has expired"]);
    }
}
