//! Machines that cannot isolate, and `doctor`.

use std::process::Command;

use crate::sandbox::fixture::{Fixture, disable_call, succeeded};
use crate::support::{Origin, Outcome, Speaks};

/// As Docker's default filter does.
fn without_namespaces(command: &mut Command) -> Outcome {
    let flag = libc::CLONE_NEWUSER as u64;
    disable_call(command, libc::SYS_clone, (0, flag, flag), libc::EPERM);
    Outcome::of(command)
}

#[test]
fn without_namespaces_only_an_explicit_flag_runs_the_command() {
    needs!("curl");
    let (origin, fixture) = (
        Origin::start(Speaks::Tls),
        Fixture::new("network.allowed_domains = ['allowed.test:*']"),
    );
    let request = [
        "curl",
        "-sS",
        &format!("https://allowed.test:{}/", origin.port),
    ];
    let outcome = without_namespaces(&mut fixture.command(&[], &request));
    assert_eq!(outcome.code, Some(125));
    assert!(
        outcome.stderr.contains("cannot make namespaces")
            && outcome.stderr.contains("--no-isolation"),
        "{outcome:?}"
    );
    origin.assert_untouched();
    assert_eq!(
        succeeded(without_namespaces(
            &mut fixture.command(&["--no-isolation"], &request)
        )),
        "hello"
    );

    let outcome = without_namespaces(fixture.as_user("egressgate").arg("doctor"));
    assert!(
        outcome.code == Some(1) && outcome.stdout.starts_with("failed  cannot isolate"),
        "{outcome:?}"
    );
}

#[test]
fn any_part_of_the_sandbox_that_fails_keeps_the_command_from_running() {
    needs!();
    let fixture = Fixture::new("");
    for call in [
        libc::SYS_mount,
        libc::SYS_move_mount,
        libc::SYS_mount_setattr,
        libc::SYS_close_range,
        libc::SYS_capset,
        libc::SYS_seccomp,
    ] {
        let mut command = fixture.command(&[], &["echo", "ran"]);
        disable_call(&mut command, call, (0, 0, 0), libc::EPERM);
        let outcome = Outcome::of(&mut command);
        assert_eq!(
            (outcome.code, &*outcome.stdout),
            (Some(125), ""),
            "call {call}: {}",
            outcome.stderr
        );
    }
}

#[test]
fn a_run_inside_a_run_says_why_it_cannot_start() {
    needs!();
    let outcome = Fixture::new("").run(
        &[],
        &[
            "env",
            "XDG_STATE_HOME=",
            "HOME=/nonexistent",
            "egressgate",
            "run",
            "true",
        ],
    );
    assert!(
        outcome.code == Some(125) && outcome.stderr.contains("cannot be nested"),
        "{outcome:?}"
    );
}

#[test]
fn doctor_warns_of_an_old_codex() {
    needs!();
    let fixture = Fixture::new("");
    for (version, finding) in [
        ("0.162.9", "warning Codex 0.162.9 is older than 0.163"),
        ("0.163.0", "ok      Codex 0.163.0"),
        ("1.2.0-alpha.1", "ok      Codex 1.2.0"),
    ] {
        fixture
            .home
            .program("bin/codex", &format!("#!/bin/sh\necho codex-cli {version}"));
        let said = fixture.host("PATH=$HOME/bin:$PATH egressgate doctor");
        assert!(said.starts_with("ok ") && said.contains(finding), "{said}");
    }
}

#[test]
fn the_apparmor_profile_names_the_binary_and_parses() {
    needs!("apparmor_parser");
    let fixture = Fixture::new("");
    let profile = fixture.host("egressgate doctor --apparmor-profile");
    assert!(
        profile.contains(&format!(
            "profile egressgate \"{}\" flags",
            fixture.binary().display()
        )),
        "{profile}"
    );
    assert!(profile.contains("  userns,\n"));
    // A parser older than AppArmor 4 knows neither of these.
    let is_old = !std::path::Path::new("/etc/apparmor.d/abi/4.0").exists();
    let profile = if is_old {
        profile.replace("abi/4.0", "abi/3.0").replace("userns,", "")
    } else {
        profile
    };
    fixture.home.write("profile", profile);
    fixture.host("apparmor_parser --skip-kernel-load --skip-cache --quiet profile");
}
