//! Starting etcd and the components of a control plane.

use std::time::Duration;

use futures::FutureExt;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::credentials::{ADMINS, ETCD_CERTIFICATES};
use super::kubeadm_node::KubeadmNode;
use super::kubelet;
use super::probe::CrashScope;
use crate::base::error::Result;
use crate::base::script::script;
use crate::config::Role;
use crate::kube::Api;
use crate::render::components::API_SERVER;
use crate::render::paths::{BOOTSTRAP, CONFIG, MANIFESTS};

/// The phases of `kubeadm init` that need the API, or whose work kindrs has done.
const LATER_PHASES: &str = "preflight,kubeconfig/admin,kubeconfig/kubelet,wait-control-plane,\
    upload-config,upload-certs,mark-control-plane,bootstrap-token,kubelet-finalize,addon,\
    show-join-command";

/// Which command wrote the manifests that are held back.
#[derive(Clone, Copy, PartialEq)]
pub enum Attempt {
    First,
    /// An earlier one may have, when the node had another address.
    Resumed,
}

impl Attempt {
    /// Pods have had reason to restart if the first attempt was cut short.
    pub fn crash_scope(self) -> CrashScope {
        if self == Self::Resumed { CrashScope::Units } else { CrashScope::UnitsAndPods }
    }
}

/// Starts the node's kubelet, with etcd's member if it has one, and the components that are not `held`.
pub async fn start_etcd(machine: &KubeadmNode, held: &[&str]) -> Result<()> {
    // kubeadm treats a node that runs nothing but etcd as external, so its care is ours.
    if machine.spec.role == Role::Etcd {
        let certificates = ETCD_CERTIFICATES.map(|certificate| format!("certs/{certificate}"));
        for phase in certificates.iter().map(String::as_str).chain(["etcd/local"]) {
            machine.phase(BOOTSTRAP, phase).await?;
        }
        return kubelet::configure(machine).await;
    }
    let mut skip = format!("--skip-phases={LATER_PHASES}");
    for phase in &machine.effective.skip_phases {
        skip = format!("{skip},{phase}");
    }
    machine.start_kubelet_with(&["init", &skip], held).await
}

/// Each kubeadm phase binds the admin's rights if nobody has, and two doing so at once can fail.
pub async fn bind_admins(api: &Api) -> Result<()> {
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": ADMINS},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "Group", "name": ADMINS}],
    });
    api.create_missing(&[binding]).await
}

/// Starts components that were held.
pub async fn release(machine: &KubeadmNode, components: &[&str], attempt: Attempt) -> Result<()> {
    if attempt == Attempt::Resumed {
        let phase = if components == [API_SERVER] { "apiserver" } else { "all" };
        machine.phase(BOOTSTRAP, &format!("control-plane/{phase}")).await?;
    }
    let command = machine.node.command(script!("release-pods")).args([MANIFESTS]);
    command.args(components).run().await.map(drop)
}

/// Has a held component load until it reads `file`, which its `flag` names, and go on once it is `due`.
/// Whatever makes it due sets the bound.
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

/// What `kubeadm join`, `upgrade` and the kubelets' certificate rotation expect to find.
pub async fn upload_config(machine: &KubeadmNode) -> Result<()> {
    bind_admins(machine.api().await?).await?;
    tokio::try_join!(
        machine.phase(CONFIG, "upload-config/all"),
        machine.phase_with(CONFIG, "bootstrap-token", &["--skip-token-print"]),
    )
    .map(drop)
}
