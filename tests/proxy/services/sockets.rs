//! The Responses API over WebSocket.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{Message, WebSocket};

use super::models::{API, RESPONSES, ways_out};
use crate::proxy::fixture::*;
use crate::proxy::upgrades::websocket;
use crate::support::model_api::{Api, INPUT_TOKENS, OUTPUT_TOKENS, Transport};
use crate::support::*;

struct Conversation {
    gate: Gate,
    api: Arc<Api>,
    origin: Origin,
    socket: WebSocket<Wire>,
}

impl Conversation {
    fn start(more: &str) -> Self {
        let gate = Gate::start(&format!("{ALLOW}{API}{more}"));
        let (api, origin) = Api::start(Transport::WebSocket, "true");
        let request = get(RESPONSES)
            .port(origin.port)
            .header("sec-websocket-extensions", "permessage-deflate");
        let socket = websocket(&gate, Via::Tls, request);
        Self {
            gate,
            api,
            origin,
            socket,
        }
    }

    fn call(&mut self, mut body: Value) -> Value {
        body["type"] = "response.create".into();
        self.socket.send(Message::text(body.to_string())).unwrap();
        self.last_event()
    }

    fn last_event(&mut self) -> Value {
        loop {
            let message = self.socket.read().unwrap();
            let event: Value = message.to_text().unwrap().parse().unwrap_or_default();
            if event["type"] == "error" || event["type"] == "response.completed" {
                return event;
            }
        }
    }
}

#[test]
fn each_message_is_checked_and_a_refusal_leaves_the_socket_open() {
    let mut talk = Conversation::start("");
    assert_eq!(
        talk.origin
            .last_request()
            .headers
            .get("sec-websocket-extensions"),
        None
    );
    for (_, body, name) in ways_out()
        .into_iter()
        .filter(|(path, ..)| *path == RESPONSES)
    {
        let event = talk.call(body);
        assert_eq!(
            (&event["status"], &event["error"]["code"]),
            (&json!(403), &json!("operation_denied"))
        );
        assert_eq!(
            talk.gate.last_decision()["operation"],
            format!("model.tool {name}")
        );
    }
    let steer =
        json!({ "type": "response.steer", "input": [{ "image_url": "https://unlisted.test/" }] });
    talk.socket.send(Message::text(steer.to_string())).unwrap();
    assert_eq!(talk.last_event()["type"], "error");

    let input = "x".repeat(600_000);
    let event =
        talk.call(json!({ "model": "m", "input": input, "tools": [{ "type": "web_search" }] }));
    assert_eq!(event["type"], "response.completed");
    let heard = Vec::from_iter(
        talk.api
            .heard
            .lock()
            .iter()
            .map(|text| text.parse::<Value>().unwrap()),
    );
    assert!(
        heard == [json!({ "type": "response.create", "model": "m", "input": input, "tools": [] })]
    );
    let decision = talk.gate.last_decision();
    assert_eq!(decision["operation"], "model.call m");
    let usage = &talk.gate.await_done(&decision)["usage"];
    assert_eq!(
        (&usage["input_tokens"], &usage["output_tokens"]),
        (&json!(INPUT_TOKENS), &json!(OUTPUT_TOKENS))
    );
}

#[test]
fn no_fragment_leaves_before_its_message_has_passed() {
    let mut talk = Conversation::start("");
    for frame in [
        Frame::message(
            r#"{"type":"response.create","tools":[{"ty"#,
            OpCode::Data(Data::Text),
            false,
        ),
        Frame::ping("between"),
        Frame::message(r#"pe":"mcp"}]}"#, OpCode::Data(Data::Continue), true),
    ] {
        talk.socket.send(Message::Frame(frame)).unwrap();
    }
    assert_eq!(talk.last_event()["type"], "error");
    assert_eq!(talk.call(json!({}))["type"], "response.completed");
    assert_eq!(*talk.api.heard.lock(), [r#"{"type":"response.create"}"#]);
}

#[test]
fn a_binary_or_compressed_message_ends_the_socket() {
    let binary = Frame::message("{}", OpCode::Data(Data::Binary), true);
    let mut compressed = Frame::message("{}", OpCode::Data(Data::Text), true);
    compressed.header_mut().rsv1 = true;
    for frame in [binary, compressed] {
        let mut talk = Conversation::start("");
        talk.socket.send(Message::Frame(frame)).unwrap();
        assert!(talk.socket.read().is_err());
        let done = talk.gate.await_event("done", |done| done["status"] == 101);
        assert_eq!(done["bytes_up"], 0);
        assert_eq!(talk.gate.last_decision()["reason"], "operation_denied");
    }
}

#[test]
fn tokens_and_budgets_are_counted_for_each_message() {
    for limit in [
        "models.max_tokens = 2000",
        "budgets = [{ hosts = ['*'], requests = 3 }]",
    ] {
        let mut talk = Conversation::start(limit);
        for _ in 0..2 {
            assert_eq!(talk.call(json!({}))["type"], "response.completed");
        }
        assert_eq!(talk.call(json!({}))["error"]["code"], "budget_exceeded");
        assert_eq!(talk.api.heard.lock().len(), 2);
    }
}

#[test]
fn a_reload_applies_to_the_next_message() {
    let mut talk = Conversation::start("");
    assert_eq!(
        talk.call(json!({ "model": "m" }))["type"],
        "response.completed"
    );
    talk.gate
        .write_policy(&format!("{ALLOW}{API}models.allowed = ['other']"));
    assert_eq!(talk.gate.home.run(&["reload"]).code, Some(0));
    assert_eq!(talk.call(json!({ "model": "m" }))["type"], "error");
    assert_eq!(talk.api.heard.lock().len(), 1);
}

#[test]
fn a_reload_closes_a_socket_that_was_not_being_read() {
    let fixture = Fixture::allowing("");
    let mut socket = websocket(
        &fixture.gate,
        Via::Tls,
        get(RESPONSES).port(fixture.secure.port),
    );
    fixture.gate.write_policy(&format!("{ALLOW}{API}"));
    assert_eq!(fixture.gate.home.run(&["reload"]).code, Some(0));
    assert!(socket.read().is_err());
    assert_mentions(
        &fixture.gate.await_event("done", |_| true).to_string(),
        &["reload"],
    );
}
