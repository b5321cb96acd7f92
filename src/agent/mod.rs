//! The add-ons that run inside our node image: pod networking, NetworkPolicy and local volumes.

mod api;
mod backoff;
mod mirror;
mod network;
mod nft;

use tokio::signal::unix::{SignalKind, signal};

use crate::error::Result;

#[derive(clap::Subcommand, Debug)]
pub enum Command {
    /// Connect this node's pods to the cluster and enforce NetworkPolicy on them
    Network(network::Options),
}

/// Runs until the work is done, or until the pod is told to end.
pub async fn run(command: Command) -> Result<()> {
    // A container's first process gets no default signal handling.
    let mut terminate = signal(SignalKind::terminate())?;
    let work = async {
        match command {
            Command::Network(options) => network::run(options).await,
        }
    };
    tokio::select! {
        result = work => result,
        _ = terminate.recv() => Ok(()),
    }
}
