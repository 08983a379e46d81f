//! How much a model takes in one request.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::usage::BYTES_PER_TOKEN;

/// A window is counted in tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = ContextWindow)]
pub struct Window(pub u64);

impl Window {
    pub const OF_UNKNOWN_MODELS: Self = Self(128_000);

    pub const fn unlimited() -> Self {
        Self(u32::MAX as u64)
    }

    /// The bytes that a first request may have. A third of the window stays free for reading and answering.
    pub fn prompt_bytes(self) -> usize {
        usize::try_from(self.0.saturating_mul(BYTES_PER_TOKEN) / 3 * 2).unwrap_or(usize::MAX)
    }

    /// The window to plan for after a request of `sent_bytes` was too long, though it was made for this one.
    ///
    /// That is the limit that the provider named. If it named none, or the request seems to fit it because its text
    /// has many tokens to the byte, the next request is half as long.
    pub fn after_refusal(self, sent_bytes: usize, limit: Option<Self>) -> Self {
        let halving = Self((sent_bytes as u64 / BYTES_PER_TOKEN).min(self.0) * 3 / 4);
        limit.filter(|limit| *limit < self && limit.prompt_bytes() < sent_bytes).unwrap_or(halving)
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tokens", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::Window;

    #[test]
    fn refused_request_does_not_fit_the_next_window() {
        let after = |limit: Option<u64>| Window(128_000).after_refusal(240_000, limit.map(Window));
        assert_eq!(after(Some(64_000)), Window(64_000));
        for limit in [None, Some(125_000), Some(128_000), Some(u64::MAX)] {
            assert_eq!(after(limit).prompt_bytes(), 120_000, "{limit:?}");
        }
    }
}
