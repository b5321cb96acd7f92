//! What a reset does in nodes: to the processes of pods, and to volumes.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use sha2::{Digest, Sha256};

use crate::base::deadline;
use crate::base::error::{Result, WrapErr, eyre};
use crate::base::script::script;
use crate::config::ClusterSpec;
use crate::node::Dialogue;
use crate::node::{Command, Node};
use crate::plan::reset::{Shape, Survey, Volumes};
use crate::provision::probe;
use crate::render::paths::{BASELINES, SHARED, SPEC};
use crate::render::volumes::LOCAL;
use crate::state::{Cluster, Member, stored};

/// Gives each running node one exec for all commands, as an exec costs a tenth of a whole reset.
pub async fn with_one_exec_each(mut cluster: Cluster) -> Result<Cluster> {
    let prepare = async |member: &mut Member| {
        if probe::may_be_booting(&member.node, &member.container) {
            probe::await_boot(&member.node).await?;
        }
        member.node = member.node.through_one_exec();
        Result::<_>::Ok(())
    };
    let running =
        cluster.members.iter_mut().filter(|member| member.is_node() && member.is_running());
    try_join_all(running.map(prepare)).await?;
    Ok(cluster)
}

pub(super) async fn shape(cluster: &Cluster) -> Result<(Shape, ClusterSpec)> {
    let node = &cluster.control_plane()?.node;
    let text = node.read(SPEC).await?.ok_or_else(|| eyre!("{} has no {SPEC}", node.name()))?;
    let image = |member: &Member| (member.name().to_owned(), member.container.image_id.clone());
    let shape = Shape {
        images: cluster.nodes().map(image).collect(),
        spec: hex::encode(Sha256::digest(&text)),
    };
    Ok((shape, stored::decode(&text)?))
}

fn copies(node: &Node, action: &str) -> Command {
    node.command(script!("volume-copies")).args([BASELINES, action]).deadline(deadline::secs(3600))
}

pub(super) async fn survey(member: &Member) -> Result<Survey> {
    let node = &member.node;
    let volumes = copies(node, "survey").args([LOCAL, SHARED]).run().await?;
    let pods = node.command(script!("pod-processes")).args(["list"]).run().await?;
    let mounts = member.container.mounts.iter().filter(|(_, volume)| volume.is_none());
    let mut survey = Survey {
        node: member.name().to_owned(),
        mounts: mounts.map(|(path, _)| path.clone()).collect(),
        pods: pods.lines().map(String::from).collect(),
        ..Survey::default()
    };
    for &[kind, id, text] in volumes.split('\0').collect::<Vec<_>>().as_chunks().0 {
        match kind {
            "now" => survey.now = text.parse().wrap_err("cannot read a node's clock")?,
            "directory" => drop(survey.directories.insert(text.into())),
            _ => survey
                .baselines
                .entry(id.into())
                .or_default()
                .extend((kind == "changed").then(|| text.into())),
        }
    }
    Ok(survey)
}

/// Runs an action of `volume-copies` on each node's paths, and returns the paths that it prints.
pub(super) async fn on_volumes(
    cluster: &Cluster,
    action: &str,
    argument: &str,
    volumes: &Volumes,
) -> Result<Volumes> {
    let one = async |(name, paths): (&String, &BTreeSet<String>)| {
        let printed =
            copies(&cluster.get(name)?.node, action).args([argument]).args(paths).run().await?;
        Result::<_>::Ok((name.clone(), printed.split_terminator('\0').map(String::from).collect()))
    };
    Ok(try_join_all(volumes.iter().map(one)).await?.into_iter().collect())
}

/// Runs an action of `pod-processes` on every node.
pub(super) async fn on_pods(
    cluster: &Cluster,
    action: &str,
    uids: &BTreeSet<String>,
) -> Result<()> {
    let one = |member: &Member| {
        member.node.command(script!("pod-processes")).args([action]).args(uids).run()
    };
    try_join_all(cluster.nodes().map(one)).await.map(drop)
}

/// Stops the processes of these pods until the result is dropped.
pub(super) async fn hold(cluster: &Cluster, uids: &[String]) -> Result<Vec<Dialogue>> {
    let one = async |Member { node, .. }: &Member| {
        let args = script!("pod-processes").into_iter().chain(["hold"]);
        node.converse(args.chain(uids.iter().map(String::as_str)), deadline::secs(300)).await
    };
    try_join_all(cluster.nodes().filter(|_| !uids.is_empty()).map(one)).await
}
