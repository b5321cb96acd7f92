//! What a list of clusters says of each. Nothing here wakes one.

use futures::future::join_all;
use jiff::Timestamp;
use serde::Serialize;

use crate::base::error::Result;
use crate::engine::Engine;
use crate::state::watcher::{Sleep, Watcher};
use crate::state::{Cluster, Member};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: String,
    pub state: &'static str,
    pub nodes: usize,
    managed: bool,
    #[serde(flatten)]
    pub details: Option<Details>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Details {
    pub directory: Option<String>,
    /// It is `None` if a container cannot be measured.
    pub memory_bytes: Option<u64>,
    pub expires: Option<Timestamp>,
}

pub async fn summaries(engine: &Engine, has_details: bool) -> Result<Vec<Summary>> {
    let clusters = Cluster::all(engine).await?;
    let one = async |cluster: &Cluster| {
        let watcher = Watcher::find(engine, &cluster.name).await?;
        let sleep = watcher.as_ref().map_or(Sleep::Awake, Watcher::sleep);
        let details = match has_details {
            true => Some(details(cluster, watcher.as_ref()).await?),
            false => None,
        };
        Ok(Summary {
            name: cluster.name.clone(),
            state: state(cluster, sleep),
            nodes: cluster.nodes().count(),
            managed: cluster.is_ours(),
            details,
        })
    };
    join_all(clusters.iter().map(one)).await.into_iter().collect()
}

fn state(cluster: &Cluster, sleep: Sleep) -> &'static str {
    match cluster.members.iter().filter(|member| member.is_running()).count() {
        _ if !cluster.away.is_empty() => "unknown",
        0 => "stopped",
        _ if sleep != Sleep::Awake => sleep.word(),
        running if running == cluster.members.len() => "running",
        _ => "partial",
    }
}

async fn details(cluster: &Cluster, watcher: Option<&Watcher>) -> Result<Details> {
    let measure = async |member: &Member| member.node.engine().memory(member.node.id()).await.ok();
    let sizes = join_all(cluster.members.iter().filter(|member| member.is_up()).map(measure));
    let (sizes, spec) = tokio::join!(sizes, cluster.stored());
    let directory = spec.ok().and_then(|spec| Some(spec.provenance?.directory?.path));
    let expires = match watcher {
        Some(watcher) => watcher.expiry().await?,
        None => None,
    };
    Ok(Details { directory, memory_bytes: sizes.into_iter().sum(), expires })
}
