//! Values that one task finds and the tasks after it read.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use crate::base::error::{Result, eyre};

pub struct Handoff<T>(OnceLock<T>);

impl<T> Default for Handoff<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Handoff<T> {
    pub fn put(&self, value: T) {
        self.0.get_or_init(|| value);
    }

    pub fn get(&self) -> Result<&T> {
        let name = std::any::type_name::<T>();
        self.0.get().ok_or_else(|| eyre!("a task needed {name} too early; this is a bug in kindrs"))
    }
}

/// One for each node.
pub struct PerNode<T>(BTreeMap<String, Handoff<T>>);

impl<T> PerNode<T> {
    pub fn new(names: &[impl AsRef<str>]) -> Self {
        Self(names.iter().map(|name| (name.as_ref().to_owned(), Handoff::default())).collect())
    }

    fn of(&self, name: &str) -> Result<&Handoff<T>> {
        self.0.get(name).ok_or_else(|| eyre!("{name} is not part of this step"))
    }

    pub fn put(&self, name: &str, value: T) -> Result<()> {
        self.of(name).map(|slot| slot.put(value))
    }

    pub fn get(&self, name: &str) -> Result<&T> {
        self.of(name)?.get()
    }
}
