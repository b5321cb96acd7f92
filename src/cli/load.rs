//! `load`.

use std::path::PathBuf;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::args;
use super::images::Place;
use super::session::Session;
use crate::base::error::{Result, ensure};
use crate::image::load::Images;
use crate::ops::Request;
use crate::ops::reload::Load;
use crate::pipeline::Executor;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy images from the engine into nodes, sending each node only what it lacks
    DockerImage {
        /// Images that the engine has; none is pulled
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<String>,
        #[command(flatten)]
        options: Options,
        /// Keep running, and load and restart whenever a tag moves to another image
        #[arg(long)]
        watch: bool,
    },
    /// Import image archives into nodes
    ImageArchive {
        /// Archives in Docker's or the OCI format
        #[arg(required = true, value_name = "FILE")]
        archives: Vec<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    place: Place,
    /// Restart the workloads that run another version of these images, and wait for them
    #[arg(long)]
    restart: bool,
    /// How long to wait for restarted workloads; 0s does not wait [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = args::duration)]
    wait: Option<Duration>,
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    let (images, Options { place, restart, wait }, watch) = match &command {
        Command::DockerImage { images, options, watch } => {
            (Images::Engine(images), options, *watch)
        }
        Command::ImageArchive { archives, options } => (Images::Archives(archives), options, false),
    };
    let restart = *restart || watch;
    ensure!(restart || wait.is_none(), "--wait goes with --restart");
    let engine = session.engine().await?;
    let name = session.likely_name(&engine, &place.name).await?;
    // An interrupt drops this command, which has nothing to undo.
    let executor = Executor::new(session.events.clone(), CancellationToken::new());
    let request = Request { wait: *wait, ..Request::new(&engine, &executor, &name, None) };
    let load = Load { request, nodes: &place.nodes(), restart, progress: session.image_progress() };
    match images {
        Images::Engine(references) if watch => load.watch(references).await,
        _ => load.once(images).await,
    }
}
