//! Frees the lock's name without removing its container, where a setup or a clone's workloads follow.
//!
//! Removing a container flushes the host's disk, and etcd would wait for that.

use super::speedup::About;

pub const ABOUT: About = About { name: "renamed-lock", checked: None };
