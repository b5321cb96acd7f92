//! The commands on snapshots.

use std::path::PathBuf;
use std::time::Duration;

use indicatif::{HumanBytes, HumanDuration};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::args::{Kubeconfig, Name, duration};
use super::session::{Session, Subject};
use super::{completion, ports, table};
use crate::base::error::{Hint, Result, WrapErr, eyre, message};
use crate::engine::Engine;
use crate::ops::{Request, snapshots};
use crate::snapshot::{self, Manifest, Snapshot, transfer};

#[derive(clap::Args)]
#[group(skip)]
pub struct Which {
    /// The snapshot's name
    #[arg(add = completion::snapshots())]
    snapshot: String,
}

#[derive(clap::Subcommand)]
pub enum Restore {
    /// Bring a cluster back to a snapshot, also a deleted one, and wait until its workloads are back
    #[command(mut_arg("name", |arg| arg.help("Refuse a snapshot of any other cluster [default: $KIND_CLUSTER_NAME]")))]
    Snapshot {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        name: Name,
        /// How long to wait for the workloads; 0s returns once the cluster is usable [default: 5m]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        wait: Option<Duration>,
        #[command(flatten)]
        kubeconfig: Kubeconfig,
    },
}

#[derive(clap::Subcommand)]
pub enum Import {
    /// Read a file that `export snapshot` wrote; import only files that you trust
    Snapshot {
        /// The file
        file: PathBuf,
        /// The snapshot's name on this engine [default: the one in the file]
        #[arg(long = "as", value_name = "SNAPSHOT")]
        name: Option<String>,
    },
}

pub async fn create(session: &Session, Which { snapshot }: Which, cluster: &Name) -> Result<()> {
    let subject = session.likely_subject(cluster, &[]).await?;
    let size = HumanBytes(snapshots::save(&subject.request(None), &snapshot, None).await?.bytes());
    session
        .events
        .notice(format!("Saved cluster {:?} as snapshot {snapshot:?} ({size}).", subject.name));
    Ok(())
}

pub async fn restore(
    session: &Session,
    Restore::Snapshot { which, name: named, wait, kubeconfig }: Restore,
) -> Result<()> {
    let engine = session.engine().await?;
    let snapshot = Snapshot::open(&engine, &which.snapshot).await?;
    let name = snapshot.manifest.cluster.clone();
    if let Some(other) = session.chosen_name(&named)?.filter(|given| *given != name) {
        return Err(eyre!(
            "the snapshot {:?} is of cluster {name:?}, not of {other:?}",
            which.snapshot
        )
        .hint(format!("a snapshot restores only its own cluster; to do that, pass --name {name}"))
        .hint(format!(
            "`kindrs create cluster --from-snapshot {} --name {other}` makes a clone",
            which.snapshot
        )));
    }
    session.events.notice(format!("Restoring cluster {name:?} ..."));
    let subject = Subject::new(engine, session.executor(), name);
    snapshots::restore(&Request { wait, ..subject.request(kubeconfig.path()) }, &snapshot).await?;
    session.events.notice(format!("Restored snapshot {:?}.", which.snapshot));
    ports::show_ingress(session, &subject.engine, &subject.name).await
}

pub async fn all(session: &Session, engine: &Engine) -> Result<Vec<Manifest>> {
    let readable = |snapshot: Result<Snapshot>| {
        Some(snapshot.inspect_err(|error| session.events.warn(message(error))).ok()?.manifest)
    };
    Ok(Snapshot::all(engine).await?.into_iter().filter_map(readable).collect())
}

pub fn row(saved: &Manifest) -> Value {
    json!({
        "name": saved.name,
        "cluster": saved.cluster,
        "created": saved.created,
        "bytes": saved.bytes(),
        "nodes": saved.nodes(),
        "version": saved.version,
        "cache": saved.setup.is_some(),
    })
}

pub fn table(snapshots: &[Manifest]) -> String {
    let cells = |saved: &Manifest| {
        let age = Timestamp::now().duration_since(saved.created).try_into().unwrap_or_default();
        let age = format!("{:#}", HumanDuration(age));
        let size = HumanBytes(saved.bytes()).to_string();
        let version = saved.version.clone().unwrap_or_else(|| "unknown".to_owned());
        [saved.name.clone(), saved.cluster.clone(), age, size, saved.nodes().to_string(), version]
    };
    let heading = ["NAME", "CLUSTER", "AGE", "SIZE", "NODES", "VERSION"];
    table::render(heading, snapshots.iter().map(cells))
}

pub async fn delete(session: &Session, Which { snapshot }: Which) -> Result<()> {
    let engine = session.engine().await?;
    session.interrupts.defer();
    session.events.notice(match snapshot::delete(&engine, &snapshot).await? {
        true => format!("Deleted snapshot {snapshot:?}."),
        false => format!("There is no snapshot named {snapshot:?}."),
    });
    Ok(())
}

pub async fn export(
    session: &Session,
    engine: &Engine,
    Which { snapshot }: Which,
    file: PathBuf,
) -> Result<()> {
    let saved = Snapshot::open(engine, &snapshot).await?;
    let exported = transfer::export(engine, &saved, &file, &session.interrupts.defer()).await;
    exported.wrap_err_with(|| {
        format!("cannot export the snapshot {snapshot:?} to {}", file.display())
    })?;
    session.events.notice(format!(
        "Wrote {}. It holds the cluster's keys and Secrets, so only you can read it; keep it private.",
        file.display()
    ));
    Ok(())
}

pub async fn import(session: &Session, Import::Snapshot { file, name }: Import) -> Result<()> {
    let engine = session.engine().await?;
    let imported =
        transfer::import(&engine, &file, name.as_deref(), &session.interrupts.defer()).await;
    let saved = imported.wrap_err_with(|| format!("cannot import {}", file.display()))?;
    session
        .events
        .notice(format!("Imported snapshot {:?} of cluster {:?}.", saved.name, saved.cluster));
    Ok(())
}
