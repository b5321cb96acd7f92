//! Giving running nodes the kubeadm config of a changed spec.

use futures::FutureExt;

use super::kubeadm::{self, BOOTSTRAP, CONFIG};
use super::{Context, Task, credentials, nodes};
use crate::error::Result;
use crate::kubeadm::render;
use crate::node::Files;
use crate::pipeline::Selector::Nodes;
use crate::yaml;

/// Follows `credentials::adopt`.
pub fn kubelets() -> Vec<Task> {
    let restart = Task::on(Nodes, "kubelet", "Restarting kubelets", |cx, name| {
        Box::pin(async move {
            kubeadm::phase(cx, name, BOOTSTRAP, "kubelet-start", &[]).await.map(drop)
        })
    });
    vec![rendering(), restart.after_own(&[kubeadm::CONFIGURE])]
}

pub(super) fn rendering() -> Task {
    Task::on(Nodes, kubeadm::CONFIGURE, "Writing configuration", |cx, n| configure(cx, n).boxed())
        .after(&[credentials::KEYS, credentials::AUTHORITIES])
}

async fn configure(cx: &Context, name: &str) -> Result<()> {
    let node = cx.node(name)?;
    let mut facts = kubeadm::facts(cx, name, cx.member(name)?.version.get()?, &[]).await?;
    // By now the node may hold several tags of an image, so these come from the config that it has.
    for document in yaml::documents(&nodes::read_from_image(node, CONFIG).await?)? {
        let tag = |at| document.pointer(at).and_then(|tag| tag.as_str()).map(str::to_owned);
        facts.etcd_tag = facts.etcd_tag.or(tag("/etcd/local/imageTag"));
        facts.dns_tag = facts.dns_tag.or(tag("/dns/imageTag"));
    }
    let rendered = render(&cx.spec, cx.node_spec(name)?, &facts)?;
    node.write(&Files::new().file(CONFIG, 0o600, rendered.config).file(
        BOOTSTRAP,
        0o600,
        rendered.bootstrap,
    ))
    .await
}
