//! Lets the first controller manager load beside the API server, and holds it at the last file that it reads.
//!
//! It takes seconds to load, and once loaded asks only once a second whether the API works. That file is
//! its `--authorization-kubeconfig`; see `ApplyTo` in
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/cmd/kube-controller-manager/app/options/options.go>.

use tokio_util::sync::CancellationToken;

use super::pipe::load_until;
use super::speedup::{About, Speedup};
use crate::config::{ClusterSpec, Role};
use crate::node::Files;
use crate::provision::extension::Extension;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::new_nodes::NodeTask;
use crate::provision::probe;
use crate::render::components::MANAGER;
use crate::render::paths::{BOOT_SCRIPTS, MANAGER_LOGIN_LINK};
use crate::tasks::create::Base;

pub const ABOUT: About = About { name: "piped-manager", checked: Some(29..=37) };

#[derive(Default)]
pub struct PipedManager {
    due: CancellationToken,
}

impl Extension for PipedManager {
    fn node_files(&self, node: &KubeadmNode, files: Files) -> Files {
        if node.spec.role != Role::ControlPlane {
            return files;
        }
        files.file(
            format!("{BOOT_SCRIPTS}/unload-manager"),
            0o755,
            include_str!("../../templates/node/unload-manager"),
        )
    }
}

impl Speedup for PipedManager {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tasks(&self, spec: &ClusterSpec, base: &Base) -> Vec<NodeTask<'_>> {
        let load = NodeTask::new("load-controllers", "Loading controllers").waits().unbounded();
        let load = load
            .on(spec.names_with(&[Role::ControlPlane]).into_iter().take(1))
            .after(base.etcd)
            .before(base.controllers)
            .run(async |new, name| {
                let first = new.first()?;
                // Until then, the API server's own container needs the processor more.
                probe::until(&first.node, &["port", &first.effective.api_port.to_string()]).await?;
                ABOUT.log_use(name);
                load_until(
                    first,
                    MANAGER,
                    ("authorization-kubeconfig", MANAGER_LOGIN_LINK),
                    &self.due,
                )
                .await
            });
        let go = NodeTask::new("unblock-manager", "Letting the controller manager go on").waits();
        let go = go.after(base.joined).run(async |_, _| {
            self.due.cancel();
            Ok(())
        });
        vec![load, go]
    }
}
