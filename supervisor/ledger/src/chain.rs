//! The canonical encoding of an entry, and the two hashes that make the chain.

use sha2::{Digest, Sha256};

pub(crate) type Hash = [u8; 32];
pub(crate) type Salt = [u8; 16];

/// The version of the encoding below. Each entry stores its own, so old and new can share a chain.
pub(crate) const ENTRY_VERSION: u16 = 1;

/// What the first entry has in place of a previous hash.
pub(crate) const GENESIS: Hash = [0; 32];

// The tags keep a payload from ever hashing to the same value as an entry.
const ENTRY_TAG: &[u8] = b"execgate entry\0";
const PAYLOAD_TAG: &[u8] = b"execgate payload\0";

/// Everything that an entry's hash covers.
pub(crate) struct Link<'a> {
    pub seq: u64,
    pub time_ms: u64,
    pub subject: u64,
    pub previous: &'a Hash,
    pub digest: &'a Hash,
    pub kind: &'a [u8],
}

impl Link<'_> {
    /// The only field of varying length comes last, so no two entries encode alike.
    fn encode(&self, mut write: impl FnMut(&[u8])) {
        write(ENTRY_TAG);
        write(&ENTRY_VERSION.to_be_bytes());
        write(&self.seq.to_be_bytes());
        write(&self.time_ms.to_be_bytes());
        write(&self.subject.to_be_bytes());
        write(self.previous);
        write(self.digest);
        write(self.kind);
    }

    pub fn hash(&self) -> Hash {
        let mut hasher = Sha256::new();
        self.encode(|bytes| hasher.update(bytes));
        hasher.finalize().into()
    }
}

/// The salt is stored with the payload: once both are gone, the digest cannot confirm a guess.
pub(crate) fn digest(salt: &Salt, payload: &[u8]) -> Hash {
    Sha256::new().chain_update(PAYLOAD_TAG).chain_update(salt).chain_update(payload).finalize().into()
}

pub fn hex(bytes: &[u8]) -> String {
    hex::encode(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    // The expected hashes come from Python's hashlib, following docs/ledger-format.md.

    #[test]
    fn a_payload_digest_is_as_documented() {
        assert_eq!(
            hex(&digest(&[7; 16], b"{}")),
            "2dfc2d6446f7b2f3f05f2abe88d2e3b75def25d1dc9952c0bf0b92f097c76c04"
        );
    }

    #[test]
    fn an_entry_is_encoded_as_documented() {
        let link = Link {
            seq: 258,
            time_ms: 0x01a0_0000_0001,
            subject: 257,
            previous: &[0xaa; 32],
            digest: &[0xbb; 32],
            kind: b"outcome",
        };
        let mut encoded = String::new();
        link.encode(|bytes| encoded += &hex(bytes));
        let expected = [
            "657865636761746520656e74727900",
            "0001",
            "0000000000000102",
            "000001a000000001",
            "0000000000000101",
            &"aa".repeat(32),
            &"bb".repeat(32),
            "6f7574636f6d65",
        ];
        assert_eq!(encoded, expected.concat());
        assert_eq!(hex(&link.hash()), "636467c131708de7bc4d5a59d48a031980a8ddfefd3bf413b8ef4f46b0c42a48");
    }
}
