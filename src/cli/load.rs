//! `load`.

use std::path::PathBuf;

use super::args::Name;
use super::session::Session;
use crate::engine::Engine;
use crate::error::{Hint, Result, ensure, eyre};
use crate::image::load;
use crate::node::Node;
use crate::state::Cluster;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy images from the engine into nodes, sending each node only what it lacks
    DockerImage {
        /// Images that the engine has; none is pulled
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<String>,
        #[command(flatten)]
        destination: Destination,
    },
    /// Import image archives into nodes
    ImageArchive {
        /// Archives in Docker's or the OCI format
        #[arg(required = true, value_name = "FILE")]
        archives: Vec<PathBuf>,
        #[command(flatten)]
        destination: Destination,
    },
}

#[derive(clap::Args)]
pub struct Destination {
    #[command(flatten)]
    name: Name,
    /// Load only into these nodes [default: all]
    #[arg(long, value_delimiter = ',', value_name = "NODE,...")]
    nodes: Vec<String>,
}

impl Destination {
    async fn nodes(mut self, engine: &Engine) -> Result<Vec<Node>> {
        let cluster = Cluster::open(engine, &self.name.get()).await?;
        self.nodes.retain(|name| !name.is_empty());
        let members = if self.nodes.is_empty() {
            cluster.nodes().collect()
        } else {
            cluster.named(&self.nodes)?
        };
        ensure!(!members.is_empty(), "cluster {:?} has no nodes", cluster.name);
        for member in &members {
            ensure!(
                member.is_node(),
                "{} is not a Kubernetes node, so it holds no images",
                member.name()
            );
            if !member.is_running() {
                return Err(eyre!("{} is not running", member.name())
                    .hint("start it, or name the others with --nodes"));
            }
        }
        Ok(members.into_iter().map(|member| member.node.clone()).collect())
    }
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    let (engine, progress) = (session.engine().await?, session.image_progress());
    match command {
        Command::DockerImage { images, destination } => {
            let nodes = destination.nodes(&engine).await?;
            load::docker_images(&engine, &nodes, &images, &progress).await
        }
        Command::ImageArchive { archives, destination } => {
            let nodes = destination.nodes(&engine).await?;
            load::archives(&nodes, &archives, &progress).await
        }
    }
}
