//! What runs inside clusters. Pod networking, NetworkPolicy and local volumes run in pods of our node image.
//! The other controllers run in the nodes of any image, and the watcher in a container of its own.

mod announce;
mod api;
mod backoff;
mod expose;
mod images;
mod localhost;
mod metrics_api;
mod mirror;
mod network;
mod nft;
mod program;
mod storage;
mod watcher;

use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};

use crate::base::error::Result;

/// Run an add-on inside a cluster
#[derive(clap::Parser, Debug)]
pub enum Command {
    /// Connect this node's pods to the cluster and enforce NetworkPolicy on them
    Network(network::Options),
    /// Serve volume claims with directories on nodes
    Storage(storage::Options),
    /// Answer the kubelet's pulls of loaded images
    Images,
    /// Give Ingresses under localhost their certificate
    Localhost,
    /// Lead a Service to standard input and output, until those close
    Expose { order: String },
    /// Take back the exposures that these files record
    Withdraw { files: Vec<PathBuf> },
    /// Give Services of type LoadBalancer their addresses, and answer for those of this node
    Announce,
    /// Offer the metrics API while metrics-server is ready
    MetricsApi,
    /// Put a cluster to sleep, wake it, and delete it when its time is up
    Watch { cluster: String },
}

/// Runs until the work is done, or until the pod is told to end.
pub async fn run(command: Command) -> Result<()> {
    // A container's first process gets no default signal handling.
    let mut terminate = signal(SignalKind::terminate())?;
    let terminated = async { terminate.recv().await.unwrap_or_default() };
    if let Command::Watch { cluster } = &command {
        return Box::pin(watcher::run(cluster, terminated)).await;
    }
    let work = async {
        match command {
            Command::Watch { .. } => Ok(()),
            Command::Network(options) => network::run(options).await,
            Command::Storage(options) => storage::run(options).await,
            Command::Expose { order } => expose::run(serde_json::from_str(&order)?).await,
            Command::Withdraw { files } => expose::withdraw(&files).await,
            Command::Images => images::run().await,
            Command::Localhost => localhost::run().await,
            Command::Announce => announce::run().await,
            Command::MetricsApi => metrics_api::run().await,
        }
    };
    tokio::select! {
        result = work => result,
        () = terminated => Ok(()),
    }
}
