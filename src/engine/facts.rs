//! What sets one engine apart from another.

use std::collections::BTreeMap;

use bollard::models::{
    DeviceInfo, LocalNodeState, SwarmInfo, SystemInfo, SystemInfoCgroupDriverEnum,
    SystemInfoCgroupVersionEnum,
};

use crate::base::error::{Hint, Result, eyre};

#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The version as the engine reports it, such as `20.10.24+dfsg1`.
    pub version: String,
    /// The architecture as images name it: `amd64`, `arm64`.
    pub arch: String,
    pub podman: bool,
    /// Tells this engine from others, across its restarts.
    pub id: String,
    pub host_name: String,
    /// The kernel's release, as `uname -r` prints it.
    pub kernel: String,
    pub memory_bytes: u64,
    pub data_root: String,
    pub image_store: ImageStore,
    pub cgroup_v2: bool,
    pub rootless: bool,
    /// Whether it runs in a virtual machine on this computer, as Docker Desktop's does.
    pub in_vm: bool,
    /// Containers' users are remapped unless they opt out.
    pub userns: bool,
    /// The kubelet must see the device behind the root file system.
    pub needs_dev_mapper: bool,
    /// Memory, CPU and process limits all work. A rootless engine needs them delegated.
    /// `None` if the engine does not say.
    pub can_limit: Option<bool>,
    /// Whether the engine passes CDI devices to containers.
    pub cdi: bool,
    /// The names of the CDI devices that the engine has found, or `None` if it does not say.
    pub devices: Option<Vec<String>>,
    pub swarm: Option<Swarm>,
}

impl Facts {
    pub(super) fn read(info: &SystemInfo, podman: bool) -> Result<Self> {
        if info.os_type.as_deref() == Some("windows") {
            return Err(eyre!("the engine runs Windows containers"))
                .hint("switch it to Linux containers");
        }
        let secured_by = |name: &str| {
            let mut options = info.security_options.iter().flatten();
            options.any(|option| option.split(',').any(|field| field == name))
        };
        let driver_status = |key: &str| {
            info.driver_status.iter().flatten().find_map(|row| match row.as_slice() {
                [name, value] if name == key => Some(value.as_str()),
                _ => None,
            })
        };
        let rootless = secured_by("name=rootless");
        let on_mapper = matches!(info.driver.as_deref(), Some("btrfs" | "zfs" | "devicemapper"))
            || matches!(driver_status("Backing Filesystem"), Some("btrfs" | "zfs" | "xfs"));
        let image_store = match driver_status("driver-type") {
            Some("io.containerd.snapshotter.v1") => {
                ImageStore::in_containerd(info).unwrap_or_default()
            }
            _ if info.driver.as_deref() == Some("overlay2") => ImageStore::Overlay2,
            _ => ImageStore::Other,
        };
        let arch = match info.architecture.as_deref().unwrap_or_default() {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        let host_name = text(&info.name);
        let data_root = text(&info.docker_root_dir);
        let cgroup_v2 = info.cgroup_version == Some(SystemInfoCgroupVersionEnum::_2);
        let has_limits = info.cgroup_driver != Some(SystemInfoCgroupDriverEnum::NONE)
            && [info.memory_limit, info.pids_limit, info.cpu_shares] == [Some(true); 3];
        let release: Vec<u32> =
            text(&info.server_version).split('.').map_while(|n| n.parse().ok()).collect();
        let ids =
            |found: &Vec<DeviceInfo>| found.iter().filter_map(|device| device.id.clone()).collect();
        Ok(Self {
            podman,
            // An earlier Podman ignores such a request.
            cdi: if podman {
                release >= vec![5, 4]
            } else {
                info.cdi_spec_dirs.iter().flatten().next().is_some()
            },
            devices: info.discovered_devices.as_ref().map(ids),
            swarm: info.swarm.clone().and_then(Swarm::read),
            // Podman makes up a new ID for every answer.
            id: if podman { format!("{host_name}:{data_root}") } else { text(&info.id) },
            host_name,
            kernel: text(&info.kernel_version),
            memory_bytes: info.mem_total.and_then(|bytes| bytes.try_into().ok()).unwrap_or(0),
            data_root,
            image_store,
            version: info.server_version.clone().unwrap_or_default(),
            arch: arch.to_owned(),
            cgroup_v2,
            rootless,
            // Under WSL it has this program's kernel.
            in_vm: info.operating_system.as_deref() == Some("Docker Desktop"),
            userns: secured_by("name=userns"),
            needs_dev_mapper: on_mapper && !rootless,
            // Podman looks for the files of cgroup v1, whichever version the host has.
            can_limit: (!(podman && cgroup_v2)).then_some(has_limits),
        })
    }

    pub fn major_version(&self) -> Option<u32> {
        self.version.split('.').next()?.parse().ok()
    }
}

/// Where the engine keeps its images.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ImageStore {
    Overlay2,
    Containerd {
        socket: String,
        namespace: String,
    },
    #[default]
    Other,
}

