//! A stand-in for Codex's API. It asks for one shell command, then says that it is done.

use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::{Message, handshake::derive_accept_key, protocol::Role};

use crate::support::{Body, Origin, Speaks, full};

pub const LAST_WORDS: &str = "The turn is over.";

const ACCOUNTS: &str = r#"{"accounts": [{"id": "account",
    "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}]}"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    WebSocket,
    ServerSentEvents,
}

pub struct Api {
    transport: Transport,
    command: String,
    /// Every request of the model's that came over `transport`.
    pub heard: Mutex<Vec<String>>,
}

impl Api {
    /// The origin also answers `hello` at `/file`, for any host.
    pub fn start(transport: Transport, command: &str) -> (Arc<Self>, Origin) {
        let api = Arc::new(Self {
            transport,
            command: command.into(),
            heard: Mutex::default(),
        });
        let served = api.clone();
        (
            api,
            Origin::answering(Speaks::Tls, move |request| served.clone().answer(request)),
        )
    }

    /// What the shell command printed, as the model was told.
    pub fn command_output(&self) -> String {
        let heard = self.heard.lock();
        let requests = heard
            .iter()
            .filter_map(|text| serde_json::from_str::<Value>(text).ok());
        let mut items =
            requests.flat_map(|request| request["input"].as_array().cloned().unwrap_or_default());
        let output = items.find(|item| item["type"] == "function_call_output");
        output.expect("the model got no output")["output"].to_string()
    }

    async fn answer(self: Arc<Self>, request: http::Request<Body>) -> http::Response<Body> {
        let reply = http::Response::builder();
        let key = request.headers().get("sec-websocket-key");
        let reply = match key.map(|key| derive_accept_key(key.as_bytes())) {
            _ if request.uri().path() == "/file" => reply.body(full("hello")),
            _ if request.uri().path().ends_with("/accounts/check") => reply.body(full(ACCOUNTS)),
            _ if request.uri().path().ends_with("/config/bundle") => reply.body(full("{}")),
            _ if !request.uri().path().ends_with("/responses") => reply.status(404).body(full("")),
            Some(accept) if self.transport == Transport::WebSocket => {
                tokio::spawn(self.converse(request));
                let reply = reply
                    .status(101)
                    .header("connection", "Upgrade")
                    .header("upgrade", "websocket");
                reply.header("sec-websocket-accept", accept).body(full(""))
            }
            None if self.transport == Transport::ServerSentEvents => {
                let body = request.into_body().collect().await.unwrap().to_bytes();
                let events = self.events(&String::from_utf8_lossy(&body));
                let stream: String = events
                    .iter()
                    .map(|event| format!("data: {event}\n\n"))
                    .collect();
                reply
                    .header("content-type", "text/event-stream")
                    .body(full(stream))
            }
            _ => reply.status(426).body(full("")),
        };
        reply.unwrap()
    }

    async fn converse(self: Arc<Self>, request: http::Request<Body>) {
        let stream = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
        let mut socket = WebSocketStream::from_raw_socket(stream, Role::Server, None).await;
        while let Some(Ok(message)) = socket.next().await {
            if let Message::Text(text) = message {
                for event in self.events(&text) {
                    let _ = socket.send(event.to_string().into()).await;
                }
            }
        }
    }

    fn events(&self, request: &str) -> Vec<Value> {
        self.heard.lock().push(request.into());
        let item = if request.contains("\"generate\":false") {
            None
        } else if request.contains("\"function_call_output\"") {
            let content = json!([{ "type": "output_text", "text": LAST_WORDS }]);
            Some(json!({ "type": "message", "role": "assistant", "id": "m1", "content": content }))
        } else {
            let arguments = json!({ "cmd": self.command, "yield_time_ms": 25_000 }).to_string();
            Some(
                json!({ "type": "function_call", "call_id": "c1", "name": "exec_command", "arguments": arguments }),
            )
        };
        let stage = |name| json!({ "type": name, "response": { "id": "r1" } });
        let output = item.map(|item| json!({ "type": "response.output_item.done", "item": item }));
        [stage("response.created")]
            .into_iter()
            .chain(output)
            .chain([stage("response.completed")])
            .collect()
    }
}
