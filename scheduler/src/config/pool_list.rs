//! A policy's `pool`: one name, or several that the evaluators of a panel take in turn.

use std::{fmt, ops::Deref};

use brake1_common::{ids::PoolName, text};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

/// The list is never empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PoolList(Vec<PoolName>);

impl PoolList {
    /// Slots count from 1, and on through a round's panels of this many evaluators, each of which starts the list anew.
    pub fn of_slot(&self, slot: u32, evaluators: usize) -> &PoolName {
        &self[(slot as usize).saturating_sub(1) % evaluators.max(1) % self.len()]
    }

    pub fn of_panel(&self, evaluators: usize) -> Vec<&PoolName> {
        self.iter().cycle().take(evaluators).collect()
    }

    /// The first pool also runs the recurrence check.
    pub fn first(&self) -> &PoolName {
        &self[0]
    }
}

impl Default for PoolList {
    fn default() -> Self {
        Self(vec![PoolName::default()])
    }
}

impl Deref for PoolList {
    type Target = [PoolName];

    fn deref(&self) -> &[PoolName] {
        &self.0
    }
}

impl fmt::Display for PoolList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::join(self.iter().map(|pool| format!("`{pool}`")), " or "))
    }
}

impl Serialize for PoolList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let [one] = &self.0[..] { one.serialize(serializer) } else { self.0.serialize(serializer) }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = r#"expected a pool's name, or a list of them such as ["default", "second"]"#)]
enum Written {
    One(String),
    Several(Vec<String>),
}

impl<'de> Deserialize<'de> for PoolList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let names = match Written::deserialize(deserializer)? {
            Written::One(name) => vec![name],
            Written::Several(names) if names.is_empty() => return Err(D::Error::custom("name at least one pool")),
            Written::Several(names) => names,
        };
        names.into_iter().map(PoolName::try_from).collect::<Result<_, _>>().map(Self).map_err(D::Error::custom)
    }
}
