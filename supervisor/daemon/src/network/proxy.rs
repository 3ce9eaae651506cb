//! The proxy's process. It runs only while there is a door, and never under the air-gap.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use execgate_egress::{Notice, Order, Settings};
use sandbox_profiles::channel::Channel;
use sandbox_profiles::{Error, Result, Step};
use tokio::sync::{Notify, mpsc, watch};

use super::GAPPED;
use super::connections::Connection;
use crate::Supervisor;
use crate::helpers::Helper;
use crate::policy::NetworkPolicy;

/// How soon a change of the policy or of a grant reaches the doors and connections that are open.
const WATCH: Duration = Duration::from_millis(200);
/// How long it has to count the bytes of its last connections.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// Where distributions keep their roots.
const SYSTEM_ROOTS: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

type Parcel = (Order, Vec<Rc<OwnedFd>>);

pub struct Proxy {
    orders: mpsc::UnboundedSender<Parcel>,
    /// What it was last configured from, with the roots that this gave.
    configured: RefCell<Option<(NetworkPolicy, Vec<u8>)>>,
    /// Empty once it is gone.
    certificate: watch::Sender<Option<String>>,
    ending: Notify,
    pub connections: RefCell<HashMap<u64, Connection>>,
}

/// The proxy's whole life.
pub fn serve_proxy() -> io::Result<()> {
    let supervisor = Channel::from_stdin()?;
    crate::startup::start_logging();
    rustix::thread::set_name(c"execgate-proxy")?;
    sandbox_profiles::helpers::confine_proxy().map_err(io::Error::other)?;
    execgate_egress::serve(supervisor)
}

/// What the supervisor was told to trust in place of the system's roots.
fn own_roots() -> Option<PathBuf> {
    std::env::var_os("SSL_CERT_FILE").map(PathBuf::from)
}

/// Only the certificates of a PEM file. Jails read them, and the file could hold a key too.
fn certificates(path: &Path) -> io::Result<Vec<u8>> {
    const END: &str = "-----END CERTIFICATE-----";
    let bytes = std::fs::read(path)?;
    let text = String::from_utf8_lossy(&bytes);
    let blocks = text.split_inclusive(END).filter(|block| block.ends_with(END));
    let found = blocks.filter_map(|block| Some(&block[block.rfind("-----BEGIN CERTIFICATE-----")?..]));
    Ok(found.flat_map(|certificate| [certificate, "\n"]).flat_map(str::bytes).collect())
}

fn settings(policy: &NetworkPolicy) -> Result<Settings> {
    let variable = |name: &str| std::env::var(name).or_else(|_| std::env::var(name.to_uppercase())).ok();
    let upstream = |name| {
        let url = policy.upstream.clone().or_else(|| variable(name)).filter(|url| !url.is_empty());
        url.iter()
            .try_for_each(|url| execgate_egress::check_upstream(url))
            .step(format_args!("use ${name}"))
            .map(|()| url)
    };
    let system = own_roots().into_iter().chain(SYSTEM_ROOTS.map(PathBuf::from));
    let mut roots = system
        .filter_map(|path| certificates(&path).ok())
        .find(|roots| !roots.is_empty())
        .unwrap_or_default();
    if let Some(path) = &policy.certificates {
        let own = certificates(path).step(format_args!("read {}", path.display()))?;
        if own.is_empty() {
            return Err(Error(format!("cannot use {}: it holds no certificate in PEM", path.display())));
        }
        roots.extend(own);
    }
    Ok(Settings {
        https_upstream: upstream("https_proxy")?,
        http_upstream: upstream("http_proxy")?,
        direct: policy
            .direct
            .as_ref()
            .map(|hosts| hosts.join(","))
            .or_else(|| variable("no_proxy"))
            .unwrap_or_default(),
        roots,
    })
}

impl Proxy {
    pub fn order(&self, order: Order) {
        self.order_with(order, Vec::new());
    }

    pub fn order_with(&self, order: Order, descriptors: Vec<Rc<OwnedFd>>) {
        let _ = self.orders.send((order, descriptors));
    }

    pub fn end(&self) {
        self.ending.notify_one();
    }

    pub fn configure(&self, policy: &NetworkPolicy) -> Result<()> {
        if self.configured.borrow().as_ref().is_none_or(|(known, _)| known != policy) {
            let settings = settings(policy)?;
            self.configured.replace(Some((policy.clone(), settings.roots.clone())));
            self.order(Order::Configure(settings));
        }
        Ok(())
    }

