//! The name in a TLS ClientHello.

use rustls::server::Acceptor;

use crate::policy::{Host, Reason, Refusal};

/// Reads a ClientHello from copies of the bytes that a tunnel will relay.
#[derive(Default)]
pub(crate) struct HelloReader(Acceptor);

/// What the bytes so far amount to.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Hello {
    /// More bytes are needed.
    Incomplete,
    /// A whole ClientHello, with the server name if it has one.
    Complete(Option<String>),
    /// Not a ClientHello.
    Invalid,
}

impl HelloReader {
    /// Takes the next bytes. A hello can span several reads and several records.
    pub(crate) fn feed(&mut self, mut bytes: &[u8]) -> Hello {
        while !bytes.is_empty() {
            if !matches!(self.0.read_tls(&mut bytes), Ok(1..)) {
                return Hello::Invalid;
            }
            match self.0.accept() {
                Ok(None) => {}
                Ok(Some(hello)) => {
                    return Hello::Complete(hello.client_hello().server_name().map(Into::into));
                }
                Err(_) => return Hello::Invalid,
            }
        }
        Hello::Incomplete
    }
}

/// Whether a server might take a stream that starts so for TLS. `None` needs more bytes.
///
/// Any type of record counts, as some servers skip an alert that comes before the hello.
pub(crate) fn looks_like_tls(start: &[u8]) -> Option<bool> {
    match start {
        [] | [0x14..=0x17] => None,
        [0x14..=0x17, 3, ..] | [0x16, _, _, _, _, 1, ..] => Some(true),
        [0x16, ..] if start.len() < 6 => None,
        _ => Some(false),
    }
}

pub(crate) fn check_server_name(name: &str, host: &Host) -> Result<(), Refusal> {
    if Host::parse(name).as_ref() == Ok(host) {
        return Ok(());
    }
    let detail = format!("the TLS handshake names {name}, but the connection is to {host}");
    Err(Refusal::new(Reason::SniMismatch, detail))
}
