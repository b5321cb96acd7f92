//! A node's `devices`, by their names in the Container Device Interface.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A CDI device name of the form `vendor/class=name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Device(String);

impl Device {
    /// Returns an NVIDIA GPU. `which` is `all`, an index or a UUID.
    pub fn gpu(which: &str) -> Result<Self, String> {
        let which = which.trim_start_matches("device=");
        format!("nvidia.com/gpu={which}")
            .parse()
            .map_err(|_| "expected `all`, or indexes or UUIDs such as 0,1".into())
    }
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_word = |word: &str, extra: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
        };
        let parts =
            text.split_once('/').and_then(|(vendor, rest)| Some((vendor, rest.split_once('=')?)));
        match parts {
            Some((vendor, (class, name)))
                if is_word(vendor, "._-") && is_word(class, "._-") && is_word(name, "._-:") =>
            {
                Ok(Self(text.to_owned()))
            }
            _ if text.starts_with('/') => {
                Err(format!("`devices` takes CDI names, not paths; put {text} in `extraMounts`"))
            }
            _ => Err(format!("`devices` takes CDI names such as nvidia.com/gpu=all, not {text:?}")),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Adds devices, and keeps the list sorted and free of repeats.
pub fn add_devices(devices: &mut Vec<Device>, more: impl IntoIterator<Item = Device>) {
    devices.extend(more);
    devices.sort();
    devices.dedup();
}
