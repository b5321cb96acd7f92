//! Values that one task finds and the tasks after it read.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use crate::base::error::{Report, Result, eyre};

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
        self.0.get().ok_or_else(too_early::<T>)
    }

    pub fn into_inner(self) -> Result<T> {
        self.0.into_inner().ok_or_else(too_early::<T>)
    }
}

fn too_early<T>() -> Report {
    eyre!("a task needed {} too early; this is a bug in kindrs", std::any::type_name::<T>())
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