    /// The roots for a jail to trust, if the system's are not enough.
    pub async fn bundle(&self, opens_tls: bool) -> Result<Option<Vec<u8>>> {
        let mut own = String::new();
        if opens_tls {
            let _ = self.certificate.subscribe().wait_for(Option::is_some).await;
            own = self.certificate.borrow().clone().unwrap_or_default();
            if own.is_empty() {
                return Err(Error("the proxy died as it started. See the supervisor's log".into()));
            }
        }
        let configured = self.configured.borrow();
        let needed = configured
            .as_ref()
            .filter(|(policy, _)| opens_tls || policy.certificates.is_some() || own_roots().is_some());
        Ok(needed.map(|(_, roots)| [roots, own.as_bytes()].concat()))
    }
}

impl Supervisor {
    /// The proxy, started if need be, with the policy's settings.
    pub(super) fn proxy(self: &Rc<Self>) -> Result<Rc<Proxy>> {
        let policy = self.policy()?;
        if self.network.is_gapped() {
            return Err(Error(GAPPED.into()));
        }
        if let Some(proxy) = self.network.proxy.borrow().clone() {
            return proxy.configure(&policy.network).map(|()| proxy);
        }
        let (orders, parcels) = mpsc::unbounded_channel();
        let (configured, ending, connections) = Default::default();
        let proxy =
            Rc::new(Proxy { orders, configured, certificate: watch::Sender::new(None), ending, connections });
        proxy.configure(&policy.network)?;
        let helper = Helper::start("proxy").step("start the proxy")?;
        for (&door, open) in self.network.doors.borrow().iter() {
            for (entrance, listener) in open.listeners.borrow().iter().cloned() {
                proxy.order_with(Order::Open { door, entrance }, vec![listener]);
            }
        }
        self.network
            .publications
            .borrow()
            .iter()
            .for_each(|(door, publication)| proxy.order(publication.order(*door)));
        self.network.proxy.replace(Some(proxy.clone()));
        tokio::task::spawn_local(self.clone().attend_proxy(proxy.clone(), helper, parcels));
        Ok(proxy)
    }

    async fn attend_proxy(
        self: Rc<Self>,
        proxy: Rc<Proxy>,
        mut helper: Helper,
        mut parcels: mpsc::UnboundedReceiver<Parcel>,
    ) {
        let link = &helper.link;
        let tell = async {
            while let Some((order, descriptors)) = parcels.recv().await {
                let _ = link
                    .send(&order, &descriptors.iter().map(|owned| owned.as_fd()).collect::<Vec<_>>())
                    .await;
            }
        };
        let hear = async {
            while let Ok((notice, _)) = link.receive().await {
                match notice {
                    Notice::Ready { certificate } => drop(proxy.certificate.send_replace(Some(certificate))),
                    Notice::Wants { door, connection, target } => {
                        self.consider(&proxy, door, connection, target)
                    }
                    Notice::Malformed { door, asked, why } => self.note_malformed(door, asked, why),
                    Notice::Listening { door, port } => self.note_listening(door, port),
                    Notice::Incoming { door, connection } => self.let_in(&proxy, door, connection),
                    Notice::Closed(connection, closing) => self.note_closed(&proxy, connection, closing),
                }
            }
        };
        let watch = async {
            while tokio::time::timeout(WATCH, proxy.ending.notified()).await.is_err() {
                self.review_connections(&proxy);
            }
            proxy.connections.borrow().keys().for_each(|connection| proxy.order(Order::Cut(*connection)));
            let deadline = tokio::time::Instant::now() + LAST_WORDS;
            while !proxy.connections.borrow().is_empty() && tokio::time::Instant::now() < deadline {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::select! {
            () = tell => {}
            () = hear => tracing::warn!("the proxy has died"),
            () = watch => {}
        }
        drop(parcels);
        let _ = helper.process.kill().await;
        self.abandon_connections(&proxy);
        proxy.certificate.send_replace(Some(String::new()));
        if self.network.proxy.borrow_mut().take_if(|current| Rc::ptr_eq(current, &proxy)).is_some() {
            tokio::time::sleep(WATCH).await;
            if !self.is_proxy_unused() {
                self.proxy().map(drop).unwrap_or_else(|error| tracing::error!("{error}"));
            }
        }
    }

    fn is_proxy_unused(&self) -> bool {
        self.network.doors.borrow().is_empty() && self.network.publications.borrow().is_empty()
    }

    /// A request that is about to start may hold its certificate.
    pub fn retire_proxy(&self) {
        if self.is_proxy_unused() && self.is_idle(1) {
            self.network.proxy.take().inspect(|proxy| proxy.end());
        }
    }

    /// Returns once its connections are recorded and it is gone.
    pub async fn stop_proxy(&self) {
        let Some(proxy) = self.network.proxy.take() else { return };
        proxy.end();
        let _ =
            proxy.certificate.subscribe().wait_for(|certificate| certificate.as_deref() == Some("")).await;
    }
}
