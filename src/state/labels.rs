//! Container labels. Other tools find clusters by the first two.

use std::collections::BTreeMap;

use super::group::Group;
use crate::config::ClusterName;
pub use crate::engine::HELPER_LABEL as HELPER;

pub const CLUSTER: &str = "io.x-k8s.kind.cluster";
pub const ROLE: &str = "io.x-k8s.kind.role";
/// Marks what kindrs made. The value is the version of the layout inside the container.
pub const FORMAT: &str = "io.kindrs.format";
/// Names the command that made a container, so that a rollback removes nobody else's.
pub const RUN: &str = "io.kindrs.run";
/// Names the snapshot from which a container was made.
pub const RESTORED: &str = "io.kindrs.restored";
/// Names the snapshot from which a clone's node was made.
pub const CLONED: &str = "io.kindrs.cloned";

/// Marks the helper that deletes the named cluster once its owner has ended.
pub const REAPER: &str = "io.kindrs.reaper";

/// Marks the helper that puts the named cluster to sleep, wakes it, and deletes it when its time is up.
pub const WATCHER: &str = "io.kindrs.watcher";
/// Holds a watcher's settings, as JSON.
pub const WATCHER_SETTINGS: &str = "io.kindrs.watcher.settings";

/// Marks the container that keeps the named pool.
pub const POOL: &str = "io.kindrs.pool";
/// Holds a pool's settings, as JSON.
pub const POOL_SETTINGS: &str = "io.kindrs.pool.settings";

/// Marks a helper that publishes a port of the named cluster.
pub const PORT: &str = "io.kindrs.port";
/// Holds a port helper's target as JSON, unless that is a port of the nodes.
pub const PORT_TARGET: &str = "io.kindrs.port.target";
/// Names a volume that must be removed with the container, since the engine would keep it.
pub const VOLUME: &str = "io.kindrs.volume";

/// Marks the volume that the nodes of the named cluster share.
pub const SHARED: &str = "io.kindrs.shared";

/// Marks the overlay and the rosters of the named cluster, which spans several engines.
pub const SPANNING: &str = "io.kindrs.spanning";
/// Holds a roster's engines, as JSON.
pub const ENGINES: &str = "io.kindrs.spanning.engines";

/// Holds the manifest, on the volume that stands for a snapshot.
pub const SNAPSHOT: &str = "io.kindrs.snapshot";
/// Names the volume with a snapshot's files, on the volume that stands for the snapshot.
pub const SNAPSHOT_FILES: &str = "io.kindrs.snapshot.files";
/// Marks a volume with a snapshot's files.
pub const SNAPSHOT_VOLUME: &str = "io.kindrs.vault";
/// Lists the tags of the images that a volume with a snapshot's files needs.
pub const SNAPSHOT_IMAGES: &str = "io.kindrs.snapshot.images";
/// Holds the time when the import into a snapshot's volume began.
pub const SNAPSHOT_IMPORTED: &str = "io.kindrs.snapshot.imported";

/// Marks a volume with a prepared node image. The value is the version of its layout, and the image's ID.
pub const PREPARED: &str = "io.kindrs.prepared";
/// Holds the name that the image of a cache volume had.
pub const PREPARED_NAME: &str = "io.kindrs.prepared.name";
/// Marks a volume that stands for a seed. The value is the version of its format, the image's ID,
/// and a digest of the settings.
pub const SEED: &str = "io.kindrs.seed";
/// Holds a seed's objects, on the volume that stands for it.
pub const SEED_OBJECTS: &str = "io.kindrs.seed.objects";

/// Marks a registry that clusters share. The value is the host that begins its images' names.
pub const REGISTRY: &str = "io.kindrs.registry";
/// Holds the upstream URL of a registry that is a cache.
pub const UPSTREAM: &str = "io.kindrs.registry.upstream";
/// Holds a digest of a registry's settings.
pub const SETTINGS: &str = "io.kindrs.registry.settings";

pub fn role(group: Group) -> &'static str {
    match group {
        Group::ControlPlane => "control-plane",
        Group::Etcd => "external-etcd",
        Group::Worker => "worker",
        Group::LoadBalancer => "external-load-balancer",
        Group::Other => "other",
    }
}

pub(super) fn group(label: Option<&str>) -> Group {
    let known = [Group::ControlPlane, Group::Etcd, Group::Worker, Group::LoadBalancer];
    known.into_iter().find(|&group| Some(role(group)) == label).unwrap_or(Group::Other)
}

pub fn for_member(cluster: &ClusterName, group: Group, run: &str) -> BTreeMap<String, String> {
    let format = super::stored::FORMAT.to_string();
    [(CLUSTER, cluster.as_str()), (ROLE, role(group)), (FORMAT, &format), (RUN, run)]
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into()
}
