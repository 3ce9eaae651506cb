//! When the supervisor ends, and how.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use execgate_protocol::{Socket, Status};
use tokio::signal::unix::{SignalKind, signal};

use crate::Supervisor;
use crate::clients::REVOKED;
use crate::policy::DEFAULT_IDLE;
use crate::server::Peer;

/// How long requests get to end and be recorded.
const WINDING_DOWN: Duration = Duration::from_secs(5);

pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

impl Supervisor {
    /// Returns once the supervisor is stopping. It waits for that for as long as the future is held.
    pub fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let mut stopping = self.stopping.subscribe();
        async move { drop(stopping.wait_for(|stopping| *stopping).await) }
    }

    /// Returns, with the reason, once `peer`'s requests and jobs must end.
    pub fn recalled(&self, peer: &Peer) -> impl Future<Output = &'static str> + use<> {
        let (stopped, pairing) = (self.stopped(), peer.pairing.clone());
        async move {
            let revoked = async {
                pairing.as_ref()?.revoked().await;
                Some(())
            };
            tokio::select! {
                () = stopped => "the supervisor was stopped",
                Some(()) = revoked => REVOKED,
            }
        }
    }

    /// Whether there is no card, no job, and no call but `own_calls`. Each call and job holds a receiver.
    pub fn is_idle(&self, own_calls: usize) -> bool {
        self.gate.len() == 0 && self.stopping.receiver_count() <= own_calls
    }

    /// New clients find no socket, and start the next supervisor. The service may not remove its own, and turns them away.
    pub fn begin_stop(&self) {
        if !self.stopping.send_replace(true) {
            for socket in [Socket::Request, Socket::Operator] {
                let _ = std::fs::remove_file(self.layout.socket(socket));
            }
        }
    }
}

/// Serves until told to stop, or long idle if a client started it and so can start the next. When it returns, every jailed process is gone.
pub async fn live(supervisor: &Rc<Supervisor>, stop_signal: impl Future<Output = ()>, is_detached: bool) {
    tokio::select! {
        () = stop_signal => tracing::info!("stopping on a signal"),
        () = supervisor.stopped() => tracing::info!("making way for another supervisor"),
        () = retire_idle(supervisor, is_detached) => tracing::info!("stopping, as nothing has been asked for a long time"),
    }
    supervisor.begin_stop();
    for id in supervisor.gate.ids(|_| true) {
        supervisor.close_card(&id, Status::Cancelled, None, Some("the supervisor was stopped".into()));
    }
    // Lets the listeners pick up, and turn away, the clients that had connected already.
    tokio::time::sleep(Duration::ZERO).await;
    let _ = tokio::time::timeout(WINDING_DOWN, supervisor.stopping.closed()).await;
    supervisor.sessions.close_all().await;
    supervisor.stop_proxy().await;
    supervisor.record.pay().unwrap_or_else(|error| tracing::error!("{error}"));
    supervisor.publish_head().await;
}

async fn retire_idle(supervisor: &Supervisor, may_exit: bool) {
    loop {
        let idle = supervisor.policy().map_or(DEFAULT_IDLE, |policy| policy.idle);
        tokio::time::sleep((idle / 4).min(Duration::from_secs(60))).await;
        supervisor.sessions.close_idle(idle);
        supervisor.retire_proxy();
        supervisor.screener.rest();
        sandbox_profiles::sys::trim_heap();
        // `live` itself holds one receiver.
        if may_exit && supervisor.is_idle(1) && supervisor.last_call.get().elapsed() >= idle {
            return;
        }
    }
}
