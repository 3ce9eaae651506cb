//! A running proxy with one door, and a supervisor that answers by a rule.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use execgate_egress::{
    Closing, Credential, Entrance, Notice, Options, Order, Permit, Refusal, Settings, Target, serve_with,
};
use sandbox_profiles::channel::Channel;

use crate::mocks::read_head;

pub const DOOR: u64 = 7;
pub const WAIT: Duration = Duration::from_secs(60);
pub const HOME: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
pub const STAND_IN: &str = "stand-in-1";
pub const SECRET: &str = "Real/secret+9";

pub struct Rig {
    pub port: u16,
    pub certificate: String,
    pub lookups: Arc<Mutex<Vec<String>>>,
    /// What every name leads to.
    pub answer: Arc<Mutex<Vec<IpAddr>>>,
    channel: Arc<Channel>,
    notices: mpsc::Receiver<Notice>,
    proxy: Option<JoinHandle<std::io::Result<()>>>,
}

/// The first label chooses the verdict. Any other host is granted 127.0.0.1 and 127.0.0.3.
fn verdict(target: &Target) -> Option<Result<Permit, Refusal>> {
    let permit = Permit { addresses: vec![HOME, [127, 0, 0, 3].into()], credentials: vec![] };
    let credentials = vec![Credential { stand_in: STAND_IN.into(), value: SECRET.into() }];
    Some(match target.host.to_string().split('.').next().unwrap() {
        "asks" => return None,
        "unlisted" => Err(Refusal { why: "It is not listed.".into(), right: Some(target.right()) }),
        "public" => Ok(Permit::default()),
        "api" => Ok(Permit { credentials, ..permit }),
        _ => Ok(permit),
    })
}

pub fn dial(port: u16) -> TcpStream {
    let stream = TcpStream::connect((HOME, port)).unwrap();
    stream.set_read_timeout(Some(WAIT)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

pub fn rest(stream: &mut impl Read) -> String {
    std::io::read_to_string(stream).unwrap()
}

/// Sends `text`, and expects it back.
pub fn assert_echoes(stream: &mut TcpStream, text: &[u8]) {
    stream.write_all(text).unwrap();
    let mut back = vec![0; text.len()];
    stream.read_exact(&mut back).unwrap();
    assert_eq!(back, text);
}

impl Rig {
    pub fn new() -> Self {
        Self::with(Settings::default(), Options::default())
    }

    pub fn with(settings: Settings, mut options: Options) -> Self {
        let (lookups, answer) = (Arc::new(Mutex::new(vec![])), Arc::new(Mutex::new(vec![HOME])));
        let (names, addresses) = (lookups.clone(), answer.clone());
        options.resolver = Arc::new(move |name| {
            names.lock().unwrap().push(name.to_owned());
            Ok(addresses.lock().unwrap().clone())
        });
        let (near, far) = Channel::pair().unwrap();
        let proxy = Some(thread::spawn(move || serve_with(far, options)));
        let (Notice::Ready { certificate }, _) = near.receive().unwrap() else { panic!("not ready") };
        let (channel, (sender, notices)) = (Arc::new(near), mpsc::channel());
        let supervisor = channel.clone();
        thread::spawn(move || {
            while let Ok((notice, _)) = supervisor.receive() {
                let order = match &notice {
                    Notice::Wants { connection, target, .. } => {
                        verdict(target).map(|it| Order::Verdict(*connection, it))
                    }
                    _ => None,
                };
                let _ = sender.send(notice);
                let _ = order.map(|order| supervisor.send(&order, &[]));
            }
        });
        let mut rig = Self { port: 0, certificate, lookups, answer, channel, notices, proxy };
        rig.order(Order::Configure(settings), &[]);
        rig.port = rig.open(DOOR, Entrance::Proxy);
        rig
    }

    pub fn order(&self, order: Order, sockets: &[BorrowedFd]) {
        self.channel.send(&order, sockets).unwrap();
    }

    pub fn open(&self, door: u64, entrance: Entrance) -> u16 {
        let listener = TcpListener::bind((HOME, 0)).unwrap();
        self.order(Order::Open { door, entrance }, &[listener.as_fd()]);
        listener.local_addr().unwrap().port()
    }

    pub fn next(&self) -> Notice {
        self.notices.recv_timeout(WAIT).unwrap()
    }

    pub fn is_quiet(&self) -> bool {
        self.notices.recv_timeout(Duration::from_millis(200)).is_err()
    }

    pub fn wants(&self) -> (u64, String) {
        match self.next() {
            Notice::Wants { connection, target, .. } => (connection, target.to_string()),
            other => panic!("{other:?}"),
        }
    }

    /// The next end of a connection.
    pub fn closed(&self) -> Closing {
        loop {
            match self.next() {
                Notice::Closed(_, closing) => return closing,
                Notice::Wants { .. } => {}
                other => panic!("{other:?}"),
            }
        }
    }

    pub fn send(&self, text: &str) -> TcpStream {
        let mut stream = dial(self.port);
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }

    pub fn connect(&self, host: &str, port: u16) -> TcpStream {
        self.send(&format!("CONNECT {host}:{port} HTTP/1.1\r\n\r\n"))
    }

    pub fn tunnel(&self, host: &str, port: u16) -> TcpStream {
        let mut stream = self.connect(host, port);
        let head = read_head(&mut stream).unwrap();
        assert!(head.starts_with("HTTP/1.1 200"), "{head}");
        stream
    }

    pub fn refusal(&self, host: &str, port: u16) -> String {
        let answer = rest(&mut self.connect(host, port));
        assert!(answer.starts_with("HTTP/1.1 403"), "{answer}");
        answer
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        rustix::net::shutdown(&*self.channel, rustix::net::Shutdown::Both).unwrap();
        let ended = self.proxy.take().unwrap().join();
        assert!(thread::panicking() || matches!(ended, Ok(Ok(()))), "the proxy ends with its channel");
    }
}
