//! The life of the proxy process: it takes orders, and keeps each door's listeners.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandbox_profiles::channel::Channel;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use crate::connection::{Answer, Client};
use crate::pace::Pace;
use crate::relay::Pipes;
use crate::tls::{self, Authority};
use crate::upstream::Upstreams;
use crate::{Entrance, Notice, Order, Settings, http, publish, socks, tunnel};

const MAX_LOOKUPS: usize = 64;
const ACCEPT_AGAIN: Duration = Duration::from_millis(100);

pub type Resolver = Arc<dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync>;

pub struct Options {
    pub resolver: Resolver,
    /// How long a lookup, a connection attempt, a handshake or a request's head may take.
    pub patience: Duration,
    /// How many clients a door serves at once. More wait for their turn.
    pub clients_per_door: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            resolver: Arc::new(|name| Ok((name, 0).to_socket_addrs()?.map(|found| found.ip()).collect())),
            patience: Duration::from_secs(30),
            clients_per_door: 2048,
        }
    }
}

/// What follows from the settings.
#[derive(Clone)]
pub struct Setup {
    pub upstreams: Arc<Upstreams>,
    pub connector: TlsConnector,
}

impl Setup {
    fn new(settings: &Settings) -> Self {
        Self { upstreams: Arc::new(Upstreams::new(settings)), connector: tls::connector(&settings.roots) }
    }
}

/// How an order reaches a connection.
struct Handle {
    answer: Option<oneshot::Sender<Answer>>,
    client: Arc<Client>,
}

pub struct Proxy {
    pub options: Options,
    pub authority: Authority,
    pub pipes: Pipes,
    supervisor: Arc<Channel>,
    setup: Mutex<Setup>,
    connections: Mutex<HashMap<u64, Handle>>,
    next_connection: AtomicU64,
}

pub struct Door {
    pub id: u64,
    pub proxy: Arc<Proxy>,
    pub pace: Pace,
    room: Arc<Semaphore>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Serves until the channel ends. SIGPIPE must be ignored, as it is in a Rust program.
pub fn serve(supervisor: Channel) -> io::Result<()> {
    serve_with(supervisor, Options::default())
}

pub fn serve_with(supervisor: Channel, options: Options) -> io::Result<()> {
    let files = getrlimit(Resource::Nofile);
    // With a lower limit, clients only wait longer.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_LOOKUPS)
        .build()?;
    let supervisor = Arc::new(supervisor);
    let proxy = Arc::new(Proxy {
        options,
        authority: Authority::new().map_err(io::Error::other)?,
        pipes: Pipes::default(),
        supervisor: supervisor.clone(),
        setup: Mutex::new(Setup::new(&Settings::default())),
        connections: Mutex::default(),
        next_connection: AtomicU64::new(1),
    });
    proxy.tell(&Notice::Ready { certificate: proxy.authority.certificate() });

    // Orders are read even while a notice waits to be sent, so the two processes cannot block each other.
    let (sender, mut orders) = mpsc::unbounded_channel();
    std::thread::Builder::new().spawn(move || {
        loop {
            let order = supervisor.receive::<Order>();
            let is_last = order.is_err();
            if sender.send(order).is_err() || is_last {
                break;
            }
        }
    })?;
    let ended = runtime.block_on(async {
        let mut doors = Doors { proxy, open: HashMap::new() };
        while let Some(order) = orders.recv().await {
            let (order, descriptors) = order?;
            doors.obey(order, descriptors).await?;
        }
        io::Result::Ok(())
    });
    // A lookup cannot be interrupted, and is not waited for.
    runtime.shutdown_background();
    ended.or_else(|error| if error.kind() == io::ErrorKind::UnexpectedEof { Ok(()) } else { Err(error) })
}

impl Proxy {
    /// Blocks if the supervisor is behind, so that traffic cannot outrun the ledger.
    pub fn tell(&self, notice: &Notice) {
        // If the supervisor is gone, the reader of orders ends the process.
        let _ = self.supervisor.send(notice, &[]);
    }

