//! Finding a connection for a request, charging for it, and giving it back.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use tokio::sync::oneshot;

use super::coalesce::Turn;
use super::connection::Connection;
use super::dial::DialAuthority;
use super::pool::{Key, Pool, Pooled};
use super::{SendError, Upstream, http1, http2};
use crate::http::{Account, Exhausted, Reservation, Resource};

/// What one request needs of a connection.
pub(super) struct Demand<'a> {
    pub(super) upstream: &'a Upstream,
    pub(super) dial_authority: DialAuthority<'a>,
    pub(super) key: Key,
    pub(super) account: &'a Account,
    /// The request has a safe method and no body, so sending it twice changes nothing.
    pub(super) is_safe: bool,
}

pub(super) struct Checkout {
    pub(super) connection: Connection,
    pub(super) is_reused: bool,
    pub(super) cost: Cost,
}

pub(super) struct Cost {
    memory: Reservation,
    descriptors: Option<Reservation>,
}

/// The use of a connection until a response has ended. Dropping it gives the connection back.
pub(crate) struct Lease {
    address: SocketAddr,
    reusable: Option<(Weak<Pool>, Key, http1::Connection)>,
    _upload: Option<oneshot::Sender<()>>,
    _cost: Cost,
}

/// A request's own state, with its head and a small body.
const REQUEST_MEMORY: usize = 12 << 10;
const HANDSHAKE_MEMORY: usize = 48 << 10;
/// One for each address family.
const DIAL_DESCRIPTORS: usize = 2;

impl Demand<'_> {
    pub(super) async fn checkout(&self, may_reuse: bool) -> Result<Checkout, SendError> {
        let mut cost = Cost {
            memory: self.account.try_reserve(Resource::Memory, REQUEST_MEMORY)?,
            descriptors: None,
        };
        let (connection, is_reused) = match self.pooled(may_reuse) {
            Some(connection) if !self.is_in_doubt(&connection) => (connection, true),
            doubtful => Box::pin(self.confirm_or_dial(doubtful, may_reuse, &mut cost)).await?,
        };
        match &connection {
            Connection::Http1(connection) => cost.cover(connection.footprint())?,
            Connection::Http2(..) if !is_reused => cost.cover(http2::FOOTPRINT)?,
            Connection::Http2(..) => {}
        }
        Ok(Checkout {
            connection,
            is_reused,
            cost,
        })
    }

    fn pooled(&self, may_reuse: bool) -> Option<Connection> {
        may_reuse.then(|| (self.upstream.pool).take(&self.key, self.account, self.is_safe))?
    }

    /// A request that cannot be sent again is not risked on a connection that may have died.
    fn is_in_doubt(&self, connection: &Connection) -> bool {
        !self.is_safe && matches!(connection, Connection::Http2(c, _) if c.liveness().is_quiet())
    }

    async fn confirm_or_dial(
        &self,
        mut found: Option<Connection>,
        mut may_reuse: bool,
        cost: &mut Cost,
    ) -> Result<(Connection, bool), SendError> {
        let leader = loop {
            if let Some(connection) = found.take() {
                match &connection {
                    Connection::Http2(shared, _) if self.is_in_doubt(&connection) => {
                        may_reuse = shared.confirm().await;
                    }
                    _ => may_reuse = true,
                }
                if may_reuse {
                    return Ok((connection, true));
                }
            }
            found = match self.upstream.dials.turn(&self.key).await {
                // A dial may have finished since the pool was asked.
                Turn::Dial(leader) => match self.pooled(may_reuse) {
                    None => break leader,
                    pooled => pooled,
                },
                Turn::Waited(Some(Err(error))) => return Err(error.into()),
                Turn::Waited(Some(Ok(shared))) => {
                    let window = shared.open(self.account);
                    window.map(|window| Connection::Http2(shared, window))
                }
                Turn::Waited(None) => None,
            };
        };
        cost.memory.try_grow(HANDSHAKE_MEMORY)?;
        cost.descriptors =
            Some((self.account).try_reserve(Resource::Descriptors, DIAL_DESCRIPTORS)?);
        let upstream = self.upstream;
        let dialled = upstream.connect(self.dial_authority, &self.key, self.account);
        let dialled = dialled.await;
        match &dialled {
            Ok(Connection::Http1(_)) => leader.got_http1(),
            Ok(Connection::Http2(connection, _)) => {
                (upstream.pool).put(self.key.clone(), Pooled::Http2(connection.clone()));
                leader.got_http2(connection.clone());
            }
            Err(SendError::Failed(error)) => leader.failed(error),
            // A refusal is each request's own.
            Err(SendError::Refused(_)) => {}
        }
        Ok((dialled?, false))
    }
}

impl Cost {
    /// Charges for one open connection.
    fn cover(&mut self, footprint: usize) -> Result<(), Exhausted> {
        self.memory.set(REQUEST_MEMORY + footprint);
        match &mut self.descriptors {
            Some(descriptors) => descriptors.set(1),
            none => *none = Some((self.memory.account()).try_reserve(Resource::Descriptors, 1)?),
        }
        Ok(())
    }
}

impl Lease {
    pub(super) fn http1(demand: Demand<'_>, connection: http1::Connection, cost: Cost) -> Self {
        Self {
            address: connection.address,
            reusable: Some((
                Arc::downgrade(&demand.upstream.pool),
                demand.key,
                connection,
            )),
            _upload: None,
            _cost: cost,
        }
    }

    pub(super) fn http2(
        address: SocketAddr,
        upload: Option<oneshot::Sender<()>>,
        cost: Cost,
    ) -> Self {
        Self {
            address,
            reusable: None,
            _upload: upload,
            _cost: cost,
        }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((pool, key, connection)) = self.reusable.take()
            && !connection.is_closed()
            && let Some(pool) = pool.upgrade()
        {
            pool.put(key, Pooled::Http1(connection));
        }
    }
}
