//! Installing and removing the add-ons that a config can ask for. The user's own objects are never touched.

use futures::future::try_join_all;
use serde_json::Value;

use crate::base::error::{Hint, Result, eyre};
use crate::config::ClusterSpec;
use crate::pipeline::Events;
use crate::plan::available::{text, title};
use crate::provision::kubeadm_node::KubeadmNode;
use crate::render::optional::{Addon, OWNER};

/// Returns the add-on's objects, each with whether kindrs made the existing one, or `None` if absent.
async fn survey(addon: Addon, control_plane: &KubeadmNode) -> Result<Vec<(Value, Option<bool>)>> {
    let api = control_plane.api().await?;
    let one = async |object: Value| {
        let found = api.namesake(&object).await?;
        Ok((object, found.map(|found| found["metadata"]["labels"][OWNER.0] == OWNER.1)))
    };
    try_join_all(addon.objects(&control_plane.version)?.into_iter().map(one)).await
}

/// Creates the add-on's missing objects. Existing ones keep the user's edits.
pub async fn install(addon: Addon, control_plane: &KubeadmNode, events: &Events) -> Result<()> {
    let found = survey(addon, control_plane).await?;
    if let Some((object, _)) = found.iter().find(|(_, is_ours)| *is_ours == Some(false)) {
        let metadata = &object["metadata"];
        let other =
            title(text(&object["kind"]), metadata["namespace"].as_str(), text(&metadata["name"]));
        let field = addon.field();
        return Err(eyre!(
            "`{field}` would take the place of the {other}, which kindrs did not make"
        )
        .hint(format!("uninstall that first, or do without `{field}`")));
    }
    let mut objects: Vec<_> = found.into_iter().map(|(object, _)| object).collect();
    // The control planes create the APIService once its pod is ready.
    objects.retain(|object| object["kind"] != "APIService");
    control_plane.api().await?.create_missing(&objects).await?;
    if addon == Addon::Metrics {
        events.notice("`kubectl top` works once a node has pulled metrics-server, and that has taken its first samples.");
    }
    Ok(())
}

pub async fn install_all(
    spec: &ClusterSpec,
    control_plane: &KubeadmNode,
    events: &Events,
) -> Result<()> {
    let wanted = Addon::ALL.into_iter().filter(|addon| addon.is_in(&spec.extras));
    try_join_all(wanted.map(|addon| install(addon, control_plane, events))).await.map(drop)
}

pub async fn remove(addon: Addon, control_plane: &KubeadmNode) -> Result<()> {
    let api = control_plane.api().await?;
    let found = survey(addon, control_plane).await?;
    let ours = found.iter().filter(|(_, is_ours)| *is_ours == Some(true));
    try_join_all(ours.map(|(object, _)| api.delete(object))).await.map(drop)
}
