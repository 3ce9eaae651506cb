//! A job's port on the host's loopback.

use std::rc::Rc;

use execgate_egress::Order;
use execgate_keeper::Question;
use sandbox_profiles::{Error, Result, Step};
use serde_json::json;
use tokio::sync::oneshot;

use super::connections::Connection;
use super::proxy::Proxy;
use crate::Supervisor;
use crate::jobs::RunningJob;
use crate::server::{PATIENCE, Peer};

pub struct Publication {
    job: Rc<RunningJob>,
    port: u16,
    inner_port: u16,
    /// The operator who waits to hear the port.
    waiter: Option<oneshot::Sender<std::result::Result<u16, String>>>,
}

impl Publication {
    pub fn order(&self, door: u64) -> Order {
        Order::Publish { door, port: self.port, inner_port: self.inner_port }
    }

    pub fn withdraw(&self) {
        self.job.info.send_modify(|job| job.published.clear());
    }
}

impl Supervisor {
    /// Returns the port, once it listens. It does so until the job ends.
    pub async fn publish(
        self: &Rc<Self>,
        id: &str,
        port: u16,
        inner_port: u16,
        operator: &Peer,
    ) -> Result<u16> {
        let job = self.jobs.find(id, operator)?;
        let (case, ..) =
            job.processes.borrow().clone().ok_or_else(|| Error(format!("job {id} has ended")))?;
        if [0, execgate_keeper::PROXY_PORT].contains(&inner_port) {
            return Err(Error(format!("port {inner_port} of a jail cannot be published")));
        }
        let proxy = self.proxy()?;
        let fields = json!({ "request": id, "direction": "listen", "port": inner_port, "decided_by": "operator", "operator_uid": operator.uid });
        let ticket = self.record.open_connection(&case, fields)?;
        let ((waiter, listening), door) = (oneshot::channel(), self.network.number());
        let publication = Publication { job, port, inner_port, waiter: Some(waiter) };
        proxy.order(publication.order(door));
        self.network.publications.borrow_mut().insert(door, publication);
        let listening = tokio::time::timeout(PATIENCE, listening).await.ok().and_then(|answer| answer.ok());
        let port = listening
            .unwrap_or_else(|| Err("the job or the proxy has ended".into()))
            .step(format_args!("listen on port {port}"));
        self.record.close_connection(
            &ticket,
            &match &port {
                Ok(port) => json!({ "status": "published", "host": format!("127.0.0.1:{port}") }),
                Err(error) => json!({ "status": "failed", "reason": error.0 }),
            },
        );
        port.map_err(|error| error.cure("Choose another with --on PORT, or any with --on 0"))
    }

    pub(super) fn note_listening(&self, door: u64, port: std::result::Result<u16, String>) {
        let Some(mut publication) = self.network.publications.borrow_mut().remove(&door) else { return };
        let is_new = publication.waiter.take().map(|waiter| waiter.send(port.clone())).is_some();
        publication.job.info.send_modify(|job| match port {
            Ok(port) => job.published.extend(is_new.then_some(port)),
            Err(_) => job.published.retain(|known| is_new || *known != publication.port),
        });
        if let Ok(port) = port {
            self.network.publications.borrow_mut().insert(door, Publication { port, ..publication });
        }
        self.changed.send_replace(());
    }

    pub fn unpublish(&self, job: &Rc<RunningJob>) {
        let mut publications = self.network.publications.borrow_mut();
        for (door, publication) in publications.extract_if(|_, publication| Rc::ptr_eq(&publication.job, job))
        {
            publication.withdraw();
            self.network.proxy.borrow().iter().for_each(|proxy| proxy.order(Order::Close(door)));
        }
    }

    pub(super) fn let_in(self: &Rc<Self>, proxy: &Rc<Proxy>, door: u64, number: u64) {
        let admit = || {
            self.policy().ok()?;
            let publications = self.network.publications.borrow();
            let Publication { job, port, inner_port, .. } = publications.get(&door)?;
            let (case, session, tag) = job.processes.borrow().clone()?;
            let fields = json!({
                "request": job.info.borrow().id, "direction": "in", "host": format!("127.0.0.1:{port}"), "port": inner_port, "status": "open",
            });
            Some((self.record.open_connection(&case, fields).ok()?, session, tag))
        };
        let Some((ticket, session, tag)) = admit() else { return proxy.order(Order::Sockets(number)) };
        proxy.connections.borrow_mut().insert(number, Connection { ticket: Some(ticket), outbound: None });
        let proxy = proxy.clone();
        tokio::task::spawn_local(async move {
            let sockets =
                session.ask_for_descriptors(Question::Sockets(tag)).await.map(|(_, sockets)| sockets);
            proxy.order_with(Order::Sockets(number), sockets.into_iter().flatten().map(Rc::new).collect());
        });
    }
}
