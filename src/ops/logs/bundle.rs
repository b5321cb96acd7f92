//! What a log bundle holds.

use std::path::{Path, PathBuf};

use futures::FutureExt;

use super::files::{all, create_dir, save, write};
use super::nodes::export_node;
use super::objects::{self, Lists};
use super::report;
use crate::base::error::{Result, message};
use crate::base::{deadline, yaml};
use crate::engine::Engine;
use crate::ops::status;
use crate::state::Cluster;

/// Saves everything. It goes on past failures and reports them all at the end.
pub async fn export(
    engine: &Engine,
    cluster: &Cluster,
    dir: &Path,
    version_line: &str,
) -> Result<()> {
    create_dir(dir).await?;
    let mut jobs = vec![
        Box::pin(export_state(engine, cluster, dir)).boxed_local(),
        save(dir, "kind-version.txt", async { Ok(version_line) }).boxed_local(),
        save(dir, "docker-info.txt", engine.info_text()).boxed_local(),
    ];
    jobs.extend(cluster.nodes().map(|member| export_node(&member.node, dir).boxed_local()));
    all(jobs).await
}

/// Returns the `chosen` directory, or else a new one that only this user can read.
pub fn directory(chosen: Option<&Path>) -> Result<PathBuf> {
    match chosen {
        Some(dir) => Ok(dir.to_owned()),
        None => Ok(crate::base::os::private_directory("kindrs-logs-")?.keep()),
    }
}

/// Saves what it can from a cluster that is about to go, and returns where.
pub async fn salvage(engine: &Engine, cluster: &Cluster, dir: Option<&Path>) -> Result<PathBuf> {
    let dir = directory(dir)?;
    create_dir(&dir).await?;
    let export = export(engine, cluster, &dir, concat!("kindrs v", env!("CARGO_PKG_VERSION")));
    // A broken cluster seldom gives everything.
    drop(
        deadline::within(deadline::secs(20 + 2 * cluster.members.len() as u64), "logs", export)
            .await,
    );
    Ok(dir)
}

/// Logs matter most when the API is down, so what cannot be read is only named in the summary.
async fn export_state(engine: &Engine, cluster: &Cluster, dir: &Path) -> Result<()> {
    let inner = &dir.join("cluster");
    let read = async {
        let found = objects::read(cluster).await;
        save_lists(&inner.join("objects"), &found.present).await?;
        save_lists(&inner.join("deleted"), &found.deleted).await?;
        write(report::events(&found).as_bytes(), &inner.join("events.txt")).map(|()| found)
    };
    create_dir(inner).await?;
    let health = deadline::within(
        deadline::secs(8),
        "the cluster's health",
        status::health(engine, &cluster.name),
    );
    let (found, health) = tokio::join!(read, health);
    let (problems, faults) = match health {
        Ok(status) => (status.problems, status.faults),
        Err(error) => (vec![message(&error)], Vec::new()),
    };
    let faults: Vec<_> = faults.iter().map(ToString::to_string).collect();
    write(crate::render::lines(&faults).as_bytes(), &inner.join("faults.txt"))?;
    write(report::summary(&faults, &problems, &found?).as_bytes(), &dir.join("summary.txt"))
}

async fn save_lists(dir: &Path, lists: &Lists) -> Result<()> {
    for (resource, objects) in lists {
        create_dir(dir).await?;
        let documents = objects.iter().map(yaml::to_string).collect::<Result<Vec<_>>>();
        save(dir, &format!("{resource}.yaml"), async { Ok(documents?.join("---\n")) }).await?;
    }
    Ok(())
}
