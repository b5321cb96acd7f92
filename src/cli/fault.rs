//! `fault`.

use std::time::Duration;

use super::args::{Name, duration};
use super::completion;
use super::session::Session;
use crate::base::error::Result;
use crate::ops::{Request, faults};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Drop all traffic between some nodes and the others, that of their pods too
    Partition {
        /// One side, as `get nodes` prints them or without the cluster's name
        #[arg(required = true, value_name = "NODE", add = completion::nodes())]
        nodes: Vec<String>,
        /// The other side [default: the rest of the cluster, with its load balancer]
        #[arg(long, num_args = 1.., value_name = "NODE", add = completion::nodes())]
        from: Vec<String>,
        #[command(flatten)]
        name: Name,
    },
    /// Drop a share of the packets that are sent to a node
    Loss {
        /// As `get nodes` prints it, or without the cluster's name
        #[arg(add = completion::nodes())]
        node: String,
        /// From 0 to 100
        #[arg(value_parser = percent)]
        percent: f64,
        #[command(flatten)]
        name: Name,
    },
    /// Suspend every process of nodes
    Freeze {
        /// As `get nodes` prints them, or without the cluster's name
        #[arg(required = true, value_name = "NODE", add = completion::nodes())]
        nodes: Vec<String>,
        #[command(flatten)]
        name: Name,
    },
    /// Cut the power of nodes; `stop node` ends their pods in good order instead
    Crash {
        /// As `get nodes` prints them, or without the cluster's name
        #[arg(required = true, value_name = "NODE", add = completion::nodes())]
        nodes: Vec<String>,
        #[command(flatten)]
        name: Name,
    },
    /// End the faults of nodes, and start those that have crashed
    Heal {
        /// As `get nodes` prints them, or without the cluster's name [default: all]
        #[arg(value_name = "NODE", add = completion::nodes())]
        nodes: Vec<String>,
        #[command(flatten)]
        name: Name,
        /// Wait until they have recovered, for at most this long [default: no wait; 5m without a value]
        #[arg(long, value_name = "DURATION", value_parser = duration, num_args = 0..=1, default_missing_value = "5m")]
        wait: Option<Duration>,
    },
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    let number = number.filter(|number| (0.0..=100.0).contains(number));
    number.map(|number: f64| (number * 1e4).round() / 1e4).ok_or("expected a number from 0 to 100")
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    let done = match command {
        Command::Partition { nodes, from, name } => {
            let subject = session.subject(&name, &nodes).await?;
            let from = subject.full_names(&from).await?;
            faults::partition(&subject.request(None), &subject.nodes, &from).await?;
            format!("Cut off {}.", subject.nodes.join(", "))
        }
        Command::Loss { node, percent, name } => {
            let subject = session.subject(&name, &[node]).await?;
            faults::loss(&subject.request(None), &subject.nodes, percent).await?;
            format!("{} loses {percent}% of the packets sent to it.", subject.nodes.concat())
        }
        Command::Freeze { nodes, name } => {
            let subject = session.subject(&name, &nodes).await?;
            faults::freeze(&subject.request(None), &subject.nodes).await?;
            format!("Froze {}.", subject.nodes.join(", "))
        }
        Command::Crash { nodes, name } => {
            let subject = session.subject(&name, &nodes).await?;
            faults::crash(&subject.request(None), &subject.nodes).await?;
            format!("Cut the power of {}.", subject.nodes.join(", "))
        }
        Command::Heal { nodes, name, wait } => {
            let subject = session.likely_subject(&name, &nodes).await?;
            let request = Request { wait: wait.or(Some(Duration::ZERO)), ..subject.request(None) };
            faults::heal(&request, &subject.nodes).await?;
            let done = match nodes.is_empty() {
                true => format!("Cluster {:?} has no faults now", subject.name),
                false => format!("Healed {}", subject.nodes.join(", ")),
            };
            format!(
                "{done}{}",
                if wait.is_some() {
                    "."
                } else {
                    "; `kindrs status --wait` returns when it has recovered."
                }
            )
        }
    };
    session.events.notice(done);
    Ok(())
}
