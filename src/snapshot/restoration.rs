//! Filling nodes with their namesakes' saved state, in which only etcd's revisions differ.
//!
//! A client that has seen a later revision than etcd's would miss every change up to that one. So all
//! members start from one database whose revisions are beyond any that the cluster has had.

use std::fs::File;
use std::io::Seek;

use jiff::Timestamp;
use tokio::sync::{Mutex, OnceCell};

use super::{Snapshot, Source};
use crate::base::error::Result;
use crate::config::ClusterSpec;
use crate::etcd::Checkpoint;
use crate::node::Node;
use crate::render::FileSet;
use crate::render::stored::OWN_KEYS;

/// The file on a restored node that holds the revision above which its etcd started.
const FLOOR: &str = "/kind/kindrs/revision-floor";
/// A number of writes that no cluster reaches.
const LIFETIME: u64 = 1_000_000_000;

pub struct Restoration<'a> {
    snapshot: &'a Snapshot,
    /// The snapshot's spec.
    spec: &'a ClusterSpec,
    /// The revision floor of the cluster that is replaced.
    previous_floor: u64,
    /// Without etcd in the snapshot, revisions go on as they are.
    database: OnceCell<Option<Rewritten>>,
}

struct Rewritten {
    file: Mutex<File>,
    checkpoint: Checkpoint,
    floor: u64,
}

/// Returns the revision to start above: the time in microseconds. No etcd writes that fast, so the
/// clock is ahead even of a deleted cluster. If it was set back, the result is far past `known`
/// instead.
fn floor(known: u64, now: Timestamp) -> u64 {
    let clock = u64::try_from(now.as_microsecond()).unwrap_or(0);
    if clock.saturating_sub(known) > 1_000_000 { clock } else { known.saturating_add(LIFETIME) }
}

impl<'a> Restoration<'a> {
    /// Prepares a restore. `previous` are the nodes that run etcd in the cluster which is replaced.
    pub async fn new(snapshot: &'a Snapshot, spec: &'a ClusterSpec, previous: &[&Node]) -> Self {
        // A broken node must not keep its cluster from being restored.
        let read = async |node: &&Node| node.read_text(FLOOR).await.ok()??.trim().parse().ok();
        let floors = futures::future::join_all(previous.iter().map(read)).await;
        let previous_floor = floors.into_iter().flatten().max().unwrap_or(0);
        Self { snapshot, spec, previous_floor, database: OnceCell::new() }
    }

    /// Fills a container that has not started. Returns the other files that it needs.
    pub async fn fill(&self, node: &Node) -> Result<FileSet> {
        let source = self.snapshot.source_for(self.spec, node, node.name().to_owned()).await?;
        let is_member =
            self.spec.get(node.name()).is_ok_and(|own| own.role == self.spec.etcd_role());
        let fill = async {
            let root = async { node.unpack(source.root().await?).await };
            let database = async {
                match is_member {
                    true => self.database(&source).await,
                    false => Ok(None),
                }
            };
            let (database, ..) = tokio::try_join!(database, root, source.copy_volumes(&[]))?;
            let Some(Rewritten { file, checkpoint, floor }) = database else {
                return Ok(FileSet::new());
            };
            // Its copies share one position.
            let mut file = file.lock().await;
            file.rewind()?;
            source.replace_database(file.try_clone()?, checkpoint).await?;
            Ok([(FLOOR.to_owned(), (0o644, format!("{floor}\n").into()))].into())
        };
        let filled = fill.await;
        source.close(filled).await
    }

    async fn database(&self, source: &Source<'_>) -> Result<Option<&Rewritten>> {
        let make = async || {
            let Some(saved) = source.database(self.spec).await? else { return Ok(None) };
            let floor = floor(saved.revision().max(self.previous_floor), Timestamp::now());
            let file = saved
                .rewrite(floor, |key, value| Ok((!key.starts_with(OWN_KEYS)).then_some(value)))?;
            let checkpoint = saved.checkpoint(&self.spec.names_with(&[self.spec.etcd_role()]))?;
            Result::<_>::Ok(Some(Rewritten { file: file.into(), checkpoint, floor }))
        };
        self.database.get_or_try_init(make).await.map(Option::as_ref)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_was_set_back_takes_no_revision_back() {
        let [earlier, later] =
            [1_700_000_000, 1_800_000_000].map(|second| Timestamp::from_second(second).unwrap());
        let first = floor(636, later);
        assert!(first > floor(636, earlier) + LIFETIME);
        assert_eq!(floor(first, earlier), first + LIFETIME);
    }

    #[test]
    fn restores_in_a_row_stay_behind_one_that_knows_of_none() {
        let at = |second: i64| Timestamp::from_second(1_800_000_000 + second).unwrap();
        let second = floor(floor(636, at(0)), at(10));
        assert!(floor(636, at(20)) > second + 1_000_000);
    }
}
