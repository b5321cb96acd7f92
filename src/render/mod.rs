//! The files and objects that follow from a spec. Everything here is pure.

pub mod addons;
pub mod check;
pub mod clone;
pub mod closed_api;
pub mod cni;
pub mod components;
pub mod containerd;
pub mod edits;
pub mod endpoint;
pub mod haproxy;
pub mod kubeadm;
pub mod managed;
pub mod marks;
pub mod optional;
pub mod paths;
pub mod pod_ranges;
pub mod pod_routes;
pub mod registries;
pub mod stored;
mod texts;
pub mod volumes;
pub mod zones;

use std::collections::BTreeMap;

/// The mode and content of each file, by path.
pub type FileSet = BTreeMap<String, (u32, Vec<u8>)>;

pub fn lines<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| format!("{item}\n")).collect()
}
