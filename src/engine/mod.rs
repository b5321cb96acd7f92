//! The container engine. This is the only module that names bollard.

mod client_config;
mod connection;
mod container;
mod copy;
mod create;
mod endpoint;
mod events;
mod exec;
mod facts;
mod held;
mod image;
mod lifecycle;
mod logs;
mod network;
mod peers;
mod pull;
mod request;
mod spec;
mod ssh;
mod stream;
mod swarm;
mod tail;
mod thaw;
mod version;
mod volume;

pub use self::client_config::Proxies;
pub use self::connection::Engine;
pub use self::container::{Container, ContainerId, Occupant, Port, State, Usage};
pub use self::create::NameInUse;
pub use self::endpoint::SOCKET_VARIABLE;
#[cfg(target_os = "linux")]
pub use self::events::Happening;
pub use self::exec::{Exec, Frame};
pub use self::facts::{Facts, ImageStore, Swarm};
pub use self::held::{HELPER_LABEL, Held};
pub use self::image::{Image, ImageSettings};
pub use self::lifecycle::PortInUse;
pub use self::network::Network;
pub use self::pull::PullFailure;
pub use self::spec::{
    Bind, CONTAINERD_SOCKET, ContainerSpec, Privileges, SOCKET, STORAGE, Storage, VolumeMount,
};
pub use self::stream::ByteStream;
pub use self::tail::last_lines;
pub use self::volume::Volume;
