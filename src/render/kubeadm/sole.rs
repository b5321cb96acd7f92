//! Flags that spare a cluster's only control plane its elections.
//!
//! They are wrong beside a second one. That always comes with a load balancer, for which the first
//! gets a new container, and they are taken out of its manifests then.

use serde_json::Value;

use super::documents::Documents;
use crate::config::{ClusterSpec, Role};
use crate::render::components::{MANAGER, SCHEDULER};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SoleFlag {
    /// The static pod that has the flag.
    pub component: &'static str,
    /// Where the ClusterConfiguration has that pod's settings.
    section: &'static str,
    name: &'static str,
    value: &'static str,
}

const CONTROLLERS: [(&str, &str); 2] = [(MANAGER, "/controllerManager"), (SCHEDULER, "/scheduler")];
/// etcd waits up to this many milliseconds before it elects even a sole member. It is the least
/// that the default heartbeat allows, and a faster one would cost processor time for good.
const ELECTION_TIMEOUT: SoleFlag =
    SoleFlag { component: "etcd", section: "/etcd/local", name: "election-timeout", value: "500" };

/// Returns the flags that the user's patches do not affect.
pub(super) fn flags(documents: &Documents, spec: &ClusterSpec) -> Vec<SoleFlag> {
    // What a directory of patches does to the static pods cannot be seen from here.
    if !documents.init["patches"].is_null() {
        return Vec::new();
    }
    let is_set = |flag: &SoleFlag| {
        documents.cluster.pointer(&format!("{}/extraArgs/{}", flag.section, flag.name)).is_some()
    };
    let mut flags: Vec<_> = CONTROLLERS
        .map(|(component, section)| SoleFlag {
            component,
            section,
            name: "leader-elect",
            value: "false",
        })
        .into();
    flags.retain(|flag| !is_set(flag));
    let has_etcd = spec.etcd_role() == Role::ControlPlane && !documents.has_external_etcd();
    let heartbeat = SoleFlag { name: "heartbeat-interval", ..ELECTION_TIMEOUT };
    if has_etcd && !is_set(&ELECTION_TIMEOUT) && !is_set(&heartbeat) {
        flags.push(ELECTION_TIMEOUT);
    }
    flags
}

pub(super) fn add(documents: &mut Documents, spec: &ClusterSpec) {
    for SoleFlag { section, name, value, .. } in flags(documents, spec) {
        let keys = section.split('/').skip(1).chain(["extraArgs", name]);
        *keys.fold(&mut documents.cluster, |table, key| &mut table[key]) = Value::from(value);
    }
}

impl SoleFlag {
    /// Removes this flag from a static pod's manifest, as kubeadm writes it.
    pub fn removed_from(&self, manifest: &str) -> String {
        let argument = format!("- --{}={}", self.name, self.value);
        manifest.split_inclusive('\n').filter(|line| line.trim() != argument).collect()
    }
}
