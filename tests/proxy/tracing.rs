//! `-v` and `EGRESSGATE_LOG`.

use crate::proxy::credentials::{ALIAS, SECRET, keyed};
use crate::proxy::fixture::*;
use crate::support::*;

#[test]
fn a_trace_follows_a_request_through_every_stage_and_holds_no_secret() {
    let keyed = || keyed("query = ['key']");
    for setup in [
        keyed().args(&["-v"]),
        keyed().env("EGRESSGATE_LOG", "trace"),
    ] {
        let fixture = Fixture::with(setup);
        let request = get(&format!("/a?key={ALIAS}&private=1")).bearer(ALIAS);
        assert_eq!(fixture.send(Via::Http2, &request).status, 200);
        let id = fixture.gate.last_decision()["id"].to_string();
        let leak = fixture.send(Via::Tls, &get(&format!("/{SECRET}")));
        assert_eq!(leak.reason(), Some("secret_leak"));
        eventually("both are closed", || {
            fixture.gate.stderr().matches("connection: closed").count() == 2
        });

        let trace = fixture.gate.stderr();
        let mut lines = trace.lines().filter(|line| line.contains(&id));
        for stage in [
            "parse: GET",
            "policy:",
            "hooks:",
            "record:",
            "upstream:",
            "request: done",
        ] {
            assert!(
                lines.any(|line| line.contains(stage)),
                "no {stage} in:\n{trace}"
            );
        }
        assert!(trace.contains("refused: secret_leak"), "{trace}");
        assert!(
            !trace.contains(SECRET) && !trace.contains("private"),
            "{trace}"
        );
    }
}

#[test]
fn there_is_no_trace_by_default() {
    let fixture = Fixture::start(ALLOW);
    assert_eq!(fixture.send(Via::Tls, &get("/")).status, 200);
    assert!(!fixture.gate.stderr().contains("connection:"));
}
