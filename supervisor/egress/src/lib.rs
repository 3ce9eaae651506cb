//! The egress proxy: a jail's only way to the network. It decides nothing that the supervisor has not allowed.

mod addresses;
mod connection;
mod credentials;
mod environment;
mod hello;
mod http;
mod link;
mod messages;
pub mod own_ports;
mod pace;
mod publish;
mod relay;
mod replace;
mod route;
mod serve;
mod socks;
mod target;
mod tls;
mod tunnel;
mod upstream;
mod wire;

pub use addresses::is_public;
pub use environment::{NODE_PRELOAD, variables};
pub use messages::{Closing, Credential, Entrance, Notice, Order, Permit, Refusal, Settings};
pub use serve::{Options, Resolver, serve, serve_with};
pub use target::{Host, HostRule, Target};
pub use upstream::check_upstream;
