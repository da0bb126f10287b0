//! The commands around the gate: writing a policy, reports, `env`, and the sidecar's ports and files.

mod ca;
mod clients;
mod env;
mod generate;
mod import;
mod init;
mod learn;
mod policy_as_code;
mod replay;
mod report;
mod sidecar;
mod warnings;

use crate::support::{Home, Outcome, has, has_program};

/// Whether `egressgate run` works here. If not, the test is skipped, except in CI.
fn can_isolate() -> bool {
    let works = Home::new().run(&["run", "--", "true"]).code == Some(0);
    has(works, "a machine that allows namespaces")
}

#[track_caller]
fn succeeded(outcome: Outcome) -> Outcome {
    assert_eq!(outcome.code, Some(0), "{outcome:#?}");
    outcome
}

#[track_caller]
fn assert_fails(outcome: Outcome, cause: &str) {
    assert!(
        matches!(outcome.code, Some(1 | 2)) && outcome.stderr.contains(cause),
        "no {cause:?} in {outcome:#?}"
    );
}

/// Each case is a verdict and a request, such as `deny POST example.com/x`.
#[track_caller]
fn assert_verdicts(home: &Home, policy: &str, cases: &[&str]) {
    for case in cases {
        let (verdict, request) = case.split_once(' ').unwrap();
        let outcome = Outcome::of(
            home.command()
                .args(["check", "--config", policy])
                .args(request.split(' ')),
        );
        assert!(
            outcome.stdout.starts_with(verdict),
            "{case}: {outcome:#?}\n{}",
            home.read(policy)
        );
    }
}
