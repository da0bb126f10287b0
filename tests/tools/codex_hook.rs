//! The hook and the gate's socket for it, with events written by hand.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::support::{Gate, Home, Outcome, Request, Via};
use crate::tools::expect;

fn hook(home: &Home, proxy: &str, event: Value) -> String {
    let input = File::open(home.write("project/event.json", event.to_string())).unwrap();
    let mut command = home.command();
    command
        .args(["codex-hooks", "hook"])
        .env("HTTPS_PROXY", proxy)
        .stdin(input);
    let said = expect(Outcome::of(&mut command), 0, &[]);
    let answer: Value = serde_json::from_str(&said).unwrap_or_default();
    answer["hookSpecificOutput"]["additionalContext"]
        .as_str()
        .map_or(said, Into::into)
}

fn start(gate: &Gate, session: &str) {
    let event = json!({ "hook_event_name": "SessionStart", "session_id": session });
    assert_eq!(hook(&gate.home, &gate.proxy_url(), event), "");
}

fn after(gate: &Gate, session: &str, command: &str, output: &str) -> String {
    let event = json!({
        "hook_event_name": "PostToolUse", "session_id": session,
        "tool_input": { "command": command }, "tool_response": output,
    });
    hook(&gate.home, &gate.proxy_url(), event)
}

fn refuse(gate: &Gate, host: &str, path: &str) {
    assert_eq!(
        gate.send(Via::Proxy, &Request::get(host, path).port(80))
            .status,
        403
    );
}

#[test]
fn a_session_hears_once_of_what_it_named_since_it_began() {
    let gate =
        Gate::start("[[rules]]\nhosts = ['b.test']\naction = 'deny'\nmessage = 'Use the mirror.'");
    refuse(&gate, "a.test", "/before");
    start(&gate, "one");
    assert_eq!(after(&gate, "one", "curl a.test/before", ""), "");

    refuse(&gate, "b.test", "/private");
    assert_eq!(after(&gate, "one", "curl sub.b.test b.testing", ""), "");
    let long_output = format!("{}\ncannot reach B.test.", "é".repeat(1 << 20));
    let told = after(&gate, "one", "make", &long_output);
    assert!(
        told.contains("\"reason\":\"denied\"") && told.contains("Use the mirror."),
        "{told}"
    );
    assert!(
        !told.contains("/private") && !told.contains("policy.toml"),
        "{told}"
    );
    assert_eq!(after(&gate, "one", "curl b.test", ""), "");
}

#[test]
fn many_refusals_make_a_short_message_in_which_every_host_has_a_place() {
    let gate = Gate::start("[[expected_refusals]]\nhosts = ['noise.test']");
    let mut command = String::from("noise.test b.test");
    for index in 10..40 {
        refuse(&gate, "a.test", &format!("/{index}"));
        command += &format!(" a.test/{index}");
    }
    refuse(&gate, "noise.test", "/");
    refuse(&gate, "b.test", "/");
    let told = after(&gate, "one", &command, "");
    assert!(
        told.contains("b.test") && told.contains("21 more") && !told.contains("noise"),
        "{told}"
    );
    assert_eq!(told.lines().count(), 13);
}

#[test]
fn the_socket_answers_nothing_else_and_outlives_bad_input_and_a_kill() {
    let mut gate = Gate::start("");
    let socket = gate.home.path(&format!(
        "state/egressgate/hooks/127.0.0.1-{}",
        gate.address.port()
    ));
    for input in [
        "GET /v1/status HTTP/1.1\r\n\r\n",
        "{\"v\":1,\"session\":\"../x\",\"command\":\"\"}\n",
        "{\"v\":2,\"session\":\"x\",\"command\":\"\"}\n",
        "",
    ] {
        let mut stream = UnixStream::connect(&socket).unwrap();
        stream.write_all(input.as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        assert_eq!(reply, "");
    }
    refuse(&gate, "a.test", "/");
    assert!(after(&gate, "one", "a.test", "").contains("not_allowed"));
    gate.kill();
    assert_eq!(after(&gate, "one", "a.test", ""), "");
}

#[test]
fn without_a_gate_the_hook_says_nothing() {
    let event = json!({ "hook_event_name": "PostToolUse", "session_id": "one" });
    for proxy in ["", "http://proxy.test:3128"] {
        assert_eq!(hook(&Home::new(), proxy, event.clone()), "");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_temporary_folder_too_deep_for_a_sockets_address_is_no_obstacle() {
    needs!("curl");
    let deep = "d".repeat(120);
    let event = json!({ "hook_event_name": "PostToolUse", "session_id": "one" });
    let fixture = crate::sandbox::fixture::Fixture::new("");
    fixture.home.write("project/event.json", event.to_string());
    let inside = "curl -s -o /dev/null http://a.test/; egressgate codex-hooks hook <event.json";
    let said = fixture.host(&format!(
        "mkdir {deep}; cd project; TMPDIR=~/{deep} egressgate run -- sh -c '{inside}'"
    ));
    assert!(said.contains("not_allowed"), "{said}");
}
