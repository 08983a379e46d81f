//! The models that brake1 knows: their class, their window and their list price.

use serde::{Deserialize, Serialize};

use crate::{
    usage::{Money, Price, Usage},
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
        let model = model.to_ascii_lowercase();
        let words = model.split(|c: char| !c.is_ascii_alphabetic());
        words
            .filter_map(|word| match word {
                // OpenAI's tiers are ranked with those of Anthropic's that cost the same.
                "luna" | "terra" if model.contains("gpt") => Some(Self::Haiku),
                "sol" if model.contains("gpt") => Some(Self::Sonnet),
                "astra" if model.contains("gpt") => Some(Self::Fable),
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
const LIST_PRICES: [(&str, Price); 18] = [
    ("claude-fable-5-2", usd(8.0, 40.0, 0.20)),
    ("claude-fable-5-1", usd(10.0, 50.0, 0.25)),
    ("claude-fable-5", usd(10.0, 50.0, 1.0)),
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
    ("gpt-6.3-astra", usd(8.0, 40.0, 0.40)),
    ("gpt-6.2-sol", usd(2.0, 10.0, 0.10)),
    ("gpt-6.1-sol", usd(2.0, 10.0, 0.10)),
    ("gpt-6.1-terra", usd(1.0, 5.0, 0.05)),
    ("gpt-6-luna", usd(0.1, 0.5, 0.01)),
];

/// Past this many tokens of prompt, OpenAI bills the whole request twice for its input and half again for its output.
const LONG_PROMPT_TOKENS: u64 = 272_000;

/// The entry of a model, whose id may end in a date.
fn listed(model: &str) -> Option<&'static (&'static str, Price)> {
    let is_date = |rest: &str| rest.starts_with("-20") && rest.bytes().filter(u8::is_ascii_digit).count() == 8;
    LIST_PRICES.iter().find(|(id, _)| model.strip_prefix(id).is_some_and(|rest| rest.is_empty() || is_date(rest)))
}

pub fn list_price(model: &str) -> Option<Price> {
    listed(model).map(|(_, price)| *price)
}

/// A gateway may put the vendor's name first.
pub fn is_openais(model: &str) -> bool {
    model.rsplit('/').next().and_then(listed).is_some_and(|(id, _)| id.starts_with("gpt"))
}

pub fn is_claude(model: &str) -> bool {
    let model = model.to_ascii_lowercase();
    model.contains("claude") || (Class::of(&model).is_some() && !model.contains("gpt"))
}

pub fn window(model: &str) -> Option<Window> {
    listed(model).map(|_| Window(if is_openais(model) { 922_000 } else { 1_000_000 }))
}

/// The usage of requests whose prompts have this many tokens each, with what their length adds to their price.
pub fn with_surcharge(usage: Usage, prompt_tokens: u64, model: &str, price: Price) -> Usage {
    let is_long = prompt_tokens > LONG_PROMPT_TOKENS && is_openais(model);
    let again = Usage { output: usage.output / 2, surcharge: 0, ..usage };
    Usage { surcharge: if is_long { price.of(&again).0 } else { 0 }, ..usage }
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
    fn openais_models_have_a_class_a_window_and_a_price_for_long_prompts() {
        let (model, price) = ("gpt-6.2-sol-2026-11-03", usd(2.0, 10.0, 0.10));
        assert_eq!((Class::of(model), window(model)), (Some(Class::Sonnet), Some(Window(922_000))));
        assert_eq!((list_price(model), Class::of("solar-sol-1")), (Some(price), None));
        let cost = |input, model| {
            price.of(&with_surcharge(Usage { input, output: 1_000, ..Usage::default() }, input, model, price)).usd()
        };
        assert_eq!([cost(272_000, model), cost(300_000, model), cost(300_000, DEFAULT_MODEL)], [0.554, 1.215, 0.61]);
    }

    #[test]
    fn a_newer_model_does_not_borrow_the_price_of_its_prefix() {
        assert_eq!(list_price("claude-sonnet-5-9"), None);
        assert_eq!(list_price("claude-sonnet-4-6-20260217"), Some(usd(3.0, 15.0, 0.30)));
    }
}
