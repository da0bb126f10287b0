//! The gate's side of the sandbox's listeners.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;

use super::Role;
use super::dns::Names;
use crate::policy::{Host, Target};
use crate::proxy::ingress;
use crate::proxy::pipeline::Gate;

/// The pause after an error, so as not to spin.
const BACK_OFF: Duration = Duration::from_millis(50);

/// Serves `sockets` for as long as `tasks` lives. Returns the proxy's address inside.
pub(in super::super) fn serve(
    gate: &Arc<Gate>,
    sockets: Vec<(Role, OwnedFd)>,
    tasks: &mut JoinSet<()>,
) -> io::Result<SocketAddr> {
    let names = Arc::new(Mutex::new(Names::default()));
    let mut proxy = None;
    for (role, socket) in sockets {
        rustix::io::ioctl_fionbio(&socket, true)?;
        let (gate, names) = (gate.clone(), names.clone());
        match role {
            Role::Dns => tasks.spawn(answer_queries(UdpSocket::from_std(socket.into())?, names)),
            Role::Proxy => {
                let listener = TcpListener::from_std(socket.into())?;
                proxy = Some(listener.local_addr()?);
                tasks.spawn(ingress::serve_proxy(gate, listener))
            }
            _ => tasks.spawn(capture(
                gate,
                TcpListener::from_std(socket.into())?,
                role,
                names,
            )),
        };
    }
    proxy.ok_or_else(|| io::Error::other("the sandbox has no proxy port"))
}

async fn answer_queries(socket: UdpSocket, names: Arc<Mutex<Names>>) {
    let mut packet = [0; 1500];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut packet).await else {
            tokio::time::sleep(BACK_OFF).await;
            continue;
        };
        let reply = names.lock().answer(&packet[..length]);
        if let Some(reply) = reply {
            let _ = socket.send_to(&reply, client).await;
        }
    }
}

async fn capture(gate: Arc<Gate>, listener: TcpListener, role: Role, names: Arc<Mutex<Names>>) {
    while let Some((stream, _)) = ingress::accept(&gate, &listener).await {
        if let Some(target) = destination(&stream, role, &names) {
            tokio::spawn(ingress::serve_captured(gate.clone(), stream, target));
        }
    }
}

/// Where the client meant to connect to, unless that is just the listener itself.
fn destination(stream: &TcpStream, role: Role, names: &Mutex<Names>) -> Option<Target> {
    let address = match (role, stream.local_addr().ok()?) {
        (Role::Redirected, SocketAddr::V4(_)) => sockopt::ip_original_dst(stream).ok()?.into(),
        (Role::Redirected, SocketAddr::V6(_)) => sockopt::ipv6_original_dst(stream).ok()?.into(),
        (_, local) => local,
    };
    let host = match role {
        Role::HostService { by_name: true } => Host::parse("localhost").ok()?,
        Role::HostService { by_name: false } => address.ip().into(),
        _ if address.ip().is_loopback() => return None,
        _ => names.lock().host_at(address.ip()),
    };
    Some(Target {
        host,
        port: address.port(),
    })
}
