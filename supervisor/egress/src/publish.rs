//! A jailed server, published on the host's loopback.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::connection::{Answer, Client, Stop};
use crate::route::{LOOPBACK, in_time};
use crate::wire::Wire;
use crate::{Notice, own_ports};

const BACKLOG: u32 = 1024;

/// The listener, its port, and the claim that keeps other jails from it.
pub fn listen(port: u16) -> Result<(TcpListener, u16, UnixDatagram), String> {
    let listening = TcpSocket::new_v4().and_then(|socket| {
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        let port = socket.local_addr()?.port();
        let claim = own_ports::claim(port)?;
        Ok((socket.listen(BACKLOG)?, port, claim))
    });
    listening.map_err(|error| format!("cannot listen on 127.0.0.1:{port}: {error}"))
}

pub async fn serve(client: Arc<Client>, inner_port: u16) {
    let asked = client.ask(|door, connection| Notice::Incoming { door, connection }).await;
    let Ok((mut connection, Answer::Sockets(sockets))) = asked else { return };
    let mut first_error = None;
    for (socket, address) in sockets.into_iter().zip(LOOPBACK) {
        let address = SocketAddr::new(address, inner_port);
        match in_time(client.patience(), connect(socket, address)).await {
            Ok(inner) => {
                connection.reached(address);
                let inner = Wire::new(Arc::new(inner));
                return client.proxy().pipes.relay(inner, client.wire(), &connection.tally).await;
            }
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    if let Some(error) = first_error {
        connection.stop(Stop::failed(format!("Cannot connect to port {inner_port} in the jail"), error));
    }
}

async fn connect(socket: OwnedFd, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = std::net::TcpStream::from(socket);
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    TcpSocket::from_std_stream(socket).connect(address).await
}
