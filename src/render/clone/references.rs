//! Where Kubernetes' own objects refer to a node, by the field numbers of their protobuf.

/// What is found at the end of a path.
#[derive(Clone, Copy)]
pub(super) enum Reference {
    /// A node's name.
    Name,
    ProviderId,
    /// A label or a requirement of a selector, with the number of its field for values.
    Label(u64),
    /// A requirement of a node selector's `matchFields`.
    Field,
    Annotation,
    /// A reference to an object of any kind, or a subject of a binding.
    Object,
    /// A variable of a container's environment.
    Variable,
    /// A rule of a role.
    Rule,
    /// The JSON in a ControllerRevision.
    Json,
    /// What a kubelet reports of itself, and which would lead the clone's pods to the original's node.
    Report,
}

use Reference::*;

pub(super) type Places = Vec<(Vec<u64>, Reference)>;

fn at(path: &[u64], reference: Reference) -> Places {
    vec![(path.into(), reference)]
}

fn below(prefix: &[u64], places: Places) -> Places {
    places.into_iter().map(|(path, reference)| ([prefix, &path].concat(), reference)).collect()
}

/// Returns the references in a `NodeSelectorTerm`.
fn term() -> Places {
    [at(&[1], Label(3)), at(&[2], Field)].concat()
}

/// Returns the references in a Pod or the template for one.
fn pod() -> Places {
    let node_affinity = [below(&[1, 1], term()), below(&[2, 2], term())].concat();
    let spec = [
        at(&[10], Name),
        at(&[7], Label(2)),
        below(&[18, 1], node_affinity),
        at(&[2, 7], Variable),
        at(&[20, 7], Variable),
    ];
    below(&[2], spec.concat())
}

/// Returns the references in the objects of an etcd directory. `services` has two subdirectories.
pub(super) fn places(resource: &str) -> Places {
    let annotations = || at(&[1, 12], Annotation);
    let own = match resource {
        "minions" => vec![
            at(&[1, 1], Name),
            at(&[1, 11], Label(2)),
            at(&[2, 3], ProviderId),
            at(&[3, 4], Report),
            at(&[3, 5], Report),
        ],
        // The last is the nominated node.
        "pods" => vec![pod(), at(&[3, 11], Name)],
        "podtemplates" => vec![below(&[2], pod())],
        "daemonsets" => vec![below(&[2, 2], pod())],
        "deployments" | "replicasets" | "statefulsets" | "controllers" => {
            vec![below(&[2, 3], pod())]
        }
        "jobs" => vec![below(&[2, 6], pod())],
        "cronjobs" => vec![below(&[2, 5, 2, 6], pod())],
        "controllerrevisions" => vec![at(&[2, 1], Json)],
        "persistentvolumes" => vec![annotations(), below(&[2, 9, 1, 1], term())],
        "persistentvolumeclaims" | "services/specs" => vec![annotations()],
        // The addresses that are ready, and those that are not.
        "services/endpoints" => {
            [1, 2].map(|list| below(&[2, list], [at(&[4], Name), at(&[2], Object)].concat())).into()
        }
        "endpointslices" => vec![at(&[2, 6], Name), at(&[2, 4], Object), at(&[2, 8, 2, 1], Name)],
        "csinodes" => vec![at(&[1, 1], Name), at(&[2, 1, 2], Name)],
        "volumeattachments" => vec![at(&[2, 3], Name)],
        "csistoragecapacities" => vec![at(&[2, 1], Label(2)), at(&[2, 2], Label(3))],
        "storageclasses" => vec![at(&[8, 1], Label(2))],
        "runtimeclasses" => vec![at(&[4, 1], Label(2))],
        // Drivers name a node's pool of devices after it.
        "resourceslices" => {
            vec![at(&[2, 3], Name), at(&[2, 2, 1], Name), below(&[2, 4, 1], term())]
        }
        "resourceclaims" => vec![at(&[3, 1, 1, 1, 3], Name), below(&[3, 1, 3, 1], term())],
        "clusterroles" => vec![at(&[2], Rule)],
        "clusterrolebindings" | "rolebindings" => vec![at(&[2], Object)],
        _ => Vec::new(),
    };
    // Any object can have a Node as its owner.
    [own.concat(), at(&[1, 13], Object)].concat()
}
