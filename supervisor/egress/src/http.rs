//! HTTP from the jail: CONNECT and whole URLs at the door, and the requests inside an opened tunnel.

use std::io;
use std::sync::Arc;

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;

use crate::connection::{Client, Passage, Stop};
use crate::link::{Body, Link, MAX_HEAD, MAX_HEADERS, Trouble};
use crate::route::Carries;
use crate::wire::Wire;
use crate::{Refusal, Target, tunnel};

/// An error closes the client's connection with no response.
type Outcome = io::Result<Response<Body>>;

/// What one client has open. A request for another host ends it.
#[derive(Default)]
struct Open {
    link: Option<Link>,
    tunnel: Option<(OnUpgrade, Passage, Wire)>,
}

fn builder(client: &Client) -> Builder {
    let mut builder = Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(client.patience());
    builder.max_header_size(MAX_HEAD).max_headers(MAX_HEADERS);
    builder.preserve_header_case(true).title_case_headers(true).auto_date_header(false);
    builder
}

pub async fn serve(client: &Arc<Client>) {
    let open = Mutex::new(Open::default());
    let service = service_fn(|request| async { answer(client, &mut *open.lock().await, request).await });
    let served = builder(client).serve_connection(TokioIo::new(client.wire()), service).with_upgrades().await;
    if let Err(error) = served {
        if error.is_parse() {
            client.report_malformed("HTTP", &error.to_string()).await;
        }
        return;
    }
    let Open { mut link, tunnel } = open.into_inner();
    if let Some((upgrade, passage, server)) = tunnel
        && let Ok(Ok(parts)) = upgrade.await.map(|upgraded| upgraded.downcast::<TokioIo<Wire>>())
    {
        let mut jail = parts.io.into_inner();
        jail.put_back(&parts.read_buf);
        tunnel::serve(passage, jail, server).await;
    } else if let Some((jail, server)) = link.as_mut().and_then(|link| link.switched.take())
        && let Ok((jail, server)) = tokio::try_join!(jail, server)
    {
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(jail), &mut TokioIo::new(server)).await;
    }
}

/// Serves the requests inside a tunnel whose TLS is opened. They must all be for its host.
pub async fn serve_opened(client: &Client, jail: impl AsyncRead + AsyncWrite + Unpin, link: Link) {
    let target = link.target().clone();
    let link = Mutex::new(Some(link));
    let service = service_fn(|request: Request<Incoming>| async {
        let link = &mut *link.lock().await;
        if request.method() == Method::CONNECT || !names_only(&request, &target, 443) {
            let why = format!("A request in the tunnel to {target} is not for that host.");
            return give_up(link, Stop::refused(why));
        }
        forward(link, request).await
    });
    let _ = builder(client).serve_connection(TokioIo::new(jail), service).await;
}

async fn answer(client: &Arc<Client>, open: &mut Open, mut request: Request<Incoming>) -> Outcome {
    let (target, is_secure) = match destination(&request) {
        Ok(destination) => destination,
        Err(why) => {
            // A login or a query may hold a secret, and stays out of the ledger.
            let authority = request.uri().authority().and_then(|it| it.as_str().rsplit('@').next());
            client.report_malformed(authority.unwrap_or(request.uri().path()), why).await;
            return Ok(page(StatusCode::BAD_REQUEST, format!("execgate cannot read this request: {why}.\n")));
        }
    };
    let is_tunnel = request.method() == Method::CONNECT;
    if is_tunnel || !open.link.as_ref().is_some_and(|link| link.leads_to(&target, is_secure)) {
        open.link = None;
        let carries = if is_tunnel || is_secure { Carries::Anything } else { Carries::PlainHttp };
        let (passage, server) = match client.open(target, carries).await {
            Ok(opened) => opened,
            Err(stop) => return Ok(explain(stop)),
        };
        if is_tunnel {
            open.tunnel = Some((hyper::upgrade::on(&mut request), passage, server));
            return Ok(Response::default());
        }
        open.link = Some(Link::new(passage, server, is_secure));
    }
    forward(&mut open.link, request).await
}

/// The host that a request to the proxy is for, and whether its URL is `https`.
fn destination(request: &Request<Incoming>) -> Result<(Target, bool), &'static str> {
    let authority = request.uri().authority().ok_or("a proxy needs a whole URL")?.as_str();
    let (default_port, is_secure) = match request.uri().scheme_str() {
        None if request.method() == Method::CONNECT => return Ok((Target::parse(authority, None)?, false)),
        _ if request.method() == Method::CONNECT => return Err("CONNECT takes a host and a port"),
        Some("http") => (80, false),
        Some("https") => (443, true),
        _ => return Err("a URL starts with http:// or https://"),
    };
    let target = Target::parse(authority, Some(default_port))?;
    match names_only(request, &target, default_port) {
        true => Ok((target, is_secure)),
        false => Err("the Host header disagrees with the URL"),
    }
}

/// Whether its URL and `Host` header, as far as it has them, name `target`.
fn names_only(request: &Request<Incoming>, target: &Target, default_port: u16) -> bool {
    let hosts = request.headers().get_all(header::HOST).iter().map(|host| host.to_str().unwrap_or_default());
    let mut names = hosts.chain(request.uri().authority().map(|authority| authority.as_str()));
    names.all(|name| Target::parse(name, Some(default_port)).as_ref() == Ok(target))
}

async fn forward(link: &mut Option<Link>, request: Request<Incoming>) -> Outcome {
    match link.as_mut().ok_or(io::ErrorKind::NotConnected)?.forward(request).await {
        Ok(response) => Ok(response),
        Err(Trouble::Stop(stop)) => give_up(link, stop),
        Err(Trouble::Stale) => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

fn give_up(link: &mut Option<Link>, stop: Stop) -> Outcome {
    Ok(explain(link.take().ok_or(io::ErrorKind::NotConnected)?.stop(stop)))
}

fn explain(stop: Stop) -> Response<Body> {
    match stop {
        Stop::Refused(Refusal { why, right }) => {
            let hint = right.map(|right| format!("To ask for it, use {right}\n")).unwrap_or_default();
            page(StatusCode::FORBIDDEN, format!("execgate refused this connection. {why}\n{hint}"))
        }
        Stop::Failed(why) => page(StatusCode::BAD_GATEWAY, format!("execgate could not connect. {why}\n")),
    }
}

/// The proxy's own last word on a connection.
fn page(status: StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(Full::from(text).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().extend([
        (header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8")),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CONNECTION, HeaderValue::from_static("close")),
    ]);
    response
}
