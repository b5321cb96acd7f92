//! Finds, before anything is created, the settings that would fail or have no effect.

use std::collections::HashSet;

use ipnet::IpNet;
use semver::Version;
use serde_json::Value;

use super::documents::{Documents, first_control_plane};
use super::effective::Effective;
use super::facts::Facts;
use super::kind::Kind;
use super::patches::{self, Patch};
use super::{args, versions};
use crate::base::error::{self, Result, ensure};
use crate::config::{ClusterSpec, KubeProxyMode};

/// Names each patch or setting that has no effect at `version`. Fails if one cannot apply.
pub fn warnings(spec: &ClusterSpec, version: &Version) -> Result<Vec<String>> {
    versions::check_version(version)?;
    let mut notes = Vec::new();
    if !versions::SUPPORTED.contains(&version.minor) {
        let (oldest, newest) = versions::SUPPORTED.into_inner();
        notes.push(format!(
            "Kubernetes v{version} is outside the supported 1.{oldest} to 1.{newest}"
        ));
    }
    note_unreached(spec, &mut notes)?;

    let facts = Facts::placeholder(spec, version.clone());
    let mut names = HashSet::new();
    let mut check = |node| -> Result<()> {
        let documents = Documents::build(spec, node, &facts, &mut notes)?;
        let effective = Effective::read(&documents, spec, node)?;
        check_subnets(spec, &documents.cluster, &effective, &mut notes)?;
        note_replaced_flags(spec, &documents.cluster, &mut notes);
        note_version_gaps(&documents, version, &mut notes);
        let name = effective.node_name;
        ensure!(
            names.insert(name.clone()),
            "patches name several nodes {name:?}; set `nodeRegistration.name` on one node at a time"
        );
        Ok(())
    };
    let mut errors: Vec<_> = spec.nodes.iter().filter_map(|node| check(node).err()).collect();
    // Whatever concerns the cluster is found once for each node.
    let mut seen = HashSet::new();
    errors.retain(|error| seen.insert(error::message(error)));
    error::combine(errors)?;
    notes.retain(|note| seen.insert(note.clone()));
    Ok(notes)
}

fn note_unreached(spec: &ClusterSpec, notes: &mut Vec<String>) -> Result<()> {
    let first = first_control_plane(spec)?;
    let shared = patches::parse(&spec.kubeadm_patches, None)?;
    let firsts = patches::parse(&first.kubeadm_patches, Some(first))?;
    for owner in [None].into_iter().chain(spec.nodes.iter().map(Some)) {
        let written = owner.map_or(&spec.kubeadm_patches, |node| &node.kubeadm_patches);
        let list = patches::parse(written, owner)?;
        let reaches_first = owner.is_none_or(|node| spec.is_first(node));
        let reaches_others = if owner.is_some() { !reaches_first } else { spec.nodes.len() > 1 };
        // A list with both kinds is written to suit any node.
        let has = |kind| list.iter().any(|patch| patch.targets(kind));
        let reason = |patch: &Patch| match patch.target() {
            Err(reason) => Some(reason),
            Ok(Kind::Proxy) if spec.networking.kube_proxy_mode == KubeProxyMode::None => {
                Some("`kubeProxyMode` is none; remove the patch or choose a mode".to_owned())
            }
            Ok(Kind::Init) if !reaches_first && !has(Kind::Join) => Some(
                "only the first control plane reads InitConfiguration; use JoinConfiguration"
                    .into(),
            ),
            Ok(Kind::Join) if !reaches_others && !has(Kind::Init) => Some(
                "the first control plane does not read JoinConfiguration; use InitConfiguration"
                    .into(),
            ),
            Ok(kind @ (Kind::Cluster | Kind::Proxy))
                if !patch.is_among(&shared) && !patch.is_among(&firsts) =>
            {
                Some(format!(
                    "all nodes share one {}; move the patch to the top level",
                    kind.name()
                ))
            }
            Ok(_) => None,
        };
        for patch in &list {
            notes.extend(reason(patch).map(|why| format!("{} has no effect: {why}", patch.origin)));
        }
    }
    Ok(())
}

/// Checks the subnets' sizes, which kubeadm would refuse only once the nodes exist.
fn check_subnets(
    spec: &ClusterSpec,
    cluster: &Value,
    effective: &Effective,
    notes: &mut Vec<String>,
) -> Result<()> {
    let flags = &cluster["controllerManager"]["extraArgs"];
    for pods in &effective.pod_subnets {
        let (flag, default) = match pods {
            IpNet::V4(_) => ("node-cidr-mask-size-ipv4", 24),
            IpNet::V6(_) => ("node-cidr-mask-size-ipv6", 64),
        };
        let size = [flag, "node-cidr-mask-size"].map(|flag| flags[flag].as_str());
        let size: u8 = size.into_iter().flatten().find_map(|n| n.parse().ok()).unwrap_or(default);
        let bits = size.checked_sub(pods.prefix_len()).filter(|bits| *bits <= 16);
        ensure!(
            bits.is_some(),
            "`podSubnet` {pods} must hold 1 to 65536 node subnets of /{size}; resize it, or patch \
             the controller manager's `{flag}`"
        );
        let room = 1_usize << bits.unwrap_or_default();
        if room < spec.nodes.len() && flags["allocate-node-cidrs"] != "false" {
            notes.push(format!(
                "`podSubnet` {pods} has a /{size} for only {room} of the {} nodes; widen it",
                spec.nodes.len()
            ));
        }
        for services in &effective.service_subnets {
            if pods.contains(services) || services.contains(pods) {
                notes.push(format!(
                    "`podSubnet` {pods} overlaps `serviceSubnet` {services}; move one of them"
                ));
            }
        }
    }
    Ok(())
}

/// Warns when a patch replaces a flag that holds the config's gates or APIs, as it does in kind.
fn note_replaced_flags(spec: &ClusterSpec, cluster: &Value, notes: &mut Vec<String>) {
    let gates: Vec<_> = spec.feature_gates.keys().collect();
    let apis: Vec<_> = spec.runtime_config.keys().collect();
    for (component, flag, field, keys) in [
        ("apiServer", "runtime-config", "runtimeConfig", &apis),
        ("apiServer", "feature-gates", "featureGates", &gates),
        ("controllerManager", "feature-gates", "featureGates", &gates),
        ("scheduler", "feature-gates", "featureGates", &gates),
    ] {
        let value = &cluster[component]["extraArgs"][flag];
        for key in keys.iter().filter(|key| !args::has_key(value, key)) {
            notes.push(format!(
                "`{key}` in `{field}` does not reach {component}, because a patch replaces its \
                 `{flag}`; set it in that patch too"
            ));
        }
    }
}

/// Warns about values that v1beta4 can express and v1beta3 cannot.
fn note_version_gaps(documents: &Documents, version: &Version, notes: &mut Vec<String>) {
    if versions::has_v1beta4(version) {
        return;
    }
    if let Some(algorithm) = documents.cluster["encryptionAlgorithm"].as_str()
        && !["RSA-2048", "ECDSA-P256"].contains(&algorithm)
    {
        notes.push(format!(
            "`encryptionAlgorithm` {algorithm:?} needs Kubernetes 1.31 or later; RSA-2048 is used"
        ));
    }
    for document in [&documents.cluster, &documents.init] {
        let sets = args::PLACES.iter().filter_map(|place| document.pointer(place)?.as_object());
        for (name, _) in sets.flatten().filter(|(_, flag)| args::values(flag).len() > 1) {
            notes.push(format!(
                "repeating the argument `{name}` needs Kubernetes 1.31 or later; the last is used"
            ));
        }
    }
}
