//! The one-time link, and the tokens that links became. They exist only in this process's memory.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use execgate_protocol::now_ms;
use rustix::rand::{GetRandomFlags, getrandom};
use subtle::ConstantTimeEq;

pub const LINK_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Credentials(Mutex<Secrets>);

#[derive(Default)]
struct Secrets {
    /// With the time at which it ends, by the wall clock, which goes on while the machine sleeps.
    link: Option<(String, u64)>,
    tokens: Vec<String>,
}

fn new_secret() -> io::Result<String> {
    let mut bytes = [0u8; 32];
    // The kernel fills up to 256 bytes in one call.
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
    Ok(hex::encode(bytes))
}

fn is_same(secret: &str, offered: &str) -> bool {
    secret.as_bytes().ct_eq(offered.as_bytes()).into()
}

impl Credentials {
    fn secrets(&self) -> MutexGuard<'_, Secrets> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It replaces a link that was not used.
    pub fn new_link(&self) -> io::Result<String> {
        let link = new_secret()?;
        self.secrets().link = Some((link.clone(), now_ms() + LINK_LIFETIME.as_millis() as u64));
        Ok(link)
    }

    /// Uses the link up, and returns a token. A wrong guess leaves the link as it is.
    pub fn exchange(&self, offered: &str, time_ms: u64) -> io::Result<Option<String>> {
        let (token, mut secrets) = (new_secret()?, self.secrets());
        let used = secrets.link.take_if(|(link, end_ms)| is_same(link, offered) && time_ms < *end_ms);
        let token = used.map(|_| token);
        secrets.tokens.extend(token.clone());
        Ok(token)
    }

    pub fn admits(&self, offered: &str) -> bool {
        self.secrets().tokens.iter().any(|token| is_same(token, offered))
    }

    pub fn revoke(&self, offered: &str) {
        self.secrets().tokens.retain(|token| !is_same(token, offered));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_expires() {
        let credentials = Credentials::default();
        let link = credentials.new_link().unwrap();
        assert_eq!(credentials.exchange(&link, now_ms() + LINK_LIFETIME.as_millis() as u64).unwrap(), None);
        assert!(credentials.admits(&credentials.exchange(&link, now_ms()).unwrap().unwrap()));
    }
}
