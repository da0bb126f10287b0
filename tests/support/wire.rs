//! One blocking connection, plain or TLS, with just enough HTTP/1.1 to script either end.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection, StreamOwned};

use super::{Headers, PATIENCE, Response};

trait Stream: Read + Write + Send {
    fn say_goodbye(&mut self) {}
}

impl Stream for TcpStream {}

impl Stream for StreamOwned<ClientConnection, Wire> {
    fn say_goodbye(&mut self) {
        self.conn.send_close_notify();
    }
}

impl Stream for StreamOwned<ServerConnection, Wire> {
    fn say_goodbye(&mut self) {
        self.conn.send_close_notify();
    }
}

/// A connection. A read that waits for [`PATIENCE`] fails the test.
pub struct Wire {
    stream: BufReader<Box<dyn Stream>>,
    pub socket: Arc<TcpStream>,
}

impl Wire {
    pub fn dial(address: SocketAddr) -> Self {
        Self::new(TcpStream::connect_timeout(&address, PATIENCE).unwrap())
    }

    pub fn new(socket: TcpStream) -> Self {
        let _ = socket.set_nodelay(true);
        let _ = socket.set_read_timeout(Some(PATIENCE));
        let _ = socket.set_write_timeout(Some(PATIENCE));
        Self {
            stream: BufReader::new(Box::new(socket.try_clone().unwrap())),
            socket: Arc::new(socket),
        }
    }

    /// Completes a TLS handshake as the client.
    pub fn tls(mut self, name: &str, config: ClientConfig) -> io::Result<Self> {
        let name = ServerName::try_from(name.trim_matches(['[', ']']).to_owned()).unwrap();
        let mut tls = ClientConnection::new(Arc::new(config), name).unwrap();
        while tls.is_handshaking() {
            tls.complete_io(&mut self)?;
        }
        Ok(Self {
            socket: self.socket.clone(),
            stream: BufReader::new(Box::new(StreamOwned::new(tls, self))),
        })
    }

    pub(super) fn accept_tls(self, config: Arc<ServerConfig>) -> Self {
        let tls = ServerConnection::new(config).unwrap();
        Self {
            socket: self.socket.clone(),
            stream: BufReader::new(Box::new(StreamOwned::new(tls, self))),
        }
    }

    /// Writes what the peer will take. It may have answered and closed already.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let _ = self.write_all(bytes.as_ref()).and_then(|()| self.flush());
        self
    }

    /// Sends one chunk of a chunked body. An empty one ends the body.
    pub fn send_chunk(&mut self, data: impl AsRef<[u8]>) -> &mut Self {
        let data = data.as_ref();
        self.send([format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat())
    }

    /// Ends our direction cleanly, and leaves the other open.
    pub fn half_close(&mut self) {
        self.stream.get_mut().say_goodbye();
        let _ = self.flush();
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    /// Ends the connection with a TCP reset.
    pub fn reset(self) {
        let _ = socket2::SockRef::from(&*self.socket).set_linger(Some(std::time::Duration::ZERO));
    }

    #[track_caller]
    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.read_exact(&mut bytes).expect("the peer stopped early");
        bytes
    }

    /// Everything up to the end of the connection, however it ends.
    pub fn rest(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        let _ = self.read_to_end(&mut rest);
        rest
    }

    /// One line without its ending, or `None` at the end of the connection.
    pub fn line(&mut self) -> Option<String> {
        let mut line = Vec::new();
        patiently(self.stream.read_until(b'\n', &mut line)).ok()?;
        let line = line.strip_suffix(b"\n")?;
        Some(String::from_utf8_lossy(line).trim_end().to_owned())
    }

    /// A request or status line and the fields after it.
    pub fn head(&mut self) -> Option<(String, Headers)> {
        Some((self.line()?, self.fields()?))
    }

    fn fields(&mut self) -> Option<Headers> {
        let mut lines = Vec::new();
        loop {
            match self.line()? {
                line if line.is_empty() => break,
                line => lines.push(line),
            }
        }
        Some(Headers::parse(lines.iter().map(String::as_str)))
    }

    /// The next chunk of a chunked body: empty for the last, `None` if the body is cut short.
    pub fn chunk(&mut self) -> Option<Vec<u8>> {
        let mut data = vec![0; usize::from_str_radix(&self.line()?, 16).ok()?];
        if !data.is_empty() {
            self.read_exact(&mut data).ok()?;
            self.line()?;
        }
        Some(data)
    }

    /// A response's head, leaving any body unread. Status 0 means that none came.
    pub fn response_head(&mut self) -> Response {
        let (line, headers) = self.head().unwrap_or_default();
        let status = line.split(' ').nth(1).and_then(|code| code.parse().ok());
        Response {
            status: status.unwrap_or(0),
            headers,
            ..Response::default()
        }
    }

    /// A whole response. Status 0 means that none came.
    pub fn response(&mut self) -> Response {
        let head = self.response_head();
        self.finish(head)
    }

    /// Reads the body that follows `response`.
    pub fn finish(&mut self, mut response: Response) -> Response {
        if !matches!(response.status, 0..200 | 204 | 304) {
            response.cut_short = self.read_body(&mut response).is_none();
        }
        response
    }

    fn read_body(&mut self, response: &mut Response) -> Option<()> {
        if response.headers.get("transfer-encoding").is_some() {
            while let chunk @ [_, ..] = self.chunk()?.as_slice() {
                response.body.extend(chunk);
            }
            response.trailers = self.fields()?;
        } else if let Some(length) = response.headers.get("content-length") {
            let length: usize = length.parse().unwrap();
            let read = self.take(length as u64).read_to_end(&mut response.body);
            (read.ok()? == length).then_some(())?;
        } else {
            self.read_to_end(&mut response.body).ok()?;
        }
        Some(())
    }
}

/// Keeps a silent peer from passing for one that closed.
fn patiently<T>(result: io::Result<T>) -> io::Result<T> {
    if let Err(error) = &result {
        let silent = matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut);
        assert!(!silent, "the peer neither spoke nor closed");
    }
    result
}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            // A socket with a time-out is interrupted even by a signal that has no handler.
            match patiently(self.stream.read(buffer)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.get_mut().flush()
    }
}
