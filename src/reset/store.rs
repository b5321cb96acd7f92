//! A baseline in etcd, beside the cluster's objects. So it is replicated, and encrypted as they are.

use std::collections::BTreeMap;

use crate::base::error::{Hint, Report, Result, WrapErr, eyre};
use crate::etcd::{Entry, Kv, Local, Write};
use crate::plan::reset::{self, Key, Objects, REGISTRY, Record};
use crate::state::Cluster;

/// These begin with `stored::OWN_KEYS`, so that no snapshot carries them along.
const RECORD: &str = "kindrs/baseline";
const COPIES: &str = "kindrs/baseline/";
const MARKER: &str = "kindrs/marker";

/// A cluster's config rules out a baseline.
#[derive(Debug, thiserror::Error)]
#[error("its config allows no baseline")]
pub struct Unsupported(#[source] pub(super) Report);

pub(super) struct Store(pub Kv);

/// The cluster and its baseline at one revision.
pub(super) struct Reading {
    pub revision: u64,
    pub record: Record,
    /// The revision of the record's last change.
    record_revision: u64,
    pub objects: Objects,
}

fn copy_of(id: &str, key: &str) -> String {
    format!("{COPIES}{id}{key}")
}

impl Store {
    /// Takes over the exec of a node that runs etcd. Returns `None` if etcd is external.
    pub async fn find(cluster: &Cluster) -> Result<Option<Self>> {
        let host = cluster.etcd_hosts().find(|member| member.is_running());
        let node = &host.ok_or_else(|| eyre!("no member of etcd is running"))?.node;
        let Some(member) = Local::of(node).await? else { return Ok(None) };
        Ok(Some(Self(member.gateway().await?.kv().await?)))
    }

    pub async fn open(cluster: &Cluster) -> Result<Self> {
        let store = Self::find(cluster).await?;
        let external = || {
            Unsupported(
                eyre!("its etcd is external")
                    .hint("only a cluster with its own etcd has a baseline"),
            )
        };
        Ok(store.ok_or_else(external)?)
    }

    /// Returns the current revision, and the objects that a baseline may hold.
    pub async fn live(&self) -> Result<(u64, BTreeMap<String, Vec<u8>>)> {
        let (revision, listed) = self.0.list(&[REGISTRY], MARKER).await?;
        let keys =
            listed.into_iter().map(|entry| entry.key).filter(|key| key.starts_with(REGISTRY));
        let is_due = |key: &String| {
            Key::parse(key).built_in() != "events" && !reset::is_left_alone(key, |_| true)
        };
        let entries = self.0.read(&keys.filter(is_due).collect::<Vec<_>>(), revision).await?;
        Ok((revision, entries.into_iter().map(|entry| (entry.key, entry.value)).collect()))
    }

    /// Reads the objects that may differ from the baseline.
    pub async fn read(&self, cluster: &str) -> Result<Reading> {
        let (revision, listed) = self.0.list(&[REGISTRY, COPIES], RECORD).await?;
        let stored = listed.last().filter(|entry| entry.key == RECORD).ok_or_else(|| {
            eyre!("it has no baseline, as it was made by an earlier kindrs, or its creation did not wait to the end")
                .hint(format!("`kindrs create baseline --name {cluster}` makes its present state one"))
        })?;
        let record = Record::parse(&stored.value).wrap_err("cannot read its baseline")?;
        let prefix = copy_of(&record.id, "");
        let revisions = |prefix: &str| -> BTreeMap<_, _> {
            let own =
                |entry: &Entry| Some((entry.key.strip_prefix(prefix)?.to_owned(), entry.revision));
            listed.iter().filter_map(own).filter(|(key, _)| key.starts_with(REGISTRY)).collect()
        };
        let mut objects = reset::suspects(&revisions(""), &revisions(&prefix), record.revision);
        let mut keys = Vec::new();
        for (key, pair) in
            objects.pairs.iter().filter(|(key, _)| Key::parse(key).built_in() != "events")
        {
            keys.extend((pair.revision > 0).then(|| key.clone()));
            keys.extend(objects.saved.contains(key).then(|| copy_of(&record.id, key)));
        }
        for Entry { key, value, .. } in self.0.read(&keys, revision).await? {
            let original = key.strip_prefix(&prefix);
            if let Some(pair) = objects.pairs.get_mut(original.unwrap_or(&key)) {
                *(if original.is_some() { &mut pair.saved } else { &mut pair.live }) = Some(value);
            }
        }
        Ok(Reading { revision, record, record_revision: stored.revision, objects })
    }

    /// Returns every object of the baseline.
    pub async fn saved(
        &self,
        Reading { record, revision, objects, .. }: &Reading,
    ) -> Result<BTreeMap<String, Vec<u8>>> {
        let keys: Vec<_> = objects.saved.iter().map(|key| copy_of(&record.id, key)).collect();
        let values = self.0.read(&keys, *revision).await?.into_iter().map(|entry| entry.value);
        Ok(objects.saved.iter().cloned().zip(values).collect())
    }

    /// Adds objects to the baseline with this ID, or changes them there.
    pub async fn save(
        &self,
        id: &str,
        objects: impl IntoIterator<Item = (String, Vec<u8>)>,
    ) -> Result<()> {
        self.0.put_all(objects.into_iter().map(|(key, value)| Ok((copy_of(id, &key), value)))).await
    }

    /// Makes the objects that were saved under the record's ID the baseline, and removes all others.
    pub async fn switch_to(&self, record: &Record) -> Result<()> {
        self.0.put_all([Ok((RECORD.to_owned(), serde_json::to_vec(record)?))].into_iter()).await?;
        self.0.delete_except(COPIES, &copy_of(&record.id, "/")).await
    }

    /// Notes that the cluster was as at the baseline, so that the next reset reads only what has changed since.
    pub async fn mark_clean(&self, reading: &Reading) -> Result<()> {
        if !reading.objects.pairs.values().any(|pair| pair.is_suspect) {
            return Ok(());
        }
        let record = Record { revision: reading.revision, ..reading.record.clone() };
        let value = Some(serde_json::to_vec(&record)?);
        self.0
            .write(&Write { key: RECORD.into(), revision: reading.record_revision, value })
            .await
            .map(drop)
    }
}

/// Returns the last state of the objects that were deleted since the last reset, the oldest first. etcd
/// remembers at least five minutes.
pub async fn deleted_objects(cluster: &Cluster) -> Result<Vec<Entry>> {
    let Some(Store(kv)) = Store::find(cluster).await? else { return Ok(Vec::new()) };
    let (_, stored) = kv.list(&[], RECORD).await?;
    let record = stored.first().map(|entry| Record::parse(&entry.value)).transpose()?;
    let mut deleted = kv.deleted_since(record.map_or(0, |record| record.revision), MARKER).await?;
    deleted.retain(|entry| {
        entry.key.starts_with(REGISTRY) && !reset::is_left_alone(&entry.key, |_| true)
    });
    Ok(deleted)
}
