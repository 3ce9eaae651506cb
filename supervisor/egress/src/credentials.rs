//! Puts secrets into a request in place of their stand-ins, and takes them out of its response.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request;
use hyper::{Method, Response, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::Credential;
use crate::connection::Stop;
use crate::replace::Replacer;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// With these, a secret could be fetched in pieces that are each too short to be recognised.
const RANGE_HEADERS: [&str; 4] = ["range", "if-range", "request-range", "x-ms-range"];

/// What takes the secrets of one request out of its response.
pub struct Scrubber {
    replacer: Replacer,
    is_head: bool,
}

pub struct Scrubbed {
    body: Incoming,
    /// Is gone once the body has ended.
    replacer: Option<Replacer>,
}

fn as_is(value: &[u8]) -> Vec<u8> {
    value.to_vec()
}

fn for_url(value: &[u8]) -> Vec<u8> {
    percent_encode(value, ESCAPED).to_string().into()
}

/// The stand-ins, each with its value in one spelling.
fn pairs(credentials: &[Credential], spell: fn(&[u8]) -> Vec<u8>) -> Vec<(Vec<u8>, Vec<u8>)> {
    credentials.iter().map(|it| (it.stand_in.clone().into(), spell(&it.value))).collect()
}

/// The encoded part of a `Basic` login, before and after the replacement, if that changes it.
fn rewrite_basic(value: &[u8], replacer: &Replacer) -> Option<(Vec<u8>, Vec<u8>)> {
    let (_, encoded) =
        value.split_at_checked(6).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"basic "))?;
    let login = BASE64_STANDARD.decode(encoded.trim_ascii()).ok()?;
    let real = replacer.replace(&login);
    (real != login).then(|| (encoded.trim_ascii().to_vec(), BASE64_STANDARD.encode(real).into()))
}

pub fn insert(request: &mut request::Parts, credentials: &[Credential]) -> Result<Scrubber, Stop> {
    let unfit =
        || Stop::refused("A secret for this host cannot be sent: it has a line break, or is too long.");
    if request.headers.contains_key(header::UPGRADE) {
        return Err(Stop::refused(
            "A host with a credential cannot be reached by WebSocket or another upgrade.",
        ));
    }
    let mut sent = [pairs(credentials, as_is), pairs(credentials, for_url)].concat();
    let replacer = Replacer::new(pairs(credentials, as_is));
    for (_, value) in request.headers.iter_mut().filter(|(name, _)| *name != header::HOST) {
        let real = match rewrite_basic(value.as_bytes(), &replacer) {
            Some((given, real)) => {
                sent.push((given, real.clone()));
                [b"Basic ", &real[..]].concat()
            }
            None => replacer.replace(value.as_bytes()),
        };
        *value = HeaderValue::from_bytes(&real).map_err(|_| unfit())?;
    }
    if let Some(query) = request.uri.query() {
        let query = Replacer::new(pairs(credentials, for_url)).replace(query.as_bytes());
        request.uri =
            [request.uri.path().as_bytes(), b"?", &query].concat().try_into().map_err(|_| unfit())?;
    }
    for name in RANGE_HEADERS {
        request.headers.remove(name);
    }
    request.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    let replacer = Replacer::new(sent.into_iter().map(|(given, real)| (real, given)).collect());
    Ok(Scrubber { replacer, is_head: request.method == Method::HEAD })
}

fn is_encoded(headers: &HeaderMap) -> bool {
    let has_other = |name, plain: &[u8]| {
        headers.get_all(name).iter().any(|value| !value.as_bytes().eq_ignore_ascii_case(plain))
    };
    has_other(header::CONTENT_ENCODING, b"identity") || has_other(header::TRANSFER_ENCODING, b"chunked")
}

impl Scrubber {
    pub fn scrub(self, response: Response<Incoming>) -> Result<Response<Scrubbed>, Stop> {
        let (head, body) = response.into_parts();
        if !body.is_end_stream() && (is_encoded(&head.headers) || head.status == StatusCode::PARTIAL_CONTENT)
        {
            return Err(Stop::refused(
                "The host sent an encoded or partial body, which could hide its credential.",
            ));
        }
        // A new head leaves behind the host's reason phrase, and its spelling of header names.
        let mut headers = HeaderMap::new();
        for (name, value) in &head.headers {
            let is_stale = name == header::CONTENT_LENGTH && !self.is_head;
            let value = HeaderValue::from_bytes(&self.replacer.replace(value.as_bytes()));
            if let (false, Ok(value)) = (is_stale || self.replacer.occurs_in_any_case(name.as_ref()), value) {
                headers.append(name, value);
            }
        }
        let replacer = (!body.is_end_stream()).then_some(self.replacer);
        let mut response = Response::new(Scrubbed { body, replacer });
        (*response.status_mut(), *response.headers_mut()) = (head.status, headers);
        Ok(response)
    }
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        while let Some(replacer) = &mut this.replacer {
            let out = match ready!(Pin::new(&mut this.body).poll_frame(context)).transpose()? {
                // Trailers are dropped.
                Some(frame) => frame.data_ref().map(|piece| replacer.push(piece)),
                None => this.replacer.take().map(|replacer| replacer.finish()),
            };
            if let Some(out) = out.filter(|out| !out.is_empty()) {
                return Poll::Ready(Some(Ok(Frame::data(out.into()))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.replacer.is_none()
    }
}
