//! `stop`, `start` and `restart`.

use std::time::Duration;

use super::args::{self, Kubeconfig, Name};
use super::session::Session;
use crate::cluster::power::{self, StartOptions};
use crate::engine::Engine;
use crate::error::Result;
use crate::pipeline::Executor;

#[derive(clap::Subcommand)]
pub enum Scope<A: clap::Args> {
    /// Every container of a cluster
    Cluster {
        #[command(flatten)]
        args: A,
    },
    /// The named containers of a cluster
    #[command(alias = "nodes")]
    Node {
        /// Container names, as `get nodes` prints them
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<String>,
        #[command(flatten)]
        args: A,
    },
}

impl<A: clap::Args> Scope<A> {
    fn split(self) -> (Vec<String>, A) {
        match self {
            Self::Cluster { args } => (Vec::new(), args),
            Self::Node { nodes, args } => (nodes, args),
        }
    }
}

#[derive(clap::Args)]
pub struct StartArgs {
    #[command(flatten)]
    name: Name,
    /// How long to wait for a usable cluster once the API is up; 0s returns when the nodes have
    /// booted [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = args::duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
}

struct Subject<'a> {
    session: &'a Session,
    engine: Engine,
    executor: Executor,
    cluster: String,
    nodes: Vec<String>,
}

impl<'a> Subject<'a> {
    /// Without `--name`, a node's own label says which cluster is meant.
    async fn new(session: &'a Session, name: &Name, nodes: Vec<String>) -> Result<Self> {
        let engine = session.engine().await?;
        let owner = match (name.given(), nodes.first()) {
            (None, Some(node)) => crate::state::Cluster::of_member(&engine, node).await?,
            _ => None,
        };
        let cluster = owner.unwrap_or_else(|| name.get());
        Ok(Self { session, engine, executor: session.executor()?, cluster, nodes })
    }

    fn tell(&self, changed: usize, done: &str, state: &str) {
        let what = match &self.nodes[..] {
            [] => format!("cluster {:?}", self.cluster),
            nodes => nodes.join(", "),
        };
        let verb = if self.nodes.len() > 1 { "are" } else { "is" };
        self.session.events.notice(match changed {
            0 => format!("Nothing to do: {what} {verb} already {state}."),
            _ => format!("{done} {what}."),
        });
    }

    async fn stop(&self) -> Result<usize> {
        power::stop(&self.engine, &self.executor, &self.cluster, &self.nodes).await
    }

    async fn start(&self, args: &StartArgs) -> Result<usize> {
        let options = StartOptions { wait: args.wait, kubeconfig: args.kubeconfig.path() };
        power::start(&self.engine, &self.executor, &self.cluster, &self.nodes, &options).await
    }
}

pub async fn stop(session: &Session, scope: Scope<Name>) -> Result<()> {
    let (nodes, name) = scope.split();
    let subject = Subject::new(session, &name, nodes).await?;
    subject.tell(subject.stop().await?, "Stopped", "stopped");
    Ok(())
}

pub async fn start(session: &Session, scope: Scope<StartArgs>) -> Result<()> {
    let (nodes, args) = scope.split();
    let subject = Subject::new(session, &args.name, nodes).await?;
    subject.tell(subject.start(&args).await?, "Started", "running");
    Ok(())
}

pub async fn restart(session: &Session, scope: Scope<StartArgs>) -> Result<()> {
    let (nodes, args) = scope.split();
    let subject = Subject::new(session, &args.name, nodes).await?;
    subject.stop().await?;
    subject.tell(subject.start(&args).await?, "Restarted", "running");
    Ok(())
}
