//! `stop`, `start` and `restart`.

use std::time::Duration;

use super::args::{self, Grace, Kubeconfig, Name};
use super::session::Session;
use super::{completion, ports};
use crate::base::error::Result;
use crate::ops::{Request, power};

/// Puts a command's verb into the descriptions that three commands share.
pub fn with_verb(verb: &'static str) -> impl FnMut(clap::Command) -> clap::Command {
    move |command| {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        command.about(about.replace("VERB", verb))
    }
}

#[derive(clap::Subcommand)]
pub enum Scope<A: clap::Args> {
    /// VERB every container of a cluster
    Cluster {
        #[command(flatten)]
        args: A,
    },
    /// VERB the named containers of a cluster
    #[command(alias = "nodes")]
    Node {
        /// As `get nodes` prints them, or without the cluster's name
        #[arg(required = true, value_name = "NODE", add = completion::nodes())]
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

#[derive(clap::Args)]
pub struct StopArgs {
    #[command(flatten)]
    name: Name,
    #[command(flatten)]
    grace: Grace,
}

#[derive(clap::Args)]
pub struct RestartArgs {
    #[command(flatten)]
    start: StartArgs,
    #[command(flatten)]
    grace: Grace,
}

#[derive(clap::Subcommand)]
pub enum Restart {
    #[command(flatten)]
    Containers(Scope<RestartArgs>),
    /// Restart the kubelet and kube-proxy of every worker; other pods keep running
    Workers {
        #[command(flatten)]
        name: Name,
    },
}

fn report_change(
    session: &Session,
    cluster: &str,
    nodes: &[String],
    changed: bool,
    done: &str,
    state: &str,
) {
    let what = if nodes.is_empty() { format!("cluster {cluster:?}") } else { nodes.join(", ") };
    let verb = if nodes.len() > 1 { "are" } else { "is" };
    session.events.notice(match changed {
        false => format!("Nothing to do: {what} {verb} already {state}."),
        true => format!("{done} {what}."),
    });
}

pub async fn stop(session: &Session, scope: Scope<StopArgs>) -> Result<()> {
    let (nodes, StopArgs { name, grace }) = scope.split();
    let subject = session.subject(&name, &nodes).await?;
    let request = Request { grace_limit: grace.timeout, ..subject.request(None) };
    let stopped = power::stop(&request, &subject.nodes).await?;
    report_change(session, &subject.name, &subject.nodes, stopped, "Stopped", "stopped");
    Ok(())
}

pub async fn start(session: &Session, scope: Scope<StartArgs>) -> Result<()> {
    let (nodes, args) = scope.split();
    let subject = session.likely_subject(&args.name, &nodes).await?;
    let request = Request { wait: args.wait, ..subject.request(args.kubeconfig.path()) };
    let started = power::start(&request, &subject.nodes).await?;
    report_change(session, &subject.name, &subject.nodes, started, "Started", "running");
    ports::show_ingress(session, &subject.engine, &subject.name).await
}

pub async fn restart(session: &Session, what: Restart) -> Result<()> {
    let (nodes, RestartArgs { start: args, grace }) = match what {
        Restart::Containers(scope) => scope.split(),
        Restart::Workers { name } => return restart_workers(session, &name).await,
    };
    let subject = session.subject(&args.name, &nodes).await?;
    let request = Request {
        wait: args.wait,
        grace_limit: grace.timeout,
        ..subject.request(args.kubeconfig.path())
    };
    let started = power::restart(&request, &subject.nodes).await?;
    report_change(session, &subject.name, &subject.nodes, started, "Restarted", "running");
    ports::show_ingress(session, &subject.engine, &subject.name).await
}

async fn restart_workers(session: &Session, name: &Name) -> Result<()> {
    let subject = session.subject(name, &[]).await?;
    session.events.notice(match power::restart_workers(&subject.request(None)).await? {
        false => format!("Nothing to do: cluster {:?} has no workers.", subject.name),
        true => format!("Restarted the workers of cluster {:?}.", subject.name),
    });
    Ok(())
}
