//! The models that brake1 knows: their class, their window and their list price.

use serde::{Deserialize, Serialize};

use crate::{
    usage::{Money, Price},
    window::Window,
};

pub const DEFAULT_MODEL: &str = "claude-sonnet-5-6";

/// Classes compare by strength, so the weakest is declared first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    Haiku,
    Sonnet,
    Opus,
    Fable,
}

impl Class {
    pub const LOWEST_ALLOWED: Self = Self::Sonnet;

    /// A cloud or a gateway may wrap a model's id in other words. If those name several classes, the weakest counts.
    pub fn of(model: &str) -> Option<Self> {
        let words = model.split(|c: char| !c.is_ascii_alphabetic());
        words
            .filter_map(|word| match word.to_ascii_lowercase().as_str() {
                "haiku" => Some(Self::Haiku),
                "sonnet" => Some(Self::Sonnet),
                "opus" => Some(Self::Opus),
                "fable" => Some(Self::Fable),
                _ => None,
            })
            .min()
    }
}

const fn usd(input: f64, output: f64, cache_read: f64) -> Price {
    Price::with_standard_writes(Money::from_usd(input), Money::from_usd(output), Money::from_usd(cache_read))
}

/// These list prices are per million tokens, as of January 2027.
const LIST_PRICES: [(&str, Price); 12] = [
    ("claude-fable-5-2", usd(8.0, 40.0, 0.20)),
    ("claude-fable-5-1", usd(10.0, 50.0, 0.25)),
    ("claude-opus-5-6", usd(4.0, 20.0, 0.20)),
    ("claude-opus-5-5", usd(4.0, 20.0, 0.20)),
    ("claude-opus-5", usd(5.0, 25.0, 0.50)),
    ("claude-opus-4-8", usd(5.0, 25.0, 0.50)),
    ("claude-opus-4-7", usd(5.0, 25.0, 0.50)),
    ("claude-opus-4-6", usd(5.0, 25.0, 0.50)),
    ("claude-sonnet-5-6", usd(2.0, 10.0, 0.10)),
    ("claude-sonnet-5-5", usd(2.0, 10.0, 0.10)),
    ("claude-sonnet-5", usd(2.0, 10.0, 0.20)),
    ("claude-sonnet-4-6", usd(3.0, 15.0, 0.30)),
];

pub fn list_price(model: &str) -> Option<Price> {
    let undated = model.rsplit_once('-').filter(|(_, date)| date.len() == 8).map_or(model, |(name, _)| name);
    LIST_PRICES.iter().find(|(id, _)| *id == undated).map(|(_, price)| *price)
}

/// Every model in the list of prices takes a million tokens.
pub fn window(model: &str) -> Option<Window> {
    list_price(model).map(|_| Window(1_000_000))
}

/// A model without a price gets the dearest of its class, so that spend is not understated.
pub fn dearest_price(class: Class) -> Price {
    let peers = LIST_PRICES.iter().filter(|(id, _)| Class::of(id) == Some(class.max(Class::LOWEST_ALLOWED)));
    peers.map(|(_, price)| *price).max_by_key(|price| price.output).unwrap_or(LIST_PRICES[0].1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn class_is_read_through_cloud_prefixes() {
        assert_eq!(Class::of("us.anthropic.claude-opus-4-6-v1:0"), Some(Class::Opus));
        assert_eq!(Class::of("sonnet-gateway/Claude-Haiku-4-5"), Some(Class::Haiku));
        assert_eq!(Class::of("octopus-1"), None);
    }

    #[test]
    fn a_newer_model_does_not_borrow_the_price_of_its_prefix() {
        assert_eq!(list_price("claude-sonnet-5-9"), None);
        assert_eq!(list_price("claude-sonnet-4-6-20260217"), Some(usd(3.0, 15.0, 0.30)));
    }
}
