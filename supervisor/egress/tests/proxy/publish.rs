use std::net::TcpListener;
use std::os::fd::AsFd;

use execgate_egress::{Notice, Order, own_ports};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use crate::mocks::{echo, server};
use crate::rig::{DOOR, HOME, Rig, assert_echoes, dial, rest};

fn publish(rig: &Rig, port: u16, inner_port: u16) -> Result<u16, String> {
    rig.order(Order::Publish { door: DOOR + 1, port, inner_port }, &[]);
    let Notice::Listening { port, .. } = rig.next() else { panic!("not listening") };
    port
}

fn admit(rig: &Rig, families: &[AddressFamily]) {
    let Notice::Incoming { connection, .. } = rig.next() else { panic!("nothing came") };
    let socket = |family: &_| socket_with(*family, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
    let sockets: Vec<_> = families.iter().map(socket).collect();
    rig.order(Order::Sockets(connection), &sockets.iter().map(AsFd::as_fd).collect::<Vec<_>>());
}

#[test]
fn a_published_port_is_relayed_and_claimed_until_it_closes() {
    let rig = Rig::new();
    let inner =
        server(|mut stream| echo(&mut stream).and_then(|()| std::io::Write::write_all(&mut stream, b"!")));
    let port = publish(&rig, 0, inner).unwrap();
    assert!(own_ports::is_claimed(port) && publish(&rig, port, inner).unwrap_err().contains("in use"));

    let mut stream = dial(port);
    admit(&rig, &[AddressFamily::INET]);
    assert_echoes(&mut stream, b"page");
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    let closing = rig.closed();
    assert_eq!((rest(&mut stream), closing.sent, closing.received), ("!".into(), 5, 4));

    let mut stream = dial(port);
    admit(&rig, &[]);
    assert_eq!((rest(&mut stream), rig.closed().address), (String::new(), None));

    rig.order(Order::Close(DOOR + 1), &[]);
    // Other tests fork, and a child holds every socket until it execs.
    assert!((0..300).any(|_| rig.is_quiet() && !own_ports::is_claimed(port)));
}

#[test]
fn the_second_socket_is_tried_when_the_first_fails() {
    let rig = Rig::new();
    // A port that is bound on 127.0.0.1 and does not listen there.
    let held = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
    rustix::net::bind(&held, &std::net::SocketAddr::new(HOME, 0)).unwrap();
    let held = TcpListener::from(held);
    let inner = held.local_addr().unwrap().port();
    let port = publish(&rig, 0, inner).unwrap();
    let mut stream = dial(port);
    admit(&rig, &[AddressFamily::INET]);
    assert!(rig.closed().failure.unwrap().contains("in the jail") && rest(&mut stream).is_empty());

    match TcpListener::bind(("::1", inner)) {
        Ok(listener) => {
            let _stream = dial(port);
            admit(&rig, &[AddressFamily::INET, AddressFamily::INET6]);
            listener.accept().unwrap();
            rig.order(Order::Close(DOOR + 1), &[]);
            assert!(rig.closed().address.unwrap().is_ipv6());
        }
        Err(error) => eprintln!("::1 is not tested, since this machine lacks it: {error}"),
    }
}
