//! The routes, and the checks that come before them.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, ORIGIN};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use execgate_protocol::now_ms;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::assets::ASSETS;
use crate::{Console, shown};

/// Anyone may send this much.
const LINK_BODY: usize = 1 << 10;
/// Room for some ten thousand chosen paths.
const OPERATION_BODY: usize = 2 << 20;

/// On every response.
const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         worker-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": shown::lines(&self.1) }))).into_response()
    }
}

pub fn router(console: Arc<Console>) -> Router {
    ASSETS
        .iter()
        .fold(Router::new(), |router, &(path, kind, content)| {
            router.route(path, get(async move || ([(CONTENT_TYPE, kind)], content)))
        })
        .route("/session", post(sign_in).delete(sign_out).layer(DefaultBodyLimit::max(LINK_BODY)))
        .route("/api", post(operate).layer(DefaultBodyLimit::max(OPERATION_BODY)))
        .layer(middleware::from_fn_with_state(console.clone(), guard))
        .with_state(console)
}

async fn guard(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    let mut response = match check_source(&console.authority, &request) {
        Ok(()) => next.run(request).await,
        Err(reason) => Refusal(StatusCode::FORBIDDEN, reason.into()).into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// `Host` stops a name that was pointed at loopback, and `Origin` a page from anywhere else.
fn check_source(authority: &str, request: &Request) -> Result<(), &'static str> {
    let is = |name: HeaderName, wanted: &str| request.headers().get_all(name).iter().eq([wanted]);
    if !is(HOST, authority) || request.uri().authority().is_some() {
        return Err("use the address that `execgate web` printed");
    }
    let is_plain_read =
        matches!(*request.method(), Method::GET | Method::HEAD) && !request.headers().contains_key(ORIGIN);
    if !is_plain_read && !is(ORIGIN, &format!("http://{authority}")) {
        return Err("only the console's own page may ask");
    }
    Ok(())
}

/// Never a cookie, which a browser would send to every port of this host.
fn token<'a>(console: &Console, headers: &'a HeaderMap) -> Result<&'a str, Refusal> {
    let offered = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    offered
        .filter(|token| console.credentials.admits(token))
        .ok_or_else(|| Refusal(StatusCode::UNAUTHORIZED, "this browser is not signed in".into()))
}

async fn body<T: DeserializeOwned>(request: Request) -> Result<T, Refusal> {
    let parsed = Json::from_request(request, &()).await;
    parsed.map(|Json(body)| body).map_err(|rejection| Refusal(rejection.status(), rejection.body_text()))
}

async fn sign_in(State(console): State<Arc<Console>>, request: Request) -> Result<Json<Value>, Refusal> {
    #[derive(Deserialize)]
    struct Offer {
        link: String,
    }
    let Offer { link } = body(request).await?;
    match console.credentials.exchange(&link, now_ms()) {
        Ok(Some(token)) => Ok(Json(json!({ "token": token }))),
        Ok(None) => {
            Err(Refusal(StatusCode::UNAUTHORIZED, "that link was used, was replaced or has expired".into()))
        }
        Err(error) => {
            Err(Refusal(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot make a token: {error}")))
        }
    }
}

async fn sign_out(State(console): State<Arc<Console>>, headers: HeaderMap) -> Result<Json<()>, Refusal> {
    console.credentials.revoke(token(&console, &headers)?);
    // Wakes the browser's wait for the board, which then finds itself signed out.
    console.news.send_modify(|news| news.version += 1);
    Ok(Json(()))
}

async fn operate(State(console): State<Arc<Console>>, request: Request) -> Result<Json<Value>, Refusal> {
    let headers = request.headers().clone();
    token(&console, &headers)?;
    let answer = console.carry_out(body(request).await?).await;
    // A wait can outlast its token.
    token(&console, &headers)?;
    answer.map(Json).map_err(|error| Refusal(StatusCode::CONFLICT, error.0))
}
