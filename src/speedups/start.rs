//! Where the speed-ups of a start take their places.

use std::collections::BTreeMap;

use futures::future::{join_all, try_join_all};
use jiff::Timestamp;

use super::{
    beside, dead_leases, kept_addresses, or_without, paused_kubelets, timer_slack, turned_on,
};
use crate::base::error::Result;
use crate::engine::State;
use crate::node::Files;
use crate::provision::Env;
use crate::state::{Cluster, Member};

/// Runs the start of a whole cluster, which has to end with the wait for it.
pub async fn around(env: &Env, start: impl Future<Output = Result<()>>) -> Result<()> {
    let cluster = env.cluster().await?;
    let stopped: Vec<_> =
        cluster.nodes().filter(|member| member.container.state == State::Exited).collect();
    // One node does not keep the processors busy.
    if cluster.nodes().count() < 2 || stopped.is_empty() {
        return start.await;
    }
    let on = turned_on()?;
    let prepare = async |member: &Member| {
        let mut files = Files::new();
        if on.contains(&timer_slack::ABOUT.name) {
            files = timer_slack::for_next_boot(files, member);
        }
        if on.contains(&paused_kubelets::ABOUT.name) {
            files = paused_kubelets::for_next_boot(files, member);
        }
        if files.paths().next().is_none() { Ok(()) } else { member.node.write(&files).await }
    };
    or_without("a start's speed-ups", try_join_all(stopped.into_iter().map(prepare)).await);
    start.await?;
    // The start may have exchanged containers, to end a replacement or a restore.
    let cluster = Cluster::find(&env.engine, &env.name).await?;
    let running = cluster.iter().flat_map(Cluster::nodes).filter(|member| member.is_running());
    join_all(running.map(|member| timer_slack::restore(env, &member.node))).await;
    Ok(())
}

/// Returns those of these containers that should start one after the other.
pub async fn order(env: &Env, names: &[String]) -> Result<Vec<String>> {
    let about = &kept_addresses::ABOUT;
    if !turned_on()?.contains(&about.name) {
        return Ok(Vec::new());
    }
    Ok(or_without(about.name, kept_addresses::order(env, names).await))
}

/// `restarted` has the time for each node whose components have started anew without its container.
pub async fn beside_api_wait(
    env: &Env,
    restarted: &BTreeMap<&str, Timestamp>,
    wait: impl Future<Output = Result<()>>,
) -> Result<()> {
    beside(wait, &dead_leases::ABOUT, dead_leases::delete(env, restarted)).await
}
