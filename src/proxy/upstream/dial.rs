//! Resolve, vet and connect: the addresses that pass are the only ones dialled.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};

use super::resolver::Family;
use super::{SendError, Upstream, UpstreamError};
use crate::http::stream::PeekableStream;
use crate::policy::{Permit, Reason, Refusal, Target};

/// The right to look a host up. Nothing outside `upstream` can make one.
#[derive(Clone, Copy)]
pub(super) enum DialAuthority<'a> {
    /// A workload's permit, which is in the log.
    Recorded(&'a Permit),
    /// A host that the config names for the gate's own use.
    Configured(&'a Target),
}

/// An address that has passed the guard.
struct Vetted(SocketAddr);

/// Why one attempt got nowhere. A later variant tells the user more than an earlier one.
enum DialError {
    NoAddress,
    Lookup(UpstreamError),
    Guard(Refusal),
    Connect(UpstreamError),
}

/// How long an attempt runs alone before the next starts beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
/// An origin's DNS decides how many addresses there are, so it must not decide how many sockets.
const MAX_ADDRESSES: usize = 8;

impl<'a> DialAuthority<'a> {
    pub(super) fn target(self) -> &'a Target {
        match self {
            Self::Recorded(permit) => permit.target(),
            Self::Configured(target) => target,
        }
    }
}

impl Upstream {
    /// Connects directly, and returns the address that answered.
    pub(super) async fn dial(
        &self,
        dial_authority: DialAuthority<'_>,
        deadline: Instant,
    ) -> Result<(PeekableStream, SocketAddr), SendError> {
        let families = [Family::V4, Family::V6].into_iter();
        race(families.map(|family| self.dial_family(dial_authority, family, deadline)))
            .await
            .map_err(|failure| match failure {
                DialError::NoAddress => {
                    UpstreamError::new("the DNS lookup found no address").into()
                }
                DialError::Lookup(fault) | DialError::Connect(fault) => fault.into(),
                DialError::Guard(refusal) => refusal.into(),
            })
    }

    /// Applies this policy's guard to a connection that an earlier policy opened.
    pub(crate) fn revet(&self, permit: &Permit, address: SocketAddr) -> Result<(), Refusal> {
        match self.vet(DialAuthority::Recorded(permit), address) {
            Err(DialError::Guard(refusal)) if self.proxy_for(permit.target()).is_none() => {
                Err(refusal)
            }
            _ => Ok(()),
        }
    }

    async fn dial_family(
        &self,
        dial_authority: DialAuthority<'_>,
        family: Family,
        deadline: Instant,
    ) -> Result<(PeekableStream, SocketAddr), DialError> {
        let found = timeout_at(deadline, self.resolver.lookup(dial_authority, family)).await;
        let found = found
            .unwrap_or_else(|_| Err(UpstreamError::timeout("the DNS lookup")))
            .map_err(DialError::Lookup)?;
        let (mut vetted, mut failure) = (Vec::new(), DialError::NoAddress);
        for ip in found {
            match self.vet(
                dial_authority,
                (ip.to_canonical(), dial_authority.target().port).into(),
            ) {
                Ok(address) => vetted.push(address),
                Err(refused) => failure = refused,
            }
        }
        if vetted.is_empty() {
            return Err(failure);
        }
        race(
            vetted
                .into_iter()
                .take(MAX_ADDRESSES)
                .map(|address| connect(address, deadline)),
        )
        .await
    }

    fn vet(
        &self,
        dial_authority: DialAuthority<'_>,
        address: SocketAddr,
    ) -> Result<Vetted, DialError> {
        let is_own = self.local.has_address(address.ip());
        let is_own = is_own.map_err(|e| {
            DialError::Connect(UpstreamError::during(
                "listing this machine's addresses",
                &e,
            ))
        })?;
        if is_own && self.local.listens_on(address) {
            return Err(DialError::Guard(Refusal::new(
                Reason::PrivateAddress,
                "that is the gate's own port",
            )));
        }
        if let DialAuthority::Recorded(permit) = dial_authority {
            self.config
                .policy
                .vet(permit, address.ip(), is_own)
                .map_err(DialError::Guard)?;
        }
        Ok(Vetted(address))
    }
}

impl DialError {
    fn rank(&self) -> u8 {
        match self {
            Self::NoAddress => 0,
            Self::Lookup(_) => 1,
            Self::Guard(_) => 2,
            Self::Connect(_) => 3,
        }
    }
}

#[expect(clippy::disallowed_methods, reason = "the dialler")]
async fn connect(
    Vetted(address): Vetted,
    deadline: Instant,
) -> Result<(PeekableStream, SocketAddr), DialError> {
    let connected = async {
        let tcp = TcpStream::connect(address).await?;
        crate::http::stream::tune(&tcp)?;
        Ok::<_, std::io::Error>((PeekableStream::new(tcp), address))
    };
    super::failure::step("connecting", deadline, connected)
        .await
        .map_err(DialError::Connect)
}

/// Starts each attempt when the one before has failed or had its head start. The first success wins.
async fn race<T>(
    mut attempts: impl Iterator<Item = impl Future<Output = Result<T, DialError>>>,
) -> Result<T, DialError> {
    let (mut running, mut telling) = (FuturesUnordered::new(), DialError::NoAddress);
    loop {
        running.extend(attempts.next());
        match timeout(HEAD_START, running.next()).await {
            Ok(Some(Ok(success))) => return Ok(success),
            Ok(Some(Err(failure))) if failure.rank() > telling.rank() => telling = failure,
            Ok(None) => return Err(telling),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}
