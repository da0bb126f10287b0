//! A blocking HTTP/2 client that sends fields exactly as given.

use std::sync::Arc;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use rustls::pki_types::ServerName;
use tokio_util::task::AbortOnDropHandle;

use super::{PATIENCE, RUNTIME, Request, Response, Wire, client_config};

/// One connection, closed when dropped.
pub struct Http2 {
    sender: SendRequest<Bytes>,
    _task: AbortOnDropHandle<Result<(), h2::Error>>,
}

/// One request in progress.
pub struct Http2Stream {
    pub upload: SendStream<Bytes>,
    answer: ResponseFuture,
    download: Option<RecvStream>,
}

impl Http2 {
    /// Negotiates TLS and HTTP/2 on a plain stream.
    pub fn over(wire: Wire, name: &str, ca_pem: &str) -> Self {
        let socket = wire.socket.try_clone().unwrap();
        socket.set_nonblocking(true).unwrap();
        let name = ServerName::try_from(name.trim_matches(['[', ']']).to_owned()).unwrap();
        let connector = tokio_rustls::TlsConnector::from(Arc::new(client_config(ca_pem, &["h2"])));
        wait(async {
            let socket = tokio::net::TcpStream::from_std(socket).unwrap();
            let tls = connector.connect(name, socket).await.unwrap();
            assert_eq!(tls.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
            let (sender, connection) = h2::client::handshake(tls).await.unwrap();
            Self {
                sender,
                _task: AbortOnDropHandle::new(tokio::spawn(connection)),
            }
        })
    }

    /// A whole exchange. Status 0 means that the stream was reset before a response.
    pub fn send(&self, request: &Request) -> Response {
        let mut stream = self.start(request, request.body.is_empty());
        if !request.body.is_empty() {
            let _ = stream.upload.send_data(request.body.clone().into(), true);
        }
        let head = stream.response_head();
        stream.finish(head)
    }

    /// Sends the head alone; `last` ends the request with it.
    pub fn start(&self, request: &Request, last: bool) -> Http2Stream {
        let mut head = http::Request::builder()
            .method(request.method.as_str())
            .uri(format!("https://{}{}", request.authority(), request.path));
        for (name, value) in &request.headers.0 {
            head = head.header(name, value.as_bytes());
        }
        let mut sender = wait(self.sender.clone().ready()).unwrap();
        let (answer, upload) = sender.send_request(head.body(()).unwrap(), last).unwrap();
        Http2Stream {
            upload,
            answer,
            download: None,
        }
    }
}

impl Http2Stream {
    /// Status 0 means that the stream was reset before a response.
    pub fn response_head(&mut self) -> Response {
        let Ok(response) = wait(&mut self.answer) else {
            return Response::default();
        };
        let (head, download) = response.into_parts();
        self.download = Some(download);
        Response {
            status: head.status.as_u16(),
            headers: (&head.headers).into(),
            ..Response::default()
        }
    }

    /// Whether the response has nothing more, not even an empty frame.
    pub fn has_ended(&self) -> bool {
        self.download.as_ref().is_none_or(RecvStream::is_end_stream)
    }

    /// The next piece of the response's body, or `None` at its end.
    pub fn data(&mut self) -> Option<Result<Bytes, h2::Error>> {
        let download = self.download.as_mut()?;
        let data = wait(download.data())?;
        Some(data.inspect(|data| {
            let _ = download.flow_control().release_capacity(data.len());
        }))
    }

    /// Reads the body and trailers that follow `response`.
    pub fn finish(mut self, mut response: Response) -> Response {
        while let Some(data) = self.data() {
            let Ok(data) = data else {
                response.cut_short = true;
                return response;
            };
            response.body.extend(data);
        }
        match self.download.map(|mut rest| wait(rest.trailers())) {
            Some(Ok(Some(trailers))) => response.trailers = (&trailers).into(),
            Some(Err(_)) => response.cut_short = true,
            Some(Ok(None)) | None => {}
        }
        response
    }
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    let bounded = RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, future).await });
    bounded.expect("the HTTP/2 peer neither spoke nor closed")
}
