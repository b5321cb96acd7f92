//! Volumes and images that no snapshot needs, finished or not.

use jiff::{SignedDuration, Timestamp};

use super::manifest::PINS;
use crate::base::error::Result;
use crate::engine::{Engine, Occupant, Volume};
use crate::image;
use crate::state::labels;

/// An import has no container until its images are on the engine, and gets this long to load them.
const LOADING: SignedDuration = SignedDuration::from_hours(1);

pub struct Orphans {
    pub volumes: Vec<String>,
    pub images: Vec<String>,
}

pub async fn orphans(engine: &Engine, occupants: &[Occupant]) -> Result<Orphans> {
    // In the reverse of the order in which they are made, so that none is seen without its owner.
    let mut images = engine.list_images().await?;
    let volumes = engine.list_volumes(labels::SNAPSHOT_VOLUME).await?;
    let now_occupants = engine.occupants().await?;
    let entries = engine.list_volumes(labels::SNAPSHOT).await?;

    let has = |volume: &Volume, label, text: &str| {
        volume.labels.get(label).is_some_and(|value| value.contains(text))
    };
    let (live, dead): (Vec<_>, Vec<_>) = volumes.into_iter().partition(|volume| {
        entries.iter().any(|entry| has(entry, labels::SNAPSHOT_FILES, &volume.name))
            || now_occupants.iter().any(|container| container.volumes.contains(&volume.name))
            || may_be_loading(volume, Timestamp::now())
    });
    let is_needed = |pin: &str| {
        entries.iter().any(|entry| has(entry, labels::SNAPSHOT, pin))
            || live.iter().any(|volume| has(volume, labels::SNAPSHOT_IMAGES, pin))
    };
    // The last name of an image stays while a container uses that.
    images.retain(|image| image.tags.len() > 1 || occupants.iter().all(|c| c.image_id != image.id));
    let tags = images.iter().flat_map(|image| &image.tags).map(|tag| image::short_name(tag));
    Ok(Orphans {
        volumes: dead.into_iter().map(|volume| volume.name).collect(),
        images: tags
            .filter(|tag| tag.starts_with(PINS) && !is_needed(tag))
            .map(Into::into)
            .collect(),
    })
}

fn may_be_loading(volume: &Volume, now: Timestamp) -> bool {
    let since = volume.labels.get(labels::SNAPSHOT_IMPORTED).and_then(|time| time.parse().ok());
    since.is_some_and(|since| now.duration_since(since) < LOADING)
}
