//! Arguments and variables, which Linux allows to be any bytes.

use std::borrow::Cow;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// In JSON a string, or an array of bytes if it is not UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(with = "Written")]
pub struct Text(pub Vec<u8>);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a string or an array of bytes")]
enum Written {
    String(String),
    Bytes(Vec<u8>),
}

impl Text {
    /// The text, with each byte that is not UTF-8 spelled as `\xNN`.
    pub fn spelled(&self) -> Cow<'_, str> {
        str::from_utf8(&self.0).map(Cow::from).unwrap_or_else(|_| {
            self.0
                .utf8_chunks()
                .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
                .collect()
        })
    }
}

impl From<OsString> for Text {
    fn from(text: OsString) -> Self {
        Self(text.into_vec())
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.serialize_bytes(&self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match Written::deserialize(deserializer)? {
            Written::String(text) => text.into_bytes(),
            Written::Bytes(bytes) => bytes,
        }))
    }
}
