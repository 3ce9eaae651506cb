//! Servers on loopback, and just enough HTTP and TLS to speak to them.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use crate::rig::HOME;

pub trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub fn server(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind((HOME, 0)).unwrap();
    rustix::net::listen(&listener, 1024).unwrap();
    let (port, serve) = (listener.local_addr().unwrap().port(), Arc::new(serve));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream));
        }
    });
    port
}

pub fn echo(stream: &mut dyn Stream) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = stream.read(&mut buffer)? {
        stream.write_all(&buffer[..length])?;
    }
    Ok(())
}

pub fn echo_server() -> u16 {
    server(|mut stream| echo(&mut stream))
}

pub fn read_until(stream: &mut (impl Read + ?Sized), end: &str) -> io::Result<String> {
    let (mut text, mut byte) = (Vec::new(), [0]);
    while !text.ends_with(end.as_bytes()) {
        stream.read_exact(&mut byte)?;
        text.push(byte[0]);
    }
    Ok(String::from_utf8(text).unwrap())
}

pub fn read_head(stream: &mut (impl Read + ?Sized)) -> io::Result<String> {
    read_until(stream, "\r\n\r\n")
}

/// A head and its body, with the chunks joined.
pub fn read_message(stream: &mut (impl Read + ?Sized)) -> io::Result<String> {
    let mut message = read_head(stream)?;
    let head = message.to_lowercase();
    if let Some(length) = head.lines().find_map(|line| line.strip_prefix("content-length: ")) {
        stream.take(length.parse().unwrap()).read_to_string(&mut message)?;
    } else if head.contains("transfer-encoding: chunked") {
        while let length @ 1.. = u64::from_str_radix(read_until(stream, "\r\n")?.trim(), 16).unwrap() {
            stream.take(length).read_to_string(&mut message)?;
            read_until(stream, "\r\n")?;
        }
        read_until(stream, "\r\n")?;
    }
    Ok(message)
}

pub fn exchange(stream: &mut impl Stream, request: &str) -> String {
    stream.write_all(request.as_bytes()).unwrap();
    read_message(stream).unwrap()
}

/// Answers each request with itself as the body.
pub fn mirror(request: &str, stream: &mut dyn Stream) -> io::Result<()> {
    stream.write_all(
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{request}", request.len()).as_bytes(),
    )
}

pub struct Site {
    pub port: u16,
    /// In PEM, if it speaks TLS.
    pub certificate: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    /// It speaks TLS if it has `names`. An error from `answer` closes the connection.
    pub fn new(
        names: &[&str],
        answer: impl Fn(&str, &mut dyn Stream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        let made = rcgen::generate_simple_self_signed(names.clone()).unwrap();
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let builder = ServerConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = Arc::new(builder.with_single_cert(vec![made.cert.der().clone()], key).unwrap());
        let requests = Arc::new(Mutex::new(vec![]));
        let seen = requests.clone();
        let port = server(move |stream| {
            let mut stream: Box<dyn Stream> = match names.is_empty() {
                true => Box::new(stream),
                false => Box::new(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream)),
            };
            loop {
                let request = read_message(&mut *stream)?;
                seen.lock().unwrap().push(request.clone());
                answer(&request, &mut *stream)?;
            }
        });
        Self { port, certificate: made.cert.pem(), requests }
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

#[expect(deprecated, reason = "it is the provider that the proxy is built with")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

pub fn tls_client(name: &str, roots: &str) -> ClientConnection {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(CertificateDer::pem_slice_iter(roots.as_bytes()).flatten());
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let config = builder.with_root_certificates(store).with_no_client_auth();
    ClientConnection::new(config.into(), name.to_owned().try_into().unwrap()).unwrap()
}
