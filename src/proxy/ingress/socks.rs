//! SOCKS5 (RFC 1928), with user name and password (RFC 1929).

use std::net::IpAddr;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;

use super::client_io::linger;
use super::{Dispatch, unless_disconnected, with_head_timeout};
use crate::audit::{Ingress, Protocol};
use crate::http::stream::{PeekableStream, Stream};
use crate::policy::{BadTarget, Host, Reason, Refusal, Target};
use crate::proxy::pipeline::{Connection, RequestContext};

/// A client's request.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Request {
    /// CONNECT.
    Connect(Result<Target, BadTarget>),
    /// BIND, UDP ASSOCIATE or an unknown command.
    OtherCommand(Option<Target>),
    /// An unknown type of address, or another version of SOCKS.
    Unreadable,
}

pub(super) const VERSION: u8 = 5;
const NO_LOGIN: u8 = 0;
const PASSWORD: u8 = 2;
const NO_METHOD: u8 = 0xff;
const SUCCEEDED: u8 = 0;
const COMMAND_NOT_SUPPORTED: u8 = 7;
const ADDRESS_NOT_SUPPORTED: u8 = 8;

/// A refusal, its destination if that is known, and the bytes that tell the client.
type HandshakeError = (Refusal, Option<Target>, Vec<u8>);

/// Takes the methods that a client offers from the front of `input`. `None` needs more bytes.
pub(crate) fn parse_greeting(input: &mut &[u8]) -> Option<Vec<u8>> {
    input.split_off_first()?;
    counted(input).map(Vec::from)
}

/// Takes a login from the front of `input`, and returns its password.
pub(crate) fn parse_login(input: &mut &[u8]) -> Option<Vec<u8>> {
    input.split_off_first()?;
    counted(input)?;
    counted(input).map(Vec::from)
}

/// Takes a request from the front of `input`.
pub(crate) fn parse_request(input: &mut &[u8]) -> Option<Request> {
    let [version, command, _, kind] = fixed(input)?;
    let host = match (version, kind) {
        (VERSION, 1) => Ok(IpAddr::from(fixed::<4>(input)?).into()),
        (VERSION, 4) => Ok(IpAddr::from(fixed::<16>(input)?).into()),
        (VERSION, 3) => str::from_utf8(counted(input)?)
            .map_err(|_| BadTarget::Host)
            .and_then(|name| {
                // Some clients send an IPv6 address as a name, without brackets.
                name.parse::<IpAddr>()
                    .map(Host::from)
                    .or_else(|_| Host::parse(name))
            }),
        _ => return Some(Request::Unreadable),
    };
    let target = match u16::from_be_bytes(fixed(input)?) {
        0 => Err(BadTarget::Port),
        port => host.map(|host| Target { host, port }),
    };
    Some(if command == 1 {
        Request::Connect(target)
    } else {
        Request::OtherCommand(target.ok())
    })
}

pub(super) async fn negotiate(
    client: &Arc<Connection>,
    mut socket: PeekableStream,
) -> Option<(Dispatch, PeekableStream)> {
    let context = |target| RequestContext::open(client, Ingress::Socks5, Protocol::Tcp, target);
    let last_reply = match handshake(client, &mut socket).await {
        Ok(target) => {
            let dispatch = super::open(
                client,
                context(Some(target.clone())),
                target,
                Ingress::Socks5,
            );
            match unless_disconnected(&mut socket, dispatch).await? {
                Ok(dispatch) => {
                    return socket
                        .write_all(&reply(SUCCEEDED))
                        .await
                        .ok()
                        .map(|()| (dispatch, socket));
                }
                Err(refused) => reply(refused.socks_reply),
            }
        }
        Err((refusal, target, last_reply)) => {
            context(target).refuse(&refusal).await;
            last_reply
        }
    };
    socket.write_all(&last_reply).await.ok()?;
    linger(Stream::Plain(socket)).await;
    None
}

async fn handshake(
    client: &Connection,
    socket: &mut PeekableStream,
) -> Result<Target, HandshakeError> {
    let offered = read(client, socket, parse_greeting).await?;
    let acceptable: &[u8] = if client.needs_token() {
        &[PASSWORD]
    } else if client.needs_identity() {
        &[PASSWORD, NO_LOGIN]
    } else {
        &[NO_LOGIN, PASSWORD]
    };
    let Some(&method) = acceptable.iter().find(|method| offered.contains(method)) else {
        let refusal = client.authenticate(|| None).await.err();
        let refusal = refusal.unwrap_or_else(|| {
            Refusal::malformed("the client offers no SOCKS method that the gate has")
        });
        return Err((refusal, None, vec![VERSION, NO_METHOD]));
    };
    if method == NO_LOGIN && client.needs_identity() {
        let identified = client.authenticate(|| None).await;
        identified.map_err(|refusal| (refusal, None, vec![VERSION, NO_METHOD]))?;
    }
    socket
        .write_all(&[VERSION, method])
        .await
        .map_err(|_| cut_short())?;
    if method == PASSWORD {
        let password = read(client, socket, parse_login).await?;
        client
            .authenticate(|| Some(password))
            .await
            .map_err(|refusal| (refusal, None, vec![1, 1]))?;
        socket.write_all(&[1, 0]).await.map_err(|_| cut_short())?;
    }
    match read(client, socket, parse_request).await? {
        Request::Connect(Ok(target)) => Ok(target),
        Request::Connect(Err(error)) => Err((
            Refusal::malformed(error.to_string()),
            None,
            reply(Reason::BadRequest.socks_reply()),
        )),
        Request::OtherCommand(target) => {
            let refusal = Refusal::new(
                Reason::UnknownProtocol,
                "the only SOCKS command that is served is CONNECT",
            );
            Err((refusal, target, reply(COMMAND_NOT_SUPPORTED)))
        }
        Request::Unreadable => Err((
            Refusal::malformed("the SOCKS request is malformed"),
            None,
            reply(ADDRESS_NOT_SUPPORTED),
        )),
    }
}

async fn read<T>(
    client: &Connection,
    socket: &mut PeekableStream,
    parse: fn(&mut &[u8]) -> Option<T>,
) -> Result<T, HandshakeError> {
    loop {
        let mut rest = socket.peeked();
        if let Some(message) = parse(&mut rest) {
            socket.consume(socket.peeked().len() - rest.len());
            return Ok(message);
        }
        let Some(Ok(true)) = with_head_timeout(client, socket.peek_more()).await else {
            return Err(cut_short());
        };
    }
}

fn cut_short() -> HandshakeError {
    (
        Refusal::malformed("the SOCKS handshake was cut short or late"),
        None,
        Vec::new(),
    )
}

fn reply(code: u8) -> Vec<u8> {
    vec![VERSION, code, 0, 1, 0, 0, 0, 0, 0, 0]
}

fn fixed<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

/// A length in one byte, and that many bytes.
fn counted<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = *input.split_off_first()?;
    input.split_off(..usize::from(length))
}
