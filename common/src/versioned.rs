//! The form of every stored record and every message: JSON that names its format.

use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

/// The newest format that this build knows of one kind of data. It writes that, and reads earlier ones too.
#[derive(Clone, Copy)]
pub struct Format(u32);

pub const RECORDS: Format = Format(2);
pub const MESSAGES: Format = Format(1);

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    record: T,
}

/// Serde's own message could quote the bytes, and nobody knows what they hold.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("was written by a newer brake1, in format {found}; upgrade this one, which knows format {known}")]
    Newer { found: u32, known: u32 },
    #[error("is damaged at byte {0}")]
    Damaged(usize),
}

pub fn format_of(bytes: &[u8]) -> Option<u32> {
    Some(serde_json::from_slice::<Versioned<IgnoredAny>>(bytes).ok()?.version)
}

impl Format {
    pub fn encode(self, record: &impl Serialize) -> Vec<u8> {
        // Most records fit in this, and growing a buffer costs as much as filling it.
        let mut bytes = Vec::with_capacity(1024);
        serde_json::to_writer(&mut bytes, &Versioned { version: self.0, record }).expect("a record is plain data");
        bytes
    }

    pub fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, Unreadable> {
        let read = serde_json::from_slice::<Versioned<T>>(bytes);
        match read.as_ref().map(|read| read.version).ok().or_else(|| format_of(bytes)) {
            Some(found) if found > self.0 => Err(Unreadable::Newer { found, known: self.0 }),
            _ => read.map(|read| read.record).map_err(|error| Unreadable::Damaged(error.column())),
        }
    }
}
