//! What happens to a cluster that nobody uses. These settings change no node, so they are no part of its spec.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Timer {
    SleepAfter,
    DeepSleepAfter,
    Ttl,
}

impl Timer {
    pub const ALL: [Self; 3] = [Self::SleepAfter, Self::DeepSleepAfter, Self::Ttl];

    /// Returns its field in a config.
    pub fn field(self) -> &'static str {
        match self {
            Self::SleepAfter => "sleepAfter",
            Self::DeepSleepAfter => "deepSleepAfter",
            Self::Ttl => "ttl",
        }
    }
}

/// A timer's seconds, or `None` if it is turned off.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delay(pub Option<u64>);

impl FromStr for Delay {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const YEAR: u64 = 8760 * 3600;
        if text == "false" {
            return Ok(Self(None));
        }
        let secs = duration::parse(text).ok().map(|time| time.as_secs());
        let secs = secs.filter(|secs| (5..=YEAR).contains(secs));
        secs.map(|secs| Self(Some(secs)))
            .ok_or_else(|| "expected a time from 5s to 8760h, such as 5m or 48h, or false".into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Setting {
    seconds: Delay,
    is_flag: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timers(BTreeMap<Timer, Setting>);

impl Timers {
    pub fn set(&mut self, timer: Timer, seconds: Delay, is_flag: bool) {
        self.0.insert(timer, Setting { seconds, is_flag });
    }

    pub fn get(&self, timer: Timer) -> Option<Duration> {
        self.0.get(&timer)?.seconds.0.map(Duration::from_secs)
    }

    /// Returns the timer's value as a config spells it.
    pub fn text(&self, timer: Timer) -> Option<String> {
        self.get(timer).map(|delay| duration::print(delay.as_secs()))
    }

    /// Returns whether any is set or turned off.
    pub fn says_anything(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn any_is_on(&self) -> bool {
        Timer::ALL.into_iter().any(|timer| self.get(timer).is_some())
    }

    /// Returns those that flags have set, as they outlast a config that is silent.
    pub fn of_flags(mut self) -> Self {
        self.0.retain(|_, setting| setting.is_flag);
        self
    }

    /// Returns the timers that run once `newer` has replaced those that it names.
    pub fn with(mut self, newer: &Self) -> Self {
        self.0.extend(&newer.0);
        self.0.retain(|_, setting| setting.seconds.0.is_some());
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_outlasts_a_silent_config_and_a_field_does_not() {
        let mut current = Timers::default();
        current.set(Timer::SleepAfter, "5m".parse().unwrap(), true);
        current.set(Timer::Ttl, "8h".parse().unwrap(), false);
        let texts = |timers: Timers| Timer::ALL.map(|timer| timers.text(timer));
        let mut wishes = Timers::default();
        assert_eq!(
            texts(current.clone().of_flags().with(&wishes)),
            [Some("5m".into()), None, None]
        );
        wishes.set(Timer::SleepAfter, "false".parse().unwrap(), false);
        assert_eq!(texts(current.with(&wishes)), [None, None, Some("8h".into())]);
        for text in ["0", "4s", "1d", "9000h", "true", ""] {
            assert!(text.parse::<Delay>().is_err(), "{text}");
        }
    }
}
