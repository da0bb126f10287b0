//! `--publish`: relays connections from the host's loopback to a server inside.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{JoinSet, spawn_blocking};

use crate::audit::{Event, Inbound};
use crate::proxy::ingress;
use crate::proxy::pipeline::Gate;
use crate::sandbox::{LOOPBACKS, Network, Sandbox};

pub(super) fn bind(ports: &[u16], network: &Network) -> anyhow::Result<Vec<std::net::TcpListener>> {
    let mut listeners = Vec::new();
    for &port in std::collections::BTreeSet::from_iter(ports) {
        let leads_out = network
            .host_services
            .keys()
            .any(|address| address.port() == port);
        ensure!(
            !leads_out,
            "cannot publish port {port}: the policy lets it lead to the host's own"
        );
        for ip in LOOPBACKS {
            match std::net::TcpListener::bind((ip, port)) {
                // The machine may have no IPv6.
                Err(error) if ip.is_ipv6() && error.kind() != io::ErrorKind::AddrInUse => {}
                bound => {
                    listeners.push(bound.with_context(|| format!("cannot publish port {port}"))?)
                }
            }
        }
    }
    Ok(listeners)
}

/// Serves `listener` for as long as `tasks` lives.
pub(super) fn serve(
    gate: &Arc<Gate>,
    sandbox: &Arc<Sandbox>,
    listener: std::net::TcpListener,
    tasks: &mut JoinSet<()>,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let (port, listener) = (
        listener.local_addr()?.port(),
        TcpListener::from_std(listener)?,
    );
    let (gate, sandbox) = (gate.clone(), sandbox.clone());
    tasks.spawn(async move {
        let mut relays = JoinSet::new();
        while let Some((client, peer)) = ingress::accept(&gate, &listener).await {
            while relays.try_join_next().is_some() {}
            if relays.len() < gate.config().limits.max_connections {
                gate.audit().record(Event::Inbound(&Inbound {
                    port,
                    client: peer.to_string(),
                }));
                relays.spawn(relay(client, port, sandbox.clone()));
            }
        }
    });
    Ok(())
}

async fn relay(mut client: TcpStream, port: u16, sandbox: Arc<Sandbox>) {
    // A server that listens on `localhost` may have either address.
    for ip in LOOPBACKS {
        if let Ok(mut server) = connect_inside((ip, port).into(), sandbox.clone()).await {
            let _ = client.set_nodelay(true).and(server.set_nodelay(true));
            let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
            return;
        }
    }
}

#[allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the socket is in the sandbox's network"
)]
async fn connect_inside(address: SocketAddr, sandbox: Arc<Sandbox>) -> io::Result<TcpStream> {
    let socket = spawn_blocking(move || sandbox.tcp_socket(address)).await??;
    rustix::io::ioctl_fionbio(&socket, true)?;
    TcpSocket::from_std_stream(socket.into())
        .connect(address)
        .await
}
