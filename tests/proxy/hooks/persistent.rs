//! Hook programs that stay running.

use super::*;

/// Runs `arms` of a shell `case` on each line. `answer DECISION ID` replies.
fn persistent(timeout: &str, arms: &str) -> Fixture {
    let script = format!(
        r#"echo >> $TEST/starts
        answer() {{ echo "{{\"id\":$2,\"decision\":\"$1\"}}"; }}
        while read -r line; do
            id=${{line#*\"id\":}}; id=${{id%%,*}}
            case $line in
                {arms}
                *) answer allow "$id" ;;
            esac
        done"#
    );
    scripted(
        &format!("persistent = true\ntimeout = '{timeout}'"),
        &script,
    )
}

#[test]
fn one_process_answers_every_request() {
    let fixture = persistent("20s", r#"*/no*) answer deny "$id" ;;"#);
    fixture.refuses(Via::Tls, &with_alias("/no"), "hook_denied");
    for via in Via::SECURE {
        fixture.passes(via, &with_alias("/yes"));
    }
    fixture.refuses(Via::Http2, &with_alias("/no"), "hook_denied");
    assert_eq!(fixture.gate.home.read("starts"), "\n");
}

#[test]
fn answers_are_matched_by_id_not_by_order() {
    let fixture = persistent(
        "20s",
        r#"*/first*) held=$id; touch $TEST/holding ;;
           */second*) answer allow "$id"; answer deny "$held" ;;"#,
    );
    let port = fixture.secure.port;
    let client = fixture.gate.open_http2(Via::Http2, HOST, port).unwrap();
    let mut first = client.start(&with_alias("/first").port(port), true);
    eventually("the hook holds the first", || {
        fixture.gate.home.path("holding").exists()
    });
    assert_eq!(client.send(&with_alias("/second").port(port)).status, 200);
    assert_eq!(first.response_head().reason(), Some("hook_denied"));
    assert_eq!(fixture.secure.requests().len(), 1);
}

#[test]
fn a_crash_refuses_that_request_and_the_program_comes_back() {
    let fixture = persistent("20s", "*/crash*) exit 1 ;;");
    fixture.refuses(Via::Tls, &with_alias("/crash"), "hook_failed");
    eventually("it is restarted", || {
        fixture.send(Via::Tls, &with_alias("/")).status == 200
    });
}

#[test]
fn an_answer_without_the_right_id_allows_nothing() {
    for arm in [
        "*/x*) answer allow 987654321 ;;",
        &format!("*/x*) {SAY_ALLOW} ;;"),
        "*/x*) echo noise ;;",
    ] {
        persistent("200ms", arm).refuses(Via::Tls, &with_alias("/x"), "hook_failed");
    }
}

#[test]
fn a_late_answer_is_not_taken_for_the_next_request() {
    let fixture = persistent(
        "300ms",
        r#"*/first*) held=$id ;; */second*) answer allow "$held" ;;"#,
    );
    fixture.refuses(Via::Tls, &with_alias("/first"), "hook_failed");
    fixture.refuses(Via::Tls, &with_alias("/second"), "hook_failed");
}

#[test]
fn a_question_whose_client_has_left_is_not_kept_for_a_busy_program() {
    let script = r#"head -c 1 > $TEST/busy
        until [ -e $TEST/go ]; do sleep 0.05; done
        tee $TEST/input | while read -r line; do
            id=${line#*\"id\":}; echo "{\"id\":${id%%,*},\"decision\":\"allow\"}"
        done"#;
    let fixture = scripted("persistent = true\nbody = true\ntimeout = '1m'", script);
    let (home, port) = (&fixture.gate.home, fixture.secure.port);
    let mut first = fixture.gate.open(Via::Tls, HOST, port).unwrap();
    let over_a_pipe = with_alias("/").port(port).body("x".repeat(1 << 20 | 1));
    first.send(over_a_pipe.origin_form());
    eventually("the program is busy", || !home.read("busy").is_empty());

    let client = fixture.gate.open_http2(Via::Http2, HOST, port).unwrap();
    let mut left = client.start(&with_alias("/left").port(port), true);
    assert_eq!(client.send(&get("/").port(port)).status, 200);
    left.upload.send_reset(h2::Reason::CANCEL);
    fixture
        .gate
        .await_event("decision", |record| record["reason"] == "withdrawn");

    home.write("go", "");
    assert_eq!(first.response().status, 200);
    fixture.passes(Via::Tls, &with_alias("/last"));
    assert!(!home.read("input").contains("/left"));
}
