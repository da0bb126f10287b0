//! An origin that does what the current case says, in either version of HTTP.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::case::{Behaviour, Case, Framing, Message, Observed, View, header_map};
use crate::support::*;

pub struct Scripted {
    pub server: Origin,
    current: Current,
}

/// One exchange of a case.
pub struct Run {
    pub case: Case,
    /// A reset can overtake what was sent before it, so the origin waits for this.
    pub has_head_arrived: AtomicBool,
    was_refused: AtomicBool,
    seen: Mutex<Vec<View>>,
}

type Current = Arc<Mutex<Option<Arc<Run>>>>;

/// What a stream wants of its connection.
enum End {
    GoAway,
    Close,
}

impl Scripted {
    pub fn start(speaks: Speaks) -> Self {
        let current = Current::default();
        let shared = current.clone();
        let server = match speaks {
            Speaks::Tls => Origin::http2(move |connection| http2(connection, shared.clone())),
            _ => Origin::scripted(speaks, move |wire| _ = http1(wire, &shared)),
        };
        Self { server, current }
    }

    pub fn run(&self, case: &Case, client: impl FnOnce(&Run) -> View) -> Observed {
        let run = Arc::new(Run {
            case: case.clone(),
            has_head_arrived: false.into(),
            was_refused: false.into(),
            seen: Mutex::default(),
        });
        *self.current.lock() = Some(run.clone());
        let by_client = client(&run);
        let by_origin = run.seen.lock().clone();
        Observed {
            by_client,
            by_origin,
        }
    }
}

/// Writes the first `size` bytes of the body, and its end if that is all of it.
pub fn write_body(wire: &mut Wire, message: &Message, size: usize) {
    let is_chunked = message.framing == Framing::Streamed;
    for piece in message.body()[..size].chunks(message.piece) {
        _ = if is_chunked {
            wire.send_chunk(piece)
        } else {
            wire.send(piece)
        };
    }
    if is_chunked && size == message.size {
        let trailers = message
            .trailers
            .iter()
            .map(|(n, v)| format!("{n}: {v}\r\n"));
        wire.send(format!("0\r\n{}\r\n", trailers.collect::<String>()));
    }
}

fn http1(mut wire: Wire, current: &Current) -> Option<()> {
    use Behaviour::*;
    wire.socket.set_read_timeout(None).unwrap();
    loop {
        let (line, headers) = wire.head()?;
        let run = current.lock().clone()?;
        let (case, start) = (&run.case, line.strip_suffix(" HTTP/1.1")?.to_owned());
        let read_body = |wire: &mut Wire| {
            let framing = ["content-length", "transfer-encoding"];
            let has_body = framing.iter().any(|name| headers.get(name).is_some());
            wire.finish(Response {
                status: if has_body { 200 } else { 204 },
                headers: headers.clone(),
                ..Response::default()
            })
        };
        let request = (case.behaviour != AnswerEarly).then(|| read_body(&mut wire));
        let (body, trailers) = request
            .map(|request| (request.body, request.trailers))
            .unzip();
        let trailers = trailers.unwrap_or_default();
        (run.seen.lock()).push(View::new(start, &headers, body.as_deref(), &trailers));
        match case.behaviour {
            CloseUnanswered => return None,
            ResetUnanswered => {
                wire.reset();
                return None;
            }
            _ => {}
        }
        let response = &case.response;
        let mut fields = response.fields();
        let mut add = |name: &str, value: &str| fields.push((name.into(), value.into()));
        match response.framing {
            Framing::Streamed => add("Transfer-Encoding", "chunked"),
            Framing::Length if response.size == 0 => add("Content-Length", "0"),
            _ => {}
        }
        let is_framed = matches!(response.framing, Framing::Length | Framing::Streamed);
        let leaves = !is_framed || case.behaviour == AnswerAndLeave;
        if leaves {
            add("Connection", "close");
        }
        for status in &case.interim {
            wire.send(format!("HTTP/1.1 {status} Interim\r\n\r\n"));
        }
        let fields: String = fields
            .iter()
            .map(|(n, v)| format!("{n}: {v}\r\n"))
            .collect();
        wire.send(format!("HTTP/1.1 {} Final\r\n{fields}\r\n", case.status));
        if case.behaviour == AnswerEarly && read_body(&mut wire).cut_short {
            return None;
        }
        if case.is_cut_in_mid_body() {
            write_body(&mut wire, response, response.size / 2);
            poll(|| run.has_head_arrived.load(SeqCst).then_some(()));
            return (case.behaviour == ResetInMidBody).then(|| wire.reset());
        }
        if case.has_response_body() {
            write_body(&mut wire, response, response.size);
        }
        if leaves {
            return (response.framing != Framing::CloseWithoutNotify).then(|| wire.half_close());
        }
    }
}

