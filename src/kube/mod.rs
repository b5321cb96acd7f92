//! The few Kubernetes API calls that the host makes.
//!
//! They travel through an exec in a control plane, not through the published port, so they work
//! wherever the engine does: from inside a container, over ssh, behind a proxy.

mod api;
mod discovery;
mod nodes;
mod objects;
mod paths;
mod pods;
mod retry;
mod static_pod;
mod transport;

pub use api::Api;
pub use discovery::ResourceType;
pub use nodes::{CORDONED, container_of, is_ready, is_tainted_as_down, says_down};
pub use paths::escape;
pub use retry::retry_for;
pub use static_pod::StaticPod;
pub use transport::{Plain, Session, Tls};
