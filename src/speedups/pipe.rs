//! Holding a component at a file that it reads as it starts, with a pipe in that file's place.

use std::time::Duration;

use futures::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::base::error::Result;
use crate::base::script::script;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::render::paths::MANIFESTS;

/// Has a held component load until it reads `file`, which its `flag` names, and go on once it is `due`.
/// Has no timeout; the caller must set one.
pub async fn load_until(
    machine: &KubeadmNode,
    component: &str,
    (flag, file): (&str, &str),
    due: &CancellationToken,
) -> Result<()> {
    // A pipe in a mounted directory would be seen by the host, and by other clusters.
    let file = if machine.spec.is_mounted(file) { "" } else { file };
    let input = due.clone().cancelled_owned().map(|()| Ok("\n".into())).into_stream();
    let command = machine.node.command(script!("load-component"));
    let command = command.args([MANIFESTS, component, flag, file]).stdin_stream(input);
    command.deadline(Duration::MAX).run().await.map(drop)
}
