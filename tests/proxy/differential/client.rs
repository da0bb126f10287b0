//! Sending a case's request, in either version of HTTP.

use std::sync::atomic::Ordering::SeqCst;

use super::case::{Behaviour, Framing, View, header_map};
use super::origin::{Run, write_body};
use crate::proxy::fixture::HOST;
use crate::support::*;

fn head(run: &Run, port: u16) -> Request {
    let mut request = Request::new(run.case.method, HOST, &run.case.target).port(port);
    request.headers = Headers(run.case.request.fields());
    request.header("TE", "trailers")
}

fn view(run: &Run, response: Response) -> View {
    if response.status == 0 {
        return View::default();
    }
    // How much arrives ahead of a cut is up to the network, but it must be the body's start.
    let body =
        Some(&response.body[..]).filter(|_| !(run.case.is_cut_in_mid_body() && response.cut_short));
    assert!(body.is_some() || run.case.response.body().starts_with(&response.body));
    View {
        is_cut: response.cut_short,
        ..View::new(
            response.status.to_string(),
            &response.headers,
            body,
            &response.trailers,
        )
    }
}

pub fn http1(mut wire: Wire, via: Via, run: &Run, port: u16) -> View {
    let (mut request, message) = (head(run, port), &run.case.request);
    if message.framing == Framing::Streamed {
        request = request.header("Transfer-Encoding", "chunked");
    }
    write_body(wire.send(via.serialize(&request)), message, message.size);
    let mut response = wire.response_head();
    while matches!(response.status, 100..200) {
        response = wire.response_head();
    }
    run.has_head_arrived.store(true, SeqCst);
    match run.case.method {
        "HEAD" => view(run, response),
        _ => view(run, wire.finish(response)),
    }
}

pub fn http2(connection: Http2, run: &Run, port: u16) -> View {
    let message = &run.case.request;
    let attempt = || {
        let mut stream = connection.start(&head(run, port), message.is_empty());
        for piece in message.body().chunks(message.piece) {
            let _ = stream.upload.send_data(piece.to_vec().into(), false);
        }
        let _ = match message.trailers.is_empty() {
            true => stream.upload.send_data(Default::default(), true),
            false => stream.upload.send_trailers(header_map(&message.trailers)),
        };
        (stream.response_head(), stream)
    };
    let (mut response, mut stream) = attempt();
    if response.status == 0 && run.case.behaviour == Behaviour::RefuseOnce {
        (response, stream) = attempt();
    }
    run.has_head_arrived.store(true, SeqCst);
    view(run, stream.finish(response))
}
