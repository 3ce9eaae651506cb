//! An entry's salt, payload and output as they are stored: encrypted, and bound to its hash.
//!
//! Only the holder of the data key can make content that opens, so each entry is authenticated as it is written.

use crate::chain::{Hash, Salt};
use crate::keys::Keys;

/// The output's length is bound too, so that it cannot be taken away.
fn body_context(hash: &Hash, sealed_output_length: usize) -> [u8; 40] {
    let mut context = [0; 40];
    context[..32].copy_from_slice(hash);
    context[32..].copy_from_slice(&(sealed_output_length as u64).to_be_bytes());
    context
}

/// The `body` and `output` columns.
pub(crate) fn seal(
    keys: &Keys,
    hash: &Hash,
    salt: &Salt,
    payload: &[u8],
    output: &[u8],
) -> (Vec<u8>, Vec<u8>) {
    let output = if output.is_empty() { Vec::new() } else { keys.seal(hash, output) };
    (keys.seal(&body_context(hash, output.len()), &[&salt[..], payload].concat()), output)
}

pub(crate) fn open_body(
    keys: &Keys,
    hash: &Hash,
    body: &[u8],
    sealed_output_length: usize,
) -> Result<(Salt, Vec<u8>), String> {
    let mut plain = keys.unseal(&body_context(hash, sealed_output_length), body).unwrap_or_default();
    let salt =
        *plain.first_chunk().ok_or("its content was changed, or was not written with this ledger's key")?;
    plain.drain(..size_of::<Salt>());
    Ok((salt, plain))
}

pub(crate) fn open_output(keys: &Keys, hash: &Hash, output: &[u8]) -> Result<Vec<u8>, String> {
    if output.is_empty() { Some(Vec::new()) } else { keys.unseal(hash, output) }
        .ok_or_else(|| "its output was changed".into())
}
