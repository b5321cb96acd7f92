//! What separates a cluster from a config.

use crate::base::error::{Hint, Result, eyre};
use crate::config::spec::names::{node_name, node_number};
use crate::config::spec::{ClusterSpec, HostPort, KubernetesVersion, NodeSpec, Role};

#[derive(Debug, Default, PartialEq)]
pub struct Diff {
    pub api_port: Option<HostPort>,
    /// The top-level fields that change in place, as a config spells them.
    pub shared: Vec<&'static str>,
    pub update: Vec<Update>,
    pub add: Vec<NodeSpec>,
    pub remove: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Update {
    /// The wanted node, under its current name.
    pub node: NodeSpec,
    /// The changed fields, as a config spells them.
    pub fields: Vec<&'static str>,
    pub needs_new_container: bool,
}

/// Compares two specs. `workers_only` ignores the config's other nodes. The error names every
/// change that cannot be made in place.
pub fn diff(current: &ClusterSpec, wanted: &ClusterSpec, workers_only: bool) -> Result<Diff> {
    let mut refused: Vec<_> = fixed_fields(current, wanted).map(|f| format!("`{f}`")).collect();
    let mut upgrade = None;
    let mut diff = Diff::default();
    let has = &current.extras;
    let wants = &wanted.extras;
    diff.shared.extend(changed([
        ("files", has.files != wants.files),
        ("cloudProvider", has.cloud_provider != wants.cloud_provider),
        ("registries", has.registries != wants.registries),
        ("registry", has.local_registry != wants.local_registry),
        ("ingress", has.ingress != wants.ingress),
        ("metrics", has.metrics != wants.metrics),
        ("trustedCAs", has.trusted_cas != wants.trusted_cas),
        ("networking.apiProxy", current.networking.api_proxy != wanted.networking.api_proxy),
        (
            "networking.loadBalancer",
            current.networking.load_balancer != wanted.networking.load_balancer,
        ),
    ]));
    if workers_only {
        refused.extend(diff.shared.iter().map(|field| format!("`{field}`, on workers only")));
    } else if current.etcd_role() != wanted.etcd_role() {
        refused.push("whether etcd has nodes of its own".to_owned());
    }
    let port = wanted.networking.api_server_port;
    if port != current.networking.api_server_port && port != HostPort::Free && !workers_only {
        diff.api_port = Some(port);
    }
    for role in Role::ALL.into_iter().filter(|role| !workers_only || *role == Role::Worker) {
        let wanted = named(current, wanted, role);
        let surplus = current.with_role(role).filter(|n| wanted.iter().all(|w| w.name != n.name));
        diff.remove.extend(surplus.map(|node| node.name.clone()));
        for mut node in wanted {
            let Some(old) = current.node(&node.name) else {
                let default = current.more_nodes(role, 1).pop().and_then(|model| model.image);
                if accepts_image(&node, default.as_deref()) {
                    node.image = default;
                }
                diff.add.push(node);
                continue;
            };
            let moves = |path: &str| {
                let at = |node: &NodeSpec| {
                    let mut mounts = node.mounts.iter();
                    mounts.find(|m| m.container_path.trim_end_matches('/') == path).cloned()
                };
                at(&node) != at(old)
            };
            let other_image = !accepts_image(&node, old.image.as_deref());
            let fixed = [
                ("`image`", other_image),
                ("`engine`", node.engine.is_some() && node.engine != old.engine),
                ("`kubeadmConfigPatches`", !old.kubeadm_patches.matches(&node.kubeadm_patches)),
                ("the mount at /var", moves("/var")),
                ("the mount at /var/local-path-shared", moves("/var/local-path-shared")),
            ];
            refused.extend(changed(fixed).map(|field| format!("{field} of {}", node.name)));
            upgrade = upgrade.or(node.image.clone().filter(|_| other_image));
            node.image.clone_from(&old.image);
            node.engine.clone_from(&old.engine);
            node.kubeadm_patches.clone_from(&old.kubeadm_patches);
            diff.update.extend(update(old, node));
        }
    }
    if refused.is_empty() {
        // A port that moves between nodes has to be given up first.
        let gains_a_port = |update: &Update| {
            let old = current.node(&update.node.name).map(|node| &node.ports[..]);
            update.node.ports.iter().any(|port| !old.unwrap_or_default().contains(port))
        };
        diff.update.sort_by_key(gains_a_port);
        return Ok(diff);
    }
    let mut error = eyre!("these cannot change in a running cluster:\n- {}", refused.join("\n- "));
    if let Some(image) = upgrade {
        let name = &current.name;
        error = error.hint(format!("run `kindrs upgrade cluster --name {name} --image {image}`"));
    }
    Err(error
        .hint("`kindrs get config` shows what the cluster has; a new cluster can have anything"))
}

/// Returns whether an image will do for a config's node, which may name none, or only a minor version.
fn accepts_image(node: &NodeSpec, image: Option<&str>) -> bool {
    let Some(wanted) = node.image.as_deref() else { return true };
    let open = KubernetesVersion::left_open_by(wanted);
    image.is_some_and(|image| image == wanted || open.is_some_and(|minor| minor.is_met_by(image)))
}

fn changed<const N: usize>(
    fields: [(&'static str, bool); N],
) -> impl Iterator<Item = &'static str> {
    fields.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name)
}

fn fixed_fields(a: &ClusterSpec, b: &ClusterSpec) -> impl Iterator<Item = &'static str> {
    let x = &a.networking;
    let y = &b.networking;
    let same_patches =
        [&a.kubeadm_patches, &a.shared_patches()].iter().any(|own| own.matches(&b.kubeadm_patches));
    // Each computer may have its own addresses for them.
    let engines = |spec: &ClusterSpec| -> Vec<_> {
        spec.engines.iter().map(|engine| (engine.name.clone(), engine.id.clone())).collect()
    };
    changed([
        ("engines", engines(a) != engines(b)),
        ("networking.encryptOverlay", x.encrypt_overlay != y.encrypt_overlay),
        ("networking.ipFamily", x.ip_family != y.ip_family),
        ("networking.apiServerAddress", x.api_server_address != y.api_server_address),
        ("networking.podSubnet", x.pod_subnets != y.pod_subnets),
        ("networking.serviceSubnet", x.service_subnets != y.service_subnets),
        ("networking.disableDefaultCNI", x.disable_default_cni != y.disable_default_cni),
        ("networking.kubeProxyMode", x.kube_proxy_mode != y.kube_proxy_mode),
        ("networking.dnsSearch", x.dns_search != y.dns_search),
        ("featureGates", a.feature_gates != b.feature_gates),
        ("failoverAfter", a.extras.failover_secs != b.extras.failover_secs),
        ("runtimeConfig", a.runtime_config != b.runtime_config),
        ("kubeadmConfigPatches", !same_patches),
        ("containerdConfigPatches", !a.containerd_patches.matches(&b.containerd_patches)),
    ])
}

