//! HTTP to one permitted host. Requests go there and nowhere else, so a redirect is only passed on.

use std::io;

use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;

use crate::connection::{Passage, Stop};
use crate::route::in_time;
use crate::wire::Wire;
use crate::{Target, credentials, tls};

pub const MAX_HEAD: usize = 64 << 10;
pub const MAX_HEADERS: usize = 256;
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub type Body = UnsyncBoxBody<Bytes, hyper::Error>;

pub struct Link {
    /// Comes before the passage, so that nothing moves after the bytes are reported.
    driver: JoinSet<()>,
    passage: Passage,
    is_secure: bool,
    unused: Option<Wire>,
    sender: Option<SendRequest<Incoming>>,
    /// The jail's and the host's sides, once they have agreed on another protocol.
    pub switched: Option<(OnUpgrade, OnUpgrade)>,
}

pub enum Trouble {
    Stop(Stop),
    /// The host closed a kept connection as a request went out. Clients know what to do if theirs closes too.
    Stale,
}

impl From<Stop> for Trouble {
    fn from(stop: Stop) -> Self {
        Self::Stop(stop)
    }
}

impl Link {
    pub fn new(passage: Passage, server: Wire, is_secure: bool) -> Self {
        Self {
            driver: JoinSet::new(),
            passage,
            is_secure,
            unused: Some(server),
            sender: None,
            switched: None,
        }
    }

    pub fn target(&self) -> &Target {
        &self.passage.route.target
    }

    pub fn leads_to(&self, target: &Target, is_secure: bool) -> bool {
        self.target() == target && self.is_secure == is_secure
    }

    pub fn stop(self, stop: Stop) -> Stop {
        self.passage.connection.stop(stop)
    }

    pub async fn forward(&mut self, mut request: Request<Incoming>) -> Result<Response<Body>, Trouble> {
        let jail_side = hyper::upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        self.address(&mut head)?;
        let may_switch = head.headers.contains_key(header::UPGRADE);
        let credentials = &self.passage.credentials;
        let has_secrets = self.is_secure && !credentials.is_empty();
        let scrubber = has_secrets.then(|| credentials::insert(&mut head, credentials)).transpose()?;

        let mut response = self.send(Request::from_parts(head, body)).await?;
        let is_switch = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if is_switch && !may_switch {
            return Err(Stop::Failed(format!("{} changed protocol unasked.", self.target())).into());
        } else if is_switch {
            self.switched = Some((jail_side, hyper::upgrade::on(&mut response)));
        } else if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED
            && self.passage.route.forwarder().is_some()
        {
            return Err(Stop::Failed("The upstream proxy wants a login: it answered 407.".into()).into());
        }
        let mut response = match scrubber {
            Some(scrubber) => scrubber.scrub(response)?.map(BodyExt::boxed_unsync),
            None => response.map(BodyExt::boxed_unsync),
        };
        drop_hop_by_hop(response.headers_mut(), is_switch);
        *response.version_mut() = Version::HTTP_11;
        Ok(response)
    }

    /// Makes the jail's request into one for the next hop.
    fn address(&self, head: &mut request::Parts) -> Result<(), Stop> {
        let unfit = || Stop::refused("The request's address cannot be passed on.");
        let authority = match (self.target(), self.is_secure) {
            (Target { host, port: 80 }, false) | (Target { host, port: 443 }, true) => host.to_string(),
            (target, _) => target.to_string(),
        };
        let is_chunked = head.headers.contains_key(header::TRANSFER_ENCODING);
        // Clients offer HTTP/2 in passing, and do as well without.
        let wants_switch = head.headers.get(header::UPGRADE).is_some_and(|protocol| protocol != "h2c");
        let given_host = head.headers.get(header::HOST).cloned();
        drop_hop_by_hop(&mut head.headers, wants_switch);
        if is_chunked {
            head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        // A signed request covers its own spelling of the host, which is known to agree.
        let host = given_host.or_else(|| authority.parse().ok()).ok_or_else(unfit)?;
        head.headers.insert(header::HOST, host);
        let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut uri = format!("{}{query}", head.uri.path());
        if let Some(upstream) = self.passage.route.forwarder() {
            uri = format!("http://{authority}{uri}");
            if let Some(login) = &upstream.authorization {
                if head.method == Method::TRACE {
                    return Err(Stop::refused("TRACE could show the upstream proxy's login."));
                }
                head.headers.insert(header::PROXY_AUTHORIZATION, login.parse().map_err(|_| unfit())?);
            }
        }
        head.uri = uri.parse().map_err(|_| unfit())?;
        head.version = Version::HTTP_11;
        Ok(())
    }

    async fn send(&mut self, mut request: Request<Incoming>) -> Result<Response<Incoming>, Trouble> {
        if let Some(sender) = &mut self.sender
            && sender.ready().await.is_ok()
        {
            match sender.try_send_request(request).await {
                Ok(response) => return Ok(response),
                Err(mut error) => request = error.take_message().ok_or(Trouble::Stale)?,
            }
        }
        let server = match self.unused.take() {
            Some(server) => server,
            None => self.passage.connect().await?,
        };
        let sender = in_time(self.passage.connection.client.patience(), self.greet(server)).await;
        let sender =
            sender.map_err(|error| Stop::failed(format!("TLS with {} failed", self.target()), error))?;
        let response = self.sender.insert(sender).send_request(request).await;
        Ok(response.map_err(|error| Stop::failed(format!("{} gave no answer", self.target()), error))?)
    }

    async fn greet(&mut self, server: Wire) -> io::Result<SendRequest<Incoming>> {
        if !self.is_secure {
            return self.drive(server).await;
        }
        let connector = self.passage.connection.client.proxy().setup().connector;
        let server = connector.connect(tls::server_name(&self.target().host)?, server).await?;
        self.drive(server).await
    }

    async fn drive(
        &mut self,
        server: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> io::Result<SendRequest<Incoming>> {
        let mut builder = Builder::new();
        builder.preserve_header_case(true).title_case_headers(true);
        builder.max_header_size(MAX_HEAD).max_headers(MAX_HEADERS);
        let (sender, connection) = builder.handshake(TokioIo::new(server)).await.map_err(io::Error::other)?;
        self.driver = JoinSet::new();
        // Its errors reach the request or the body that they concern.
        self.driver.spawn(async { drop(connection.with_upgrades().await) });
        Ok(sender)
    }
}

fn drop_hop_by_hop(headers: &mut HeaderMap, keeps_upgrade: bool) {
    let upgrade = headers.get(header::UPGRADE).filter(|_| keeps_upgrade).cloned();
    let listed =
        headers.get_all(header::CONNECTION).iter().flat_map(|list| list.as_bytes().split(|&it| it == b','));
    let mut names: Vec<_> =
        listed.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect();
    names.extend(HOP_BY_HOP.map(HeaderName::from_static));
    if headers.contains_key(header::TRANSFER_ENCODING) {
        names.push(header::CONTENT_LENGTH);
    }
    for name in names {
        headers.remove(name);
    }
    if let Some(protocol) = upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}
