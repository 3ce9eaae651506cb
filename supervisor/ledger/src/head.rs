//! Signatures over a point in the chain.

use std::fmt;
use std::str::FromStr;

use ed25519_dalek::{Signer, VerifyingKey};
use serde::{Deserialize, Serialize};

use crate::chain::Hash;
use crate::keys::Keys;

/// Every entry whose number is a multiple of this is signed as it is written.
pub(crate) const CHECKPOINT_EVERY: u64 = 256;

pub(crate) type Signature = [u8; 64];

/// A checkpoint must not pass for a head, or an export could be cut off at one.
#[derive(Clone, Copy)]
pub(crate) enum Claim {
    Checkpoint,
    Head,
}

impl Claim {
    fn message(self, seq: u64, hash: &Hash) -> Vec<u8> {
        let tag: &[u8] = match self {
            Self::Checkpoint => b"execgate checkpoint\0",
            Self::Head => b"execgate head\0",
        };
        [tag, &seq.to_be_bytes(), hash].concat()
    }

    pub fn sign(self, keys: &Keys, seq: u64, hash: &Hash) -> Signature {
        keys.signing.sign(&self.message(seq, hash)).to_bytes()
    }

    pub fn holds(self, key: &PublicKey, seq: u64, hash: &Hash, signature: &Signature) -> bool {
        VerifyingKey::from_bytes(&key.0)
            .and_then(|key| key.verify_strict(&self.message(seq, hash), &signature.into()))
            .is_ok()
    }
}

/// An Ed25519 public key, written in hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(#[serde(with = "hex")] pub(crate) [u8; 32]);

impl fmt::Display for PublicKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text.trim())
            .map(Self)
            .map_err(|_| "give the 64 hex digits that `execgate ledger key` prints")
    }
}

/// The signed statement that the ledger had this entry, written as `SEQ.HASH.SIGNATURE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub seq: u64,
    pub(crate) hash: Hash,
    signature: Signature,
}

impl Head {
    pub(crate) fn sign(keys: &Keys, seq: u64, hash: Hash) -> Self {
        Self { seq, hash, signature: Claim::Head.sign(keys, seq, &hash) }
    }

    pub(crate) fn is_signed_by(&self, key: &PublicKey) -> bool {
        Claim::Head.holds(key, self.seq, &self.hash, &self.signature)
    }
}

impl fmt::Display for Head {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}.{}", self.seq, hex::encode(self.hash), hex::encode(self.signature))
    }
}

impl FromStr for Head {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let [seq, hash, signature] = text.trim().split('.').collect::<Vec<_>>().try_into().ok()?;
            let (hash, signature) =
                (hex::FromHex::from_hex(hash).ok()?, hex::FromHex::from_hex(signature).ok()?);
            Some(Self { seq: seq.parse().ok()?, hash, signature })
        };
        parse().ok_or("give the whole word that `execgate ledger head` prints")
    }
}
