//! Adding and removing nodes.

use std::time::Duration;

use super::transaction::Request;
use crate::base::error::Result;
use crate::config::Role;
use crate::plan::{Removal, Step, Volumes, resize};
use crate::state::Depth;

/// Returns the new nodes' names.
pub async fn create(
    request: &Request<'_>,
    role: Role,
    count: usize,
    image: Option<&str>,
    engine: Option<&str>,
) -> Result<Vec<String>> {
    request
        .change(async |tx| {
            tx.converge(Depth::members(), |p| resize::create_nodes(p, role, count, image, engine))
                .await?;
            let joined =
                |step| if let Step::Join { names, .. } = step { names } else { Vec::new() };
            Ok(tx.steps().into_iter().flat_map(joined).collect())
        })
        .await
}

pub async fn delete(request: &Request<'_>, names: &[String], volumes: Volumes) -> Result<()> {
    request
        .change(async |tx| {
            tx.converge(Depth::members(), |p| resize::delete_nodes(p, names, volumes)).await
        })
        .await
}

/// Deletes all workers, and returns whether there were any. Nothing is drained, as a workload's
/// pods would only follow each other.
pub async fn delete_workers(request: &Request<'_>, volumes: Volumes) -> Result<bool> {
    Request { drain_limit: Some(Duration::ZERO), ..*request }
        .change(async |tx| {
            tx.converge(Depth::members(), |p| resize::delete_workers(p, volumes)).await?;
            Ok(tx.has_begun(|step| {
                matches!(step, Step::Remove { why: Removal::Asked, .. } | Step::Forget { .. })
            }))
        })
        .await
}
