//! Tokens, and what they cost.

use std::{
    fmt,
    iter::Sum,
    ops::{Add, Sub},
};

use serde::{Deserialize, Deserializer, Serialize, de::Error as _};

/// This ratio sizes a text that no provider has counted. It suits code and Japanese, and English prose has more.
pub const BYTES_PER_TOKEN: u64 = 3;

/// The four kinds of token do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Usage {
    #[serde(default, deserialize_with = "null_as_zero")]
    pub input: u64,
    #[serde(default, deserialize_with = "null_as_zero")]
    pub output: u64,
    #[serde(default, deserialize_with = "null_as_zero")]
    pub cache_read: u64,
    #[serde(default, deserialize_with = "null_as_zero")]
    pub cache_write: u64,
    /// Hour-long writes are the part of `cache_write` that has a higher price.
    #[serde(default, deserialize_with = "null_as_zero")]
    pub cache_write_1h: u64,
    /// What requests with long prompts have cost beyond the usual price of their tokens, in millionths of a dollar.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub surcharge: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn null_as_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(0))
}

impl Usage {
    pub fn by_kind(&self) -> [(&'static str, u64); 4] {
        [
            ("input", self.input),
            ("output", self.output),
            ("cache_read", self.cache_read),
            ("cache_write", self.cache_write),
        ]
    }

    pub fn prompt_tokens(&self) -> u64 {
        Self { output: 0, ..*self }.tokens()
    }

    pub fn tokens(&self) -> u64 {
        self.by_kind().iter().fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    /// Reports are cumulative and may come in any order, so the larger count is the later one.
    pub fn latest(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(self, other: Self, op: fn(u64, u64) -> u64) -> Self {
        Self {
            input: op(self.input, other.input),
            output: op(self.output, other.output),
            cache_read: op(self.cache_read, other.cache_read),
            cache_write: op(self.cache_write, other.cache_write),
            cache_write_1h: op(self.cache_write_1h, other.cache_write_1h),
            surcharge: op(self.surcharge, other.surcharge),
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

/// Money is counted in millionths of a US dollar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Money(pub u64);

impl Money {
    pub const fn from_usd(usd: f64) -> Self {
        Self((usd * 1e6).round() as u64)
    }

    pub fn usd(self) -> f64 {
        self.0 as f64 / 1e6
    }

    pub fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count))
    }

    /// People write money in a file as dollars.
    pub fn deserialize_usd<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let usd = f64::deserialize(deserializer)?;
        if (0.0..=1e9).contains(&usd) {
            Ok(Self::from_usd(usd))
        } else {
            Err(D::Error::custom("expected an amount of US dollars between 0 and a billion"))
        }
    }
}

impl Add for Money {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// A difference of money stops at zero.
impl Sub for Money {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Money {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self(0), Add::add)
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Two decimals would show a small spend as none.
        let decimals = if (1..10_000).contains(&self.0) { 4 } else { 2 };
        f.pad(&format!("${:.decimals$}", self.usd()))
    }
}

/// Each price is for a million tokens of its kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Price {
    pub input: Money,
    pub output: Money,
    pub cache_read: Money,
    pub cache_write: Money,
    pub cache_write_1h: Money,
}

impl Price {
    /// Anthropic prices a cache write at 1.25 times the input for five minutes, and at twice the input for an hour.
    pub const fn with_standard_writes(input: Money, output: Money, cache_read: Money) -> Self {
        Self { input, output, cache_read, cache_write: Money(input.0 * 5 / 4), cache_write_1h: Money(input.0 * 2) }
    }

    pub fn of(&self, usage: &Usage) -> Money {
        let hour_writes = usage.cache_write_1h.min(usage.cache_write);
        let lines = [
            (usage.input, self.input),
            (usage.output, self.output),
            (usage.cache_read, self.cache_read),
            (usage.cache_write - hour_writes, self.cache_write),
            (hour_writes, self.cache_write_1h),
        ];
        let total: u128 = lines.iter().map(|(tokens, price)| u128::from(*tokens) * u128::from(price.0)).sum();
        Money(u64::try_from((total + 500_000) / 1_000_000).unwrap_or(u64::MAX)) + Money(usage.surcharge)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRICE: Price = Price::with_standard_writes(Money::from_usd(3.0), Money::from_usd(15.0), Money::from_usd(0.3));

    #[test]
    fn each_kind_of_token_has_its_own_price() {
        let usage = Usage { input: 3, cache_write: 12_304, output: 550, ..Usage::default() };
        assert_eq!(PRICE.of(&usage), Money(54_399));
    }

    #[test]
    fn hour_long_cache_writes_are_priced_once() {
        let usage = Usage { cache_write: 1_000, cache_write_1h: 400, ..Usage::default() };
        assert_eq!(PRICE.of(&usage), Money(600 * 375 / 100 + 400 * 6));
    }

    #[test]
    fn absurd_counts_saturate_instead_of_wrapping_to_little() {
        let usage = Usage { input: u64::MAX, output: u64::MAX, ..Usage::default() };
        assert_eq!(PRICE.of(&(usage + usage)), Money(u64::MAX));
    }
}
