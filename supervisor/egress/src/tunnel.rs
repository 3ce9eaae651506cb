//! A permitted tunnel: relayed as it is, or opened if its host has a credential.

use std::sync::Arc;

use tokio::io::AsyncWriteExt;

use crate::connection::{Client, Passage, Stop};
use crate::link::Link;
use crate::route::{Carries, in_time};
use crate::wire::Wire;
use crate::{Host, Target, hello, http};

/// Relays to a port of the host's loopback, whatever the protocol.
pub async fn to_port(client: &Arc<Client>, port: u16) {
    let target = Target { host: Host::Name("localhost".into()), port };
    if let Ok((passage, server)) = client.open(target, Carries::Anything).await {
        client.proxy().pipes.relay(client.wire(), server, &passage.connection.tally).await;
    }
}

pub async fn serve(passage: Passage, mut jail: Wire, server: Wire) {
    let (client, tally) = (passage.connection.client.clone(), passage.connection.tally.clone());
    let pipes = &client.proxy().pipes;
    // The host is heard from the start, but hears nothing until the check is done.
    let mut down = Box::pin(pipes.flow(server.share(), jail.share(), &tally.received));
    let mut is_down_open = true;
    let checked = {
        let mut check =
            std::pin::pin!(hello::check(&mut jail, &passage.route.target.host, client.patience()));
        loop {
            tokio::select! {
                checked = &mut check => break checked,
                ended = &mut down, if is_down_open => match ended {
                    Ok(()) => is_down_open = false,
                    Err(()) => return,
                },
            }
        }
    };
    match checked {
        Err(stop) => {
            passage.connection.stop(stop);
            let _ = in_time(client.patience(), jail.write_all(&hello::DENIAL)).await;
        }
        Ok(true) if !passage.credentials.is_empty() => {
            drop(down);
            open(passage, jail, server).await;
        }
        Ok(_) => {
            let down = async { if is_down_open { down.await } else { Ok(()) } };
            let _ = tokio::try_join!(pipes.flow(jail, server.share(), &tally.sent), down);
        }
    }
}

async fn open(passage: Passage, jail: Wire, server: Wire) {
    let client = passage.connection.client.clone();
    let host = &passage.route.target.host;
    let accepted = async { client.proxy().authority.acceptor(host)?.accept(jail).await };
    match in_time(client.patience(), accepted).await {
        Ok(jail) => http::serve_opened(&client, jail, Link::new(passage, server, true)).await,
        Err(error) => {
            let what =
                format!("The command did not accept execgate's TLS for {host}, which has a credential");
            passage.connection.stop(Stop::failed(what, error));
        }
    }
}
