//! The proxy between a mock supervisor, a mock resolver and mock servers, all on loopback.

mod clients;
mod credentials;
mod guard;
mod mocks;
mod plain_http;
mod publish;
mod rig;
mod targets;
mod tunnels;
mod upstream;
