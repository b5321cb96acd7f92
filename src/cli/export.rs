//! `export`.

use std::path::PathBuf;

use super::args::{Kubeconfig, Name};
use super::output::print;
use super::session::Session;
use super::snapshot;
use crate::base::error::{Result, all_ok};
use crate::kubeconfig::entry_name;
use crate::ops::logs;
use crate::provision::access;
use crate::state::Cluster;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Merge a cluster's entry into the kubeconfig and make it the current context
    Kubeconfig {
        #[command(flatten)]
        name: Name,
        /// Use the address at which containers on the nodes' network reach the API
        #[arg(long)]
        internal: bool,
        #[command(flatten)]
        kubeconfig: Kubeconfig,
    },
    /// Write a snapshot and its images to one file, which holds the cluster's keys
    Snapshot {
        #[command(flatten)]
        which: snapshot::Which,
        /// The file to write
        file: PathBuf,
    },
    /// Copy the nodes' logs, all objects and events, and a summary into a directory, and print its path
    Logs {
        /// Where to put them [default: a new temporary directory]
        directory: Option<PathBuf>,
        #[command(flatten)]
        name: Name,
    },
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    let engine = session.engine().await?;
    match command {
        Command::Kubeconfig { name, internal, kubeconfig } => {
            let cluster =
                Cluster::open_reachable(&engine, &session.likely_name(&engine, &name).await?)
                    .await?;
            access::export(&engine, &cluster, internal, kubeconfig.path()).await?;
            cluster.away.iter().for_each(|away| session.events.warn(away.to_string()));
            session
                .events
                .notice(format!("Set kubectl context to {:?}", entry_name(&cluster.name)));
            Ok(())
        }
        Command::Snapshot { which, file } => snapshot::export(session, &engine, which, file).await,
        Command::Logs { directory, name } => {
            let cluster =
                Cluster::open_awake(&engine, &session.likely_name(&engine, &name).await?).await?;
            let directory = logs::directory(directory.as_deref())?;
            session.events.notice(format!("Exporting logs for cluster {:?} to:", cluster.name));
            print(format_args!("{}\n", directory.display()))?;
            let version = session.persona.version_line();
            let exported = logs::export(&engine, &cluster, &directory, &version).await;
            all_ok([exported, cluster.ensure_whole()])
        }
    }
}
