//! Tests of the real binary against real clusters. `hack/test` provides what they need.
//!
//! A cluster is costly, so each test makes one and runs many named checks on it. Tests marked
//! `#[ignore]` belong to `hack/matrix`.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod action;
mod addons;
mod apply;
mod cache;
mod cli;
mod clients;
mod clones;
mod daily;
mod devices;
mod diagnosis;
mod etcd_nodes;
mod everyday;
mod extras;
mod failures;
mod faults;
mod fields;
mod ha;
mod habits;
mod host;
mod images;
mod ingress;
mod install;
mod interop;
mod interrupts;
mod kept_data;
mod kills;
mod kube_rs;
mod lifecycle;
mod load;
mod membership;
mod messages;
mod metrics;
mod node_image;
mod official;
mod pages;
mod podman;
mod portable;
mod prune;
mod races;
mod recovery;
mod registry;
mod released;
mod remote;
mod repeatable;
mod resize;
mod safety;
mod seeds;
mod service_ports;
mod services;
mod setup;
mod setup_cache;
mod snapshots;
mod soak;
mod stops;
mod support;
mod swarm;
mod throwaway;
mod true_copies;
mod upgrade;
mod versions;
mod volumes;
