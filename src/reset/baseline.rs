//! Making a cluster's present state its baseline.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::future::try_join_all;

use super::nodes;
use super::store::{Store, Unsupported};
use crate::addons::ports;
use crate::base::deadline;
use crate::base::error::{Hint, Result, eyre};
use crate::plan::expose;
use crate::plan::reset::{self, NodeRecord, Record, Survey, Volumes};
use crate::state::Cluster;

/// What a cluster may hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Nothing has run in it, so its nodes need not be asked for volumes.
    Empty,
    Any,
}

/// Until its last step, the earlier baseline stays whole.
pub async fn take(cluster: Cluster, extent: Extent) -> Result<()> {
    if let Some(member) = cluster.nodes().find(|member| !member.is_running()) {
        return Err(eyre!("{} is {}", member.name(), member.container.state)
            .hint(format!("run `kindrs start cluster --name {}` first", cluster.name)));
    }
    let cluster = &nodes::with_one_exec_each(cluster).await?;
    let asked = cluster.nodes().take(if extent == Extent::Empty { 1 } else { usize::MAX });
    let (surveys, (shape, _), ports) = tokio::try_join!(
        try_join_all(asked.map(nodes::survey)),
        nodes::shape(cluster),
        ports::list(cluster)
    )?;
    let store = Store::open(cluster).await?;
    let id = format!("{:016x}", rand::random::<u64>());

    let (mut revision, mut objects) = unexposed(&store).await?;
    reset::check_readable(&objects).map_err(Unsupported)?;
    let (volumes, users) = reset::to_copy(&objects, &surveys);
    let held = nodes::hold(cluster, &users).await?;
    // Objects and volumes have to be of one moment.
    if !held.is_empty() {
        (revision, objects) = store.live().await?;
    }
    let copied = nodes::on_volumes(cluster, "save", &id, &volumes).await?;
    drop(held);

    let belongs = reset::belongs_in_baseline(&objects);
    objects.retain(|key, value| belongs(key, value));
    let record = Record {
        format: Record::FORMAT,
        revision,
        taken: surveys.iter().map(|survey| survey.now).max().unwrap_or_default(),
        shape,
        awaited: reset::awaited(&objects),
        nodes: node_records(&surveys, &copied),
        ports: ports.into_iter().map(|port| port.container.name).collect(),
        id,
    };
    store.save(&record.id, objects).await?;
    store.switch_to(&record).await?;
    let outdated = surveys.iter().filter(|survey| !survey.baselines.is_empty());
    let outdated = outdated.map(|survey| (survey.node.clone(), Default::default())).collect();
    nodes::on_volumes(cluster, "keep", &record.id, &outdated).await.map(drop)
}

fn node_records(surveys: &[Survey], copied: &Volumes) -> BTreeMap<String, NodeRecord> {
    let one = |Survey { node, directories, .. }: &Survey| {
        let copied = copied.get(node).cloned().unwrap_or_default();
        (node.clone(), NodeRecord { copied, directories: directories.clone() })
    };
    surveys.iter().map(one).collect()
}

/// A reset would bring back a Service that leads nowhere. A clone drops its parent's exposures as it starts.
async fn unexposed(store: &Store) -> Result<(u64, BTreeMap<String, Vec<u8>>)> {
    let end = Instant::now() + deadline::secs(3);
    loop {
        match store.live().await? {
            live if !expose::is_among(&live.1) => return Ok(live),
            _ if Instant::now() < end => tokio::time::sleep(Duration::from_millis(100)).await,
            _ => {
                return Err(
                    eyre!("a Service leads to a program outside").hint("end `kindrs expose` first")
                );
            }
        }
    }
}