/// Returns the config's nodes of a role, named after the cluster's nodes. A config has no
/// names, so once the cluster has a name that the config would not give, only their order is left.
fn named(current: &ClusterSpec, wanted: &ClusterSpec, role: Role) -> Vec<NodeSpec> {
    let mut nodes: Vec<_> = wanted.with_role(role).cloned().collect();
    if current.with_role(role).any(|node| wanted.node(&node.name).is_none()) {
        let present = current.with_role(role).map(|node| node.name.clone());
        let highest = current.with_role(role).map(|node| node_number(&node.name)).max();
        let fresh = (highest.unwrap_or(0) + 1..).map(|n| node_name(&current.name, role, n));
        nodes.iter_mut().zip(present.chain(fresh)).for_each(|(node, name)| node.name = name);
    }
    nodes
}

fn update(old: &NodeSpec, node: NodeSpec) -> Option<Update> {
    let mut fields: Vec<_> = changed([
        ("extraMounts", node.mounts != old.mounts),
        ("extraPortMappings", node.ports != old.ports),
        ("resources", node.resources != old.resources),
        ("devices", node.devices != old.devices),
    ])
    .collect();
    let needs_new_container = !fields.is_empty();
    fields.extend(changed([
        ("labels", node.labels != old.labels),
        ("taints", node.taints != old.taints),
        ("schedulable", node.schedulable != old.schedulable),
    ]));
    (!fields.is_empty()).then_some(Update { node, fields, needs_new_container })
}
