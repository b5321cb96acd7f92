//! The watcher's wait at the end of a deep sleep.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::base::error::Result;
use crate::provision::existing::Existing;
use crate::speedups;
use crate::tasks::lifecycle::settle;

/// Waits until these nodes, whose components have started anew `since` then, make a usable cluster.
pub async fn await_usable(
    existing: &Existing<'_>,
    names: &[String],
    since: Timestamp,
) -> Result<()> {
    let restarted: BTreeMap<_, _> = names.iter().map(|name| (name.as_str(), since)).collect();
    let usable = settle::await_usable_since(existing, restarted.clone());
    speedups::start::beside_api_wait(existing.env, &restarted, usable).await
}