    pub fn setup(&self) -> Setup {
        lock(&self.setup).clone()
    }

    pub fn register(&self, client: Arc<Client>) -> (u64, oneshot::Receiver<Answer>) {
        let id = self.next_connection.fetch_add(1, Ordering::Relaxed);
        let (answer, answered) = oneshot::channel();
        lock(&self.connections).insert(id, Handle { answer: Some(answer), client });
        (id, answered)
    }

    pub fn forget(&self, connection: u64) {
        lock(&self.connections).remove(&connection);
    }

    fn answer(&self, connection: u64, answer: Answer) {
        if let Some(waiting) = lock(&self.connections).get_mut(&connection).and_then(|it| it.answer.take()) {
            let _ = waiting.send(answer);
        }
    }
}

/// Each listener's task owns its clients' tasks, so that they all end with the door.
struct Doors {
    proxy: Arc<Proxy>,
    open: HashMap<u64, (Arc<Door>, JoinSet<()>)>,
}

impl Doors {
    async fn obey(&mut self, order: Order, mut descriptors: Vec<OwnedFd>) -> io::Result<()> {
        match order {
            Order::Configure(settings) => *lock(&self.proxy.setup) = Setup::new(&settings),
            Order::Open { door, entrance } => {
                // The socket is lost if no descriptor is free. Then this door stays shut, and the others work on.
                let Some(socket) = descriptors.pop() else { return Ok(()) };
                let listener = std::net::TcpListener::from(socket);
                listener.set_nonblocking(true)?;
                self.listen(door, TcpListener::from_std(listener)?, move |client| enter(client, entrance));
            }
            Order::Publish { door, port, inner_port } => {
                let port = publish::listen(port).map(|(listener, port, claim)| {
                    self.listen(door, listener, move |client| {
                        let _held_by_the_listener = &claim;
                        publish::serve(client, inner_port)
                    });
                    port
                });
                self.proxy.tell(&Notice::Listening { door, port });
            }
            Order::Close(door) => {
                if let Some((_, mut listeners)) = self.open.remove(&door) {
                    listeners.shutdown().await;
                }
            }
            Order::Verdict(connection, verdict) => self.proxy.answer(connection, Answer::Verdict(verdict)),
            Order::Sockets(connection) => self.proxy.answer(connection, Answer::Sockets(descriptors)),
            Order::Cut(connection) => {
                if let Some(handle) = lock(&self.proxy.connections).get(&connection) {
                    handle.client.cut.notify_one();
                }
            }
        }
        Ok(())
    }

    fn listen<F>(&mut self, id: u64, listener: TcpListener, serve: impl Fn(Arc<Client>) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (door, listeners) = self.open.entry(id).or_insert_with(|| {
            let room = Arc::new(Semaphore::new(self.proxy.options.clients_per_door));
            (Arc::new(Door { id, proxy: self.proxy.clone(), pace: Pace::new(), room }), JoinSet::new())
        });
        let door = door.clone();
        listeners.spawn(async move {
            let mut clients = JoinSet::new();
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    sleep(ACCEPT_AGAIN).await;
                    continue;
                };
                let Ok(place) = door.room.clone().acquire_owned().await else { return };
                while clients.try_join_next().is_some() {}
                let client = Client::new(door.clone(), stream);
                let served = Box::pin(serve(client.clone()));
                clients.spawn(async move {
                    client.unless_cut(served).await;
                    drop(place);
                });
            }
        });
    }
}

async fn enter(client: Arc<Client>, entrance: Entrance) {
    if let Entrance::Port(port) = entrance {
        return tunnel::to_port(&client, port).await;
    }
    let mut first = [0];
    match timeout(client.patience(), client.stream.peek(&mut first)).await {
        Ok(Ok(1)) if first == [socks::VERSION] => socks::serve(&client).await,
        Ok(Ok(1)) => http::serve(&client).await,
        _ => return,
    }
    client.linger().await;
}
