//! Calls to the supervisor. Dropping one hangs up, which ends a long search that the browser has given up.
//!
//! None starts a supervisor: that would undo `execgate stop`.

use std::convert::Infallible;
use std::time::Duration;

use execgate_client::{Client, Error, Result, cannot};
use execgate_protocol::frame::{self, Kind};
use execgate_protocol::{Board, Event, Opening, OperatorCall, PROTOCOL, Socket};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::watch;

const RETRY: Duration = Duration::from_millis(500);

/// The latest board, or why there is none.
#[derive(Clone, Default, Serialize)]
pub struct News {
    /// Rises with each change.
    pub version: u64,
    pub board: Board,
    pub lost: Option<String>,
}

pub struct Link(pub Client);

struct Exchange {
    stream: UnixStream,
    output: Vec<u8>,
}

fn stopped() -> Error {
    Error("the supervisor is not running".into())
}

impl Exchange {
    async fn event(&mut self) -> Result<Event> {
        loop {
            let mut header = [0; frame::HEADER];
            self.stream.read_exact(&mut header).await.map_err(|_| stopped())?;
            let (kind, length) = frame::parse_header(header).map_err(cannot("understand the supervisor"))?;
            let mut body = vec![0; length];
            self.stream.read_exact(&mut body).await.map_err(|_| stopped())?;
            if kind != Kind::Message {
                self.output.append(&mut body);
                continue;
            }
            return match serde_json::from_slice(&body).map_err(cannot("understand the supervisor"))? {
                Event::Error(message) => Err(Error(message)),
                Event::Retiring => Err(stopped()),
                event => Ok(event),
            };
        }
    }

    async fn reply<T: DeserializeOwned>(&mut self) -> Result<T> {
        loop {
            if let Event::Reply(value) = self.event().await? {
                return serde_json::from_value(value).map_err(cannot("understand the supervisor"));
            }
        }
    }
}

impl Link {
    async fn open(&self, call: OperatorCall) -> Result<Exchange> {
        let (stream, _) = self.0.connect(Socket::Operator)?.ok_or_else(stopped)?;
        let stream = stream.set_nonblocking(true).and_then(|()| UnixStream::from_std(stream));
        let (mut stream, mut opening) = (stream.map_err(cannot("call the supervisor"))?, Vec::new());
        // Naming no build keeps a supervisor of another one from making way.
        frame::encode(&mut opening, &Opening { token: None, protocol: PROTOCOL, build: None, call });
        stream.write_all(&opening).await.map_err(|_| stopped())?;
        Ok(Exchange { stream, output: Vec::new() })
    }

    pub async fn ask<T: DeserializeOwned>(&self, call: OperatorCall) -> Result<T> {
        self.open(call).await?.reply().await
    }

    /// The output that comes before the reply.
    pub async fn read(&self, call: OperatorCall) -> Result<Vec<u8>> {
        let mut exchange = self.open(call).await?;
        exchange.reply::<()>().await?;
        Ok(exchange.output)
    }

    /// Passes on each board of this supervisor, and of every later one.
    pub async fn watch(&self, news: &watch::Sender<News>) -> Infallible {
        loop {
            let lost = Some(self.follow(news).await.err().unwrap_or_else(stopped).0);
            if news.borrow().lost != lost {
                publish(news, Board::default(), lost);
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn follow(&self, news: &watch::Sender<News>) -> Result<()> {
        let mut exchange = self.open(OperatorCall::Watch).await?;
        while let Event::Board(board) = exchange.event().await? {
            publish(news, board, None);
        }
        Ok(())
    }
}

fn publish(news: &watch::Sender<News>, board: Board, lost: Option<String>) {
    news.send_modify(|news| *news = News { version: news.version + 1, board, lost });
}
