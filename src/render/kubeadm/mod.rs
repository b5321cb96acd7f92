//! kubeadm's config files: our defaults, the user's patches and each version's spelling.
//!
//! Documents are built and patched in one shape, whatever the version: the union of v1beta3 and
//! v1beta4, with arguments as a map. `format` turns that into what the node's kubeadm reads.

mod advice;
mod args;
mod bootstrap;
mod documents;
mod effective;
mod facts;
mod fields;
mod format;
mod kind;
mod patches;
mod rendered;
mod seed;
mod sole;
mod templates;
#[cfg(test)]
mod tests;
mod uploaded;
mod uploaded_edits;
mod values;
mod versions;

pub use advice::warnings;
pub use bootstrap::{CONTROLLERS_TLS, ETCD_NODE_CA, peer_url};
pub use documents::etcd_endpoints;
pub use effective::Effective;
pub use facts::{DNS_IMAGE, Facts, families, tag_among};
pub use rendered::{Rendered, effective, render, render_edited};
pub use templates::API_PORT;
pub use uploaded::Uploaded;
pub use uploaded_edits::UploadedEdits;
