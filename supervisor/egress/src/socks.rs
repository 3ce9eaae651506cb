//! SOCKS5: CONNECT, with no login.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::connection::{Client, Stop};
use crate::route::{Carries, in_time};
use crate::wire::Wire;
use crate::{Host, Target, tunnel};

pub const VERSION: u8 = 5;
const NO_LOGIN: u8 = 0;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

#[derive(Clone, Copy)]
enum Reply {
    Opened = 0,
    NotAllowed = 2,
    Unreachable = 4,
    UnknownCommand = 7,
    UnknownAddress = 8,
}

struct Malformed {
    asked: String,
    why: &'static str,
    answer: Vec<u8>,
}

fn message(reply: Reply) -> Vec<u8> {
    vec![VERSION, reply as u8, 0, IPV4, 0, 0, 0, 0, 0, 0]
}

pub async fn serve(client: &Arc<Client>) {
    let mut wire = client.wire();
    let answer = match in_time(client.patience(), read_request(&mut wire)).await {
        Ok(Ok(target)) => match client.open(target, Carries::Anything).await {
            Ok((passage, server)) => {
                if wire.write_all(&message(Reply::Opened)).await.is_ok() {
                    tunnel::serve(passage, wire, server).await;
                }
                return;
            }
            Err(Stop::Refused(_)) => message(Reply::NotAllowed),
            Err(Stop::Failed(_)) => message(Reply::Unreachable),
        },
        Ok(Err(Malformed { asked, why, answer })) => {
            client.report_malformed(&asked, why).await;
            answer
        }
        Err(_) => return,
    };
    let _ = wire.write_all(&answer).await;
}

async fn read_array<const N: usize>(wire: &mut Wire) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    wire.read_exact(&mut bytes).await.map(|_| bytes)
}

async fn read_counted(wire: &mut Wire) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; wire.read_u8().await?.into()];
    wire.read_exact(&mut bytes).await.map(|_| bytes)
}

async fn read_request(wire: &mut Wire) -> io::Result<Result<Target, Malformed>> {
    let unreadable = |why, answer| Ok(Err(Malformed { asked: "SOCKS5".into(), why, answer }));
    wire.read_u8().await?;
    if !read_counted(wire).await?.contains(&NO_LOGIN) {
        return unreadable("the proxy takes no login", vec![VERSION, NO_METHOD]);
    }
    wire.write_all(&[VERSION, NO_LOGIN]).await?;
    let spell = |address: IpAddr| Host::Address(address).to_string();
    let [version, command, _, kind] = read_array(wire).await?;
    let host = match kind {
        IPV4 => spell(read_array::<4>(wire).await?.into()),
        IPV6 => spell(read_array::<16>(wire).await?.into()),
        NAME => {
            let name = String::from_utf8_lossy(&read_counted(wire).await?).into_owned();
            name.parse().map_or(name, spell)
        }
        _ => return unreadable("the kind of address is unknown", message(Reply::UnknownAddress)),
    };
    let asked = format!("{host}:{}", wire.read_u16().await?);
    let target = match (version, command) {
        (VERSION, CONNECT) => Target::parse(&asked, None).map_err(|why| (why, Reply::NotAllowed)),
        _ => Err(("only outgoing TCP is carried", Reply::UnknownCommand)),
    };
    Ok(target.map_err(|(why, reply)| Malformed { asked, why, answer: message(reply) }))
}
