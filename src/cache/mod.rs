//! Work that every new cluster would repeat, kept in volumes on the engine.
//!
//! An entry never changes once it is whole. Nodes mount it, and the engine removes no volume that a
//! container has, so no cluster can lose what it relies on.

mod prepared;

pub use self::prepared::{Prepared, is_worth_preparing, prepare, start_preparing};
use crate::engine::{Engine, Occupant};
use crate::error::Result;
use crate::state::labels;

/// Turns the cache off for any command.
const OFF_VARIABLE: &str = "KINDRS_NO_CACHE";
/// How many entries stay, besides those that clusters use.
const LIMIT: usize = 3;

#[derive(Debug)]
pub struct Entry {
    pub volume: String,
    /// The name of the image that it was made from.
    pub image: String,
    key: String,
    pub in_use: bool,
}

pub fn is_enabled() -> bool {
    std::env::var_os(OFF_VARIABLE).is_none_or(|value| value.is_empty())
}

/// Newest first. `occupants` are the containers that count as users.
pub async fn entries(engine: &Engine, occupants: &[Occupant]) -> Result<Vec<Entry>> {
    // Their names hold the time.
    let volumes = engine.list_volumes(labels::PREPARED).await?.into_iter().rev();
    let entry = |mut volume: crate::engine::Volume| Entry {
        image: volume.labels.remove(labels::PREPARED_NAME).unwrap_or_default(),
        key: volume.labels.remove(labels::PREPARED).unwrap_or_default(),
        in_use: occupants.iter().any(|occupant| occupant.volumes.contains(&volume.name)),
        volume: volume.name,
    };
    Ok(volumes.map(entry).collect())
}

/// The engine keeps those that are in use.
async fn trim(engine: &Engine) -> Result<()> {
    for entry in entries(engine, &[]).await?.iter().skip(LIMIT) {
        engine.remove_volume(&entry.volume).await?;
    }
    Ok(())
}
