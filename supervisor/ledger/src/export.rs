//! The ledger as JSON Lines: a heading, each entry, and a signed head. It verifies with the public key alone.

use std::io::{self, BufRead, Read};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::chain::{self, Hash, Salt};
use crate::head::{Head, PublicKey, Signature};
use crate::verify::Visitor;
use crate::walk::{Fault, Found, Verification, Walk};

const FORMAT: u32 = 1;
/// Above the largest script, with every byte escaped.
const MAX_LINE: u64 = 32 << 20;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Heading {
    execgate_export: u32,
    key: PublicKey,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(bound = "[u8; N]: hex::FromHex<Error = hex::FromHexError>")]
struct Hex<const N: usize>(#[serde(with = "hex")] [u8; N]);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    seq: u64,
    version: u64,
    time_ms: u64,
    kind: &'a str,
    subject: u64,
    hash: Hex<{ size_of::<Hash>() }>,
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    signature: Option<Hex<{ size_of::<Signature>() }>>,
    /// In place of the salt and the payload, once those are pruned.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    digest: Option<Hex<{ size_of::<Hash>() }>>,
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    salt: Option<Hex<{ size_of::<Salt>() }>>,
    /// Byte for byte what was hashed.
    #[serde(borrow, default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    payload: Option<&'a RawValue>,
}

/// `null` is not absence: a reader may take any entry that has a `digest` for a pruned one.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Ending<'a> {
    head: &'a str,
}

/// Gathers a batch of lines, and hands it on with the count of entries so far and in all.
pub(crate) struct Exporter<F> {
    lines: Vec<u8>,
    sink: F,
}

impl<F: FnMut(Vec<u8>, u64, u64) -> bool> Exporter<F> {
    pub fn new(key: PublicKey, sink: F) -> Self {
        let mut exporter = Self { lines: Vec::new(), sink };
        exporter.add(&Heading { execgate_export: FORMAT, key });
        exporter
    }

    fn add(&mut self, line: &impl Serialize) {
        serde_json::to_writer(&mut self.lines, line).expect("a line is plain data");
        self.lines.push(b'\n');
    }

    /// With no head, the export does not verify.
    pub fn finish(mut self, head: Option<Head>, entries: u64) {
        head.inspect(|head| self.add(&Ending { head: &head.to_string() }));
        self.pause(entries, entries);
    }
}

impl<F: FnMut(Vec<u8>, u64, u64) -> bool> Visitor for Exporter<F> {
    fn entry(&mut self, found: &Found) -> Result<(), String> {
        let Found { seq, version, time_ms, kind, subject, content, .. } = *found;
        let payload = content.map(|(_, payload)| serde_json::from_slice(payload)).transpose();
        self.add(&Line {
            payload: payload.map_err(|_| "its payload is not JSON")?,
            hash: Hex(found.hash),
            signature: found.checkpoint.map(Hex),
            digest: content.is_none().then_some(Hex(found.digest)),
            salt: content.map(|(salt, _)| Hex(salt)),
            seq,
            version,
            time_ms,
            kind,
            subject,
        });
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.lines.len() > 1 << 20
    }

    fn pause(&mut self, done: u64, total: u64) -> bool {
        (self.sink)(std::mem::take(&mut self.lines), done, total)
    }
}

/// Checks an export, holding one line at a time. Without `key` it takes the export's word for its signer, which
/// the result names. `progress` gets the number of bytes read.
pub fn verify_export(
    mut export: impl BufRead,
    key: Option<PublicKey>,
    kept: Option<Head>,
    mut progress: impl FnMut(u64),
) -> io::Result<Verification> {
    let (mut line, mut position) = (Vec::new(), 0);
    let mut next = |line: &mut Vec<u8>| -> io::Result<bool> {
        line.clear();
        while line.trim_ascii().is_empty() {
            line.clear();
            match export.by_ref().take(MAX_LINE).read_until(b'\n', line)? {
                0 => return Ok(false),
                length => position += length as u64,
            }
        }
        progress(position);
        Ok(true)
    };
    next(&mut line)?;
    let heading = parse(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line));
    let named = match heading {
        Ok(Heading { execgate_export: FORMAT, key }) => key,
        Ok(_) => return Err(io::Error::other("a newer execgate wrote it")),
        Err(_) => {
            return Err(io::Error::other(
                "its first line is not the heading that `ledger export` prints, in UTF-8",
            ));
        }
    };
    let mut walk = Walk::new(key.unwrap_or(named), kept);
    let walked = loop {
        if key.is_some_and(|key| key != named) {
            break Err(Fault { seq: 0, what: format!("it names another key, {named}") });
        }
        if !next(&mut line)? {
            break Err(walk.fault_in_next("the export ends here, without its signed head"));
        }
        let extended = match parse(&line) {
            Ok(entry) => extend(&mut walk, &entry),
            Err(error) => match parse(&line).ok().and_then(|Ending { head }| head.parse().ok()) {
                Some(_) if next(&mut line)? => Err(walk.fault_in_next("a line follows the signed end")),
                Some(head) => break walk.end_at(&head),
                None => Err(walk.fault_in_next(format!("its line is malformed: {error}"))),
            },
        };
        if extended.is_err() {
            break extended;
        }
    };
    Ok(walk.finish(walked))
}

/// serde would also take the fields as a list, which a reader that looks for them by name passes over.
fn parse<'a, T: Deserialize<'a>>(line: &'a [u8]) -> serde_json::Result<T> {
    match line.trim_ascii_start().first() {
        Some(b'{') => serde_json::from_slice(line),
        _ => Err(serde::de::Error::custom("it is not a JSON object")),
    }
}

fn extend(walk: &mut Walk, line: &Line) -> Result<(), Fault> {
    let Line { seq, version, time_ms, kind, subject, hash: Hex(hash), .. } = *line;
    let (digest, content) =
        match (line.digest, line.salt, line.payload.map(|payload| payload.get().as_bytes())) {
            (Some(Hex(digest)), None, None) => (digest, None),
            (None, Some(Hex(salt)), Some(payload)) => (chain::digest(&salt, payload), Some((salt, payload))),
            _ => return Err(walk.fault_in_next("it needs either a digest, or a salt and a payload")),
        };
    let checkpoint = line.signature.map(|Hex(signature)| signature);
    walk.extend(&Found { seq, version, time_ms, kind, subject, digest, hash, content, checkpoint })
}
