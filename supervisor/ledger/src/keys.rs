//! The key that encrypts what execgate stores, and the one that signs the ledger.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use aes_gcm::aead::{Aead, Payload};
use aes_gcm::{Aes256Gcm, KeyInit};
use ed25519_dalek::SigningKey;
use rustix::rand::{GetRandomFlags, getrandom};
use sha2::{Digest, Sha256};

use crate::chain::Hash;
use crate::error::Error;
use crate::head::PublicKey;

/// A key's file is this, a space, and 32 bytes in hex.
const FORMAT: &str = "execgate-key-1";
const NONCE: usize = 12;

pub struct Keys {
    cipher: Aes256Gcm,
    /// Derived from the data key, for hashes that must not confirm a guess.
    pepper: Hash,
    pub(crate) signing: SigningKey,
}

/// The kernel never cuts a read of at most 256 bytes short.
pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom(&mut bytes[..], GetRandomFlags::empty()).expect("the kernel has random bytes");
    bytes
}

impl Keys {
    /// Reads `data.key` and `signing.key` in `folder`. A missing one is made, unless it `has_been_used`.
    pub fn open(folder: &Path, has_been_used: impl Fn() -> bool) -> Result<Self, Error> {
        let [data, signing] = ["data.key", "signing.key"].map(|name| {
            let path = folder.join(name);
            let key = match read(&path) {
                Err(error)
                    if error.kind() == io::ErrorKind::NotFound && (path.is_symlink() || has_been_used()) =>
                {
                    return Err(Error::MissingKey { path });
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => create(folder, &path),
                read => read,
            };
            key.map_err(|cause| Error::Key { path, cause })
        });
        let data = data?;
        let pepper = Sha256::new().chain_update("execgate pepper\0").chain_update(data).finalize().into();
        Ok(Self { cipher: Aes256Gcm::new(&data.into()), pepper, signing: SigningKey::from_bytes(&signing?) })
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.signing.verifying_key().to_bytes())
    }

    /// A random nonce, the ciphertext and its tag. It opens only with the same `context`.
    pub fn seal(&self, context: &[u8], plain: &[u8]) -> Vec<u8> {
        let nonce = random::<NONCE>();
        let sealed = self.cipher.encrypt(&nonce.into(), Payload { msg: plain, aad: context });
        [&nonce[..], &sealed.expect("nothing stored is near GCM's limit of 64 GiB")].concat()
    }

    pub fn unseal(&self, context: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, msg) = sealed.split_first_chunk::<NONCE>()?;
        self.cipher.decrypt(&(*nonce).into(), Payload { msg, aad: context }).ok()
    }

    pub(crate) fn blind(&self, name: &[u8]) -> Hash {
        Sha256::new().chain_update(self.pepper).chain_update(name).finalize().into()
    }
}

fn read(path: &Path) -> io::Result<[u8; 32]> {
    let facts = fs::metadata(path)?;
    if facts.mode() & 0o077 != 0 {
        return Err(io::Error::other("other users may open it; run `chmod 600` on it"));
    }
    let (text, mut key) = (fs::read_to_string(path)?, [0; 32]);
    let digits = text.trim_start_matches('\u{feff}').trim().strip_prefix(FORMAT).unwrap_or_default();
    let decoded = hex::decode_to_slice(digits.trim(), &mut key);
    decoded
        .map(|()| key)
        .map_err(|_| io::Error::other("it is not a key that this execgate knows; restore it from a copy"))
}

/// It is on disk before anything is encrypted with it.
fn create(folder: &Path, path: &Path) -> io::Result<[u8; 32]> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let (key, mut draft) = (random(), tempfile::NamedTempFile::new_in(folder)?);
    draft.write_all(format!("{FORMAT} {}\n", hex::encode(key)).as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(path)?;
    File::open(folder)?.sync_all()?;
    Ok(key)
}
