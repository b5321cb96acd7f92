//! The create sequence.

use super::origin::Origin;
use crate::base::error::Result;
use crate::config::{self, ClusterSpec, Role};
use crate::pipeline::{Graph, Summary, Task};
use crate::provision::ids::TaskId::{self, *};

/// Control planes first.
pub(super) fn names<'a>(spec: &'a ClusterSpec, roles: &[Role]) -> Vec<&'a str> {
    roles.iter().flat_map(|role| spec.with_role(*role)).map(|node| node.name.as_str()).collect()
}

/// Each task says what it waits for; of those that could start, the earlier gets a place in the pool.
///
/// Whatever depends on the API is held back until the first API server answers. Started earlier, it
/// would compete for the processor and then back off. The other API servers wait until the first is
/// ready, so that they do not repeat its bootstrap work.
pub(super) fn tasks(spec: &ClusterSpec, origin: Origin<'_>, wait: bool) -> Vec<Task<TaskId>> {
    let with = |roles: &[Role]| -> Vec<_> {
        spec.nodes.iter().filter(|node| roles.contains(&node.role)).map(|node| &node.name).collect()
    };
    let (nodes, planes, workers) =
        (with(&Role::ALL), with(&[Role::ControlPlane]), with(&[Role::Worker]));
    let servers = with(&[Role::ControlPlane, Role::Etcd]);
    let (first, others) = planes.split_at(planes.len().min(1));
    let balancer = Vec::from_iter(spec.has_load_balancer().then(|| spec.load_balancer_name()));
    // A clone has its objects already, and holds its first API server until etcd has them too.
    let (if_empty, if_clone) = match origin {
        Origin::Empty | Origin::Setup { .. } => (first, &[][..]),
        Origin::Clone(_) => (&[][..], first),
    };
    let if_alone = if nodes.len() == 1 { if_empty } else { &[] };
    let once_if =
        |nodes: &[&String], id| if nodes.is_empty() { Task::on(nodes, id) } else { Task::once(id) };
    let mut tasks = vec![
        Task::once(Images),
        // The lock is a container, so it has to wait for an image.
        Task::once(Lock).after(&[Images]),
        // An overlay belongs to its cluster, and so to whoever has the name.
        Task::once(Network).after(if spec.spans_engines() { &[Lock] } else { &[] }),
        Task::once(Cache).after(&[Images]),
        Task::on(&servers, Container).after(&[Cache, Network, Lock]),
        Task::on(&servers, Boot).after_own(&[Container]),
        Task::once(Keys),
        Task::on(first, MakeAuthorities).after_own(&[Container]),
        // Asked for a name that does not exist yet, the engine's resolver would go upstream.
        Task::on(&balancer, StartBalancer).after(&[Images, Network, Container]),
        Task::on(first, PodRanges).after_own(&[Container]),
        Task::on(&servers, Configure).after_own(&[Boot]).after(&[Keys, MakeAuthorities, PodRanges]),
        Task::on(&servers, Etcd).after_own(&[Configure]),
        once_if(if_empty, Seed).after(&[Etcd]),
        once_if(if_clone, ReadObjects).after(&[Container]),
        once_if(if_clone, WriteObjects).after(&[Etcd, ReadObjects]),
        // Beside the API server's start, which leaves a core free.
        once_if(if_clone, Verify).after(&[WriteObjects]),
        Task::on(first, ApiServing).after(&[Etcd, WriteObjects]),
        Task::on(first, Api).after(&[ApiServing]),
        once_if(if_clone, Reissue).after(&[Api]),
        Task::on(first, LoadControllers).after(&[Etcd]),
        Task::on(if_empty, AddonManifests).after(&[Etcd]),
        Task::on(first, Scheduler).after(&[ApiServing]),
        Task::on(others, OtherPlanes).after(&[Api]),
        Task::on(others, OtherApis).after_own(&[OtherPlanes]),
        // An API server's start leaves processor time to spare.
        Task::on(&workers, Workers).after(&[Etcd]),
        Task::on(&workers, KubeletConfig).after_own(&[Workers]),
        Task::on(&nodes, Join).after_own(&[KubeletConfig]).after(&[ApiServing, StartBalancer]),
        once_if(if_alone, FirstPods).after(&[AddonManifests, Seed, Join]),
        // A sole node has processor time to spare until its kubelet sees the first pods.
        Task::on(if_empty, UploadConfig)
            .after(&[if if_alone.is_empty() { Api } else { FirstPods }, StartBalancer]),
        once_if(if_empty, Addons).after(&[AddonManifests, Api, StartBalancer, FirstPods]),
        // The controller manager learns which pod ranges are taken only as it starts.
        Task::on(first, Controllers).after(&[Join, Api, FirstPods]),
    ];
    if spec.networking.api_proxy == config::ApiProxy::PerNode {
        tasks.push(Task::once(ApiProxy).after(&[Boot, Workers]));
    }
    if matches!(origin, Origin::Setup { images: [_, ..], .. }) {
        tasks.push(Task::once(Preload).after(&[Etcd, Workers]));
    }
    if spec.extras.local_registry.is_some() {
        // The node image comes first, as that may build what the registry's needs.
        tasks.push(Task::once(Registry).after(&[Network, Lock]));
    }
    let has_ingress = spec.extras.ingress.is_some();
    if has_ingress || spec.extras.metrics {
        tasks.push(once_if(if has_ingress { if_empty } else { &[] }, IngressImage).after(&[Etcd]));
        tasks.push(once_if(if_empty, OptionalAddons).after(&[Addons, IngressImage]));
    }
    if has_ingress {
        tasks.push(Task::once(IngressPorts).after(&[Api, OptionalAddons]));
    }
    if wait {
        // A wait that runs out cancels whatever runs beside it, so all work comes first.
        let work: Vec<_> = tasks.iter().map(Task::id).collect();
        tasks.push(Task::on(&with(&[Role::Etcd]), EtcdHealthy).after(&[Controllers]));
        tasks.push(Task::once(Ready).after(&work));
        if has_ingress {
            tasks.push(once_if(if_empty, IngressReady).after(&[Ready]));
        }
    }
    tasks
}

/// What follows the wait, whether or not that ran out. Nothing waits for the standby controllers,
/// which only wait for a lease.
pub(super) fn last(spec: &ClusterSpec) -> [Task<TaskId>; 2] {
    let standbys: Vec<_> = spec.control_planes().skip(1).map(|node| &node.name).collect();
    [Task::on(&standbys, Standbys), Task::on(&names(spec, &Role::ALL), Timers)]
}

/// For `--dry-run`.
pub fn summaries(spec: &ClusterSpec, wait: bool) -> Result<Vec<Summary>> {
    Ok([
        Graph::new(tasks(spec, Origin::Empty, wait))?.summaries(),
        Graph::new(last(spec))?.summaries(),
    ]
    .concat())
}
