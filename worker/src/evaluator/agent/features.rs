//! What a request can do without, and how an endpoint says that it must.

use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    /// The model's earlier thoughts, sent back to it.
    Thoughts,
    /// Thoughts in a form that can be sent back, where the provider stores nothing.
    EncryptedThoughts,
    Schema,
    LongCache,
    CacheMarks,
    /// The effort that brake1 asks for where the operator has named none.
    AssumedEffort,
    UsageInStream,
}

/// Where one complaint names several features, the first is given up first.
const COMPLAINTS: [(Feature, &[&str]); 7] = [
    (
        Feature::Thoughts,
        &[
            "thinking",
            "signature",
            "different conversation",
            "not persisted",
            "encrypted content",
            "reasoning details",
            "reasoning content",
            "'rs ",
        ],
    ),
    (Feature::EncryptedThoughts, &["include", "encrypted content is not supported"]),
    (
        Feature::Schema,
        &[
            "config.format",
            "output config:",
            "output format",
            "response format",
            "text.format",
            "json schema",
            "structured output",
        ],
    ),
    (Feature::LongCache, &[".ttl"]),
    (Feature::CacheMarks, &["cache control", "prompt cache", "prompt caching"]),
    (Feature::AssumedEffort, &["effort", "output config:"]),
    (Feature::UsageInStream, &["stream options"]),
];

/// The features that are left out of a request.
#[derive(Clone, Debug, Default)]
pub struct Lacking(BTreeSet<Feature>);

impl Lacking {
    pub fn allows(&self, feature: Feature) -> bool {
        !self.0.contains(&feature)
    }

    /// This with one more feature, for each that the words of a rejection may be about.
    pub fn after<'a>(&'a self, words: &'a str) -> impl Iterator<Item = Self> {
        let named = COMPLAINTS.iter().filter(|(_, phrases)| phrases.iter().any(|phrase| words.contains(phrase)));
        named.map(|(feature, _)| Self(self.0.iter().chain([feature]).copied().collect()))
    }

    /// Keeps for later jobs what a request that got through has shown. Thoughts belong to one conversation.
    pub fn learn(&mut self, shown: &Self) {
        for feature in shown.0.iter().filter(|feature| **feature != Feature::Thoughts) {
            if self.0.insert(*feature) {
                tracing::warn!("the endpoint refuses the optional feature {feature:?}, and is used without it");
            }
        }
    }
}

#[derive(Default)]
pub struct Effort {
    pub level: Option<String>,
    pub is_assumed: bool,
}

impl Effort {
    pub fn unless(&self, lacking: &Lacking) -> Option<&str> {
        self.level.as_deref().filter(|_| !self.is_assumed || lacking.allows(Feature::AssumedEffort))
    }
}