impl ImageStore {
    /// Docker names its containerd from version 27 on.
    fn in_containerd(info: &SystemInfo) -> Option<Self> {
        let containerd = info.containerd.clone()?;
        Some(Self::Containerd {
            socket: containerd.address?,
            namespace: containerd.namespaces?.containers?,
        })
    }
}

/// An engine's place in a swarm.
#[derive(Clone, Debug, Default)]
pub struct Swarm {
    pub node_id: String,
    pub is_manager: bool,
    /// The address of each manager, by its node's ID.
    pub managers: BTreeMap<String, String>,
    /// The reason why the engine's membership does not work, if it does not.
    pub trouble: Option<String>,
}

impl Swarm {
    /// Returns `None` for an engine that is in no swarm.
    fn read(info: SwarmInfo) -> Option<Self> {
        let trouble = match info.local_node_state? {
            LocalNodeState::EMPTY | LocalNodeState::INACTIVE => return None,
            LocalNodeState::ACTIVE => None,
            other => Some(format!("its state is {other}")),
        };
        let managers = info.remote_managers.into_iter().flatten();
        Some(Self {
            node_id: info.node_id.unwrap_or_default(),
            is_manager: info.control_available == Some(true),
            managers: managers.filter_map(|peer| peer.node_id.zip(peer.addr)).collect(),
            trouble: info.error.filter(|text| !text.is_empty()).or(trouble),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn podman_on_cgroup_v2_says_nothing_about_its_limits() {
        let info = json!({"CgroupVersion": "2", "MemoryLimit": true, "PidsLimit": true, "CPUShares": false});
        let can_limit = |podman| {
            Facts::read(&serde_json::from_value(info.clone()).unwrap(), podman).unwrap().can_limit
        };
        assert_eq!([true, false].map(can_limit), [None, Some(false)]);
    }

    #[test]
    fn docker_says_whether_it_has_cdi_and_podman_has_it_from_5_4() {
        for (info, podman, expected) in [
            (json!({"ServerVersion": "26.1.5", "CDISpecDirs": []}), false, false),
            (json!({"ServerVersion": "26.1.5", "CDISpecDirs": ["/etc/cdi"]}), false, true),
            (json!({"ServerVersion": "5.3.2"}), true, false),
            (json!({"ServerVersion": "5.10.0-dev"}), true, true),
        ] {
            let facts =
                Facts::read(&serde_json::from_value(info.clone()).unwrap(), podman).unwrap();
            assert_eq!(facts.cdi, expected, "{info}");
        }
    }

    #[test]
    fn images_are_in_containerd_only_with_its_snapshotter() {
        let containerd = json!({"Address": "/run/c.sock", "Namespaces": {"Containers": "moby"}});
        let snapshotter = json!([["driver-type", "io.containerd.snapshotter.v1"]]);
        let found =
            ImageStore::Containerd { socket: "/run/c.sock".into(), namespace: "moby".into() };
        for (info, expected) in [
            (json!({"Driver": "overlay2", "Containerd": containerd}), ImageStore::Overlay2),
            (json!({"Driver": "btrfs", "Containerd": containerd}), ImageStore::Other),
            (json!({"DriverStatus": snapshotter, "Containerd": containerd}), found),
            (json!({"DriverStatus": snapshotter}), ImageStore::Other),
        ] {
            let facts = Facts::read(&serde_json::from_value(info.clone()).unwrap(), false).unwrap();
            assert_eq!(facts.image_store, expected, "{info}");
        }
    }

    #[test]
    fn dev_mapper_is_for_rootful_engines_on_certain_file_systems() {
        for (backing, security, expected) in [
            ("xfs", "name=seccomp,profile=default", true),
            ("extfs", "name=seccomp,profile=default", false),
            ("xfs", "name=rootless", false),
        ] {
            let info = json!({
                "Driver": "overlay2",
                "DriverStatus": [["Backing Filesystem", backing]],
                "SecurityOptions": [security],
            });
            let facts = Facts::read(&serde_json::from_value(info).unwrap(), false).unwrap();
            assert_eq!(facts.needs_dev_mapper, expected, "{backing} {security}");
        }
    }
}