async fn http2(mut connection: Http2Server, current: Current) {
    let (ends, mut ended) = mpsc::unbounded_channel();
    loop {
        tokio::select! {
            biased;
            Some(end) = ended.recv() => match end {
                End::GoAway => connection.graceful_shutdown(),
                End::Close => return,
            },
            accepted = connection.accept() => {
                let Some(Ok((request, reply))) = accepted else { return };
                let run = current.lock().clone().unwrap();
                tokio::spawn(http2_stream(run, request, reply, ends.clone()));
            }
        }
    }
}

async fn read_all(stream: &mut RecvStream) -> Option<(Vec<u8>, Headers)> {
    let mut body = Vec::new();
    while let Some(data) = stream.data().await {
        let data = data.ok()?;
        stream.flow_control().release_capacity(data.len()).ok()?;
        body.extend(data);
    }
    let trailers = stream.trailers().await.ok()?.unwrap_or_default();
    Some((body, (&trailers).into()))
}

async fn http2_stream(
    run: Arc<Run>,
    request: http::Request<RecvStream>,
    mut reply: SendResponse<Bytes>,
    ends: mpsc::UnboundedSender<End>,
) -> Option<()> {
    use Behaviour::*;
    let (case, (head, mut upload)) = (&run.case, request.into_parts());
    if case.behaviour == RefuseOnce && !run.was_refused.swap(true, SeqCst) {
        reply.send_reset(Reason::REFUSED_STREAM);
        return None;
    }
    let (body, trailers) = match case.behaviour {
        AnswerEarly => (None, Headers::default()),
        _ => read_all(&mut upload)
            .await
            .map(|(body, trailers)| (Some(body), trailers))?,
    };
    let start = format!("{} {}", head.method, head.uri);
    (run.seen.lock()).push(View::new(
        start,
        &(&head.headers).into(),
        body.as_deref(),
        &trailers,
    ));
    // Dropping the stream would reset it.
    let close = async || {
        ends.send(End::Close).ok()?;
        ends.closed().await;
        None
    };
    match case.behaviour {
        CloseUnanswered => return close().await,
        ResetUnanswered => {
            reply.send_reset(Reason::INTERNAL_ERROR);
            return None;
        }
        AnswerAndLeave => ends.send(End::GoAway).ok()?,
        _ => {}
    }
    let with_status = |status| http::Response::builder().status(status).body(()).unwrap();
    for &status in &case.interim {
        reply.send_informational(with_status(status)).ok()?;
    }
    let (mut head, response) = (with_status(case.status), &case.response);
    *head.headers_mut() = header_map(&response.fields());
    let mut stream = reply.send_response(head, !case.has_response_body()).ok()?;
    if case.has_response_body() {
        let size = response.size / if case.is_cut_in_mid_body() { 2 } else { 1 };
        for piece in response.body()[..size].chunks(response.piece) {
            stream.send_data(piece.to_vec().into(), false).ok()?;
        }
        while case.is_cut_in_mid_body() && !run.has_head_arrived.load(SeqCst) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        match case.behaviour {
            CloseInMidBody => return close().await,
            ResetInMidBody => stream.send_reset(Reason::INTERNAL_ERROR),
            _ if response.trailers.is_empty() => stream.send_data(Bytes::new(), true).ok()?,
            _ => stream.send_trailers(header_map(&response.trailers)).ok()?,
        }
    }
    read_all(&mut upload).await.map(drop)
}
