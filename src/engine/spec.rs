//! The description of a container that is to be created.

use std::collections::BTreeMap;

use serde::Serialize;

use super::container::{ContainerId, Port};
use super::facts::{Facts, ImageStore};

/// The directory in which a container finds what [`ContainerSpec::storage`] names.
pub const STORAGE: &str = "/storage";
/// The name there of the socket of the containerd that has the engine's images.
pub const CONTAINERD_SOCKET: &str = "containerd.sock";
pub const SOCKET: &str = "/run/engine.sock";

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerSpec {
    /// The container's name. If it is empty, the engine makes one up.
    pub name: String,
    pub hostname: Option<String>,
    pub image: String,
    pub labels: BTreeMap<String, String>,
    pub env: Vec<(String, String)>,
    pub entrypoint: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
    /// The network to join. Without one, the container has only a loopback interface.
    pub network: Option<String>,
    pub tty: bool,
    /// A stop signal that replaces the image's.
    pub stop_signal: Option<String>,
    pub privileges: Privileges,
    pub binds: Vec<Bind>,
    /// Paths that get an anonymous volume.
    pub volumes: Vec<String>,
    pub volume_mounts: Vec<VolumeMount>,
    #[serde(skip)]
    pub storage: Option<Storage>,
    /// A container whose mounts this one takes over, except where it has its own.
    pub mounts_from: Option<ContainerId>,
    pub tmpfs: Vec<String>,
    pub sysctls: BTreeMap<String, String>,
    pub ports: Vec<Port>,
    /// The CDI names of the devices that the container gets.
    pub devices: Vec<String>,
    pub millicores: Option<u64>,
    pub memory_bytes: Option<u64>,
    /// Whether it gets the engine's socket, at [`SOCKET`].
    #[serde(skip)]
    pub has_socket: bool,
    /// Whether it sees the processes of the engine's machine.
    #[serde(skip)]
    pub sees_processes: bool,
    /// Whether the container yields the processor to other containers, and the engine removes it
    /// when it ends.
    pub in_background: bool,
}

impl ContainerSpec {
    /// Keeps the engine from copying the image's files into the volume at `path`, if there is one.
    pub fn leave_empty(&mut self, path: &str) {
        for path in self.volumes.extract_if(.., |volume| volume == path) {
            self.volume_mounts.push(VolumeMount { path, ..VolumeMount::default() });
        }
    }
}

/// A part of Docker's storage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    /// The images, to read: the overlay2 driver's directories, or containerd's socket.
    Images,
    /// All volumes in one mount, as a hard link cannot lead from one mount to another.
    Volumes,
}

impl Storage {
    /// Returns each path on the engine's machine, with its name in [`STORAGE`].
    pub(super) fn paths(self, facts: &Facts) -> Vec<(String, &'static str)> {
        let in_root = |name| (format!("{}/{name}", facts.data_root), name);
        match (self, &facts.image_store) {
            (Self::Images, ImageStore::Containerd { socket, .. }) => {
                vec![(socket.clone(), CONTAINERD_SOCKET)]
            }
            (Self::Images, _) => vec![in_root("image/overlay2"), in_root("overlay2")],
            (Self::Volumes, _) => vec![in_root("volumes")],
        }
    }
}

/// A volume that the engine does not fill from the image.
#[derive(Clone, Debug, Default, Serialize)]
pub struct VolumeMount {
    /// The volume's name. Without one, the volume is removed with its container.
    pub name: Option<String>,
    pub path: String,
    pub read_only: bool,
    /// The labels that the volume gets if it does not exist yet.
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Privileges {
    #[default]
    None,
    /// The privileges to copy the layers of an overlay, with their device files and hidden
    /// attributes.
    Files,
    /// The privileges to run systemd and containers.
    Node,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Bind {
    pub host: String,
    pub container: String,
    /// The options of `docker run --volume`: `ro`, `Z`, `rslave`, `rshared`.
    pub options: Vec<String>,
}
