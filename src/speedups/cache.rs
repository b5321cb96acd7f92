//! Work that every new cluster would repeat, kept in volumes on the engine.
//!
//! An entry never changes once it is whole. Nodes mount prepared images, and the engine removes no volume that a
//! container has, so no cluster can lose what it relies on.

use std::time::SystemTime;

use crate::base::error::Result;
use crate::engine::{Engine, Occupant};
use crate::state::labels;

/// Turns the cache off for any command.
pub const OFF_VARIABLE: &str = "KINDRS_NO_CACHE";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Prepared,
    Seed,
}

impl Kind {
    fn label(self) -> &'static str {
        match self {
            Self::Prepared => labels::PREPARED,
            Self::Seed => labels::SEED,
        }
    }

    /// How many entries stay, besides those that clusters use.
    fn limit(self) -> usize {
        match self {
            Self::Prepared => 3,
            Self::Seed => 8,
        }
    }
}

#[derive(Debug)]
pub struct Entry {
    pub kind: Kind,
    pub volume: String,
    /// The name of the image that it was made from.
    pub image: String,
    pub(super) key: String,
    pub in_use: bool,
}

pub fn is_enabled() -> bool {
    std::env::var_os(OFF_VARIABLE).is_none_or(|value| value.is_empty())
}

/// `occupants` are the containers that count as users.
pub async fn entries(engine: &Engine, occupants: &[Occupant]) -> Result<Vec<Entry>> {
    let mut all = list(engine, Kind::Prepared, occupants).await?;
    all.extend(list(engine, Kind::Seed, occupants).await?);
    Ok(all)
}

/// Returns a new name. Such names sort by age.
pub(super) fn volume_name(ending: &str) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    format!("kindrs-cache-{now}-{ending}")
}

/// Lists the entries, newest first.
pub(super) async fn list(
    engine: &Engine,
    kind: Kind,
    occupants: &[Occupant],
) -> Result<Vec<Entry>> {
    let volumes = engine.list_volumes(kind.label()).await?.into_iter().rev();
    let entry = |mut volume: crate::engine::Volume| Entry {
        kind,
        image: volume.labels.remove(labels::PREPARED_NAME).unwrap_or_default(),
        key: volume.labels.remove(kind.label()).unwrap_or_default(),
        in_use: occupants.iter().any(|occupant| occupant.volumes.contains(&volume.name)),
        volume: volume.name,
    };
    Ok(volumes.map(entry).collect())
}

/// Removes the oldest entries. The engine keeps any that is in use.
pub(super) async fn trim(engine: &Engine, kind: Kind) -> Result<()> {
    for entry in list(engine, kind, &[]).await?.iter().skip(kind.limit()) {
        engine.remove_volume(&entry.volume).await?;
    }
    Ok(())
}
