//! `fault`.

use super::args::Name;
use super::completion;
use super::session::Session;
use crate::base::error::Result;
use crate::ops::faults;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Drop all traffic between some nodes and the others, that of their pods too
    Partition {
        /// One side, as `get nodes` prints them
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
        /// As `get nodes` prints it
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
        /// As `get nodes` prints them
        #[arg(required = true, value_name = "NODE", add = completion::nodes())]
        nodes: Vec<String>,
        #[command(flatten)]
        name: Name,
    },
    /// End all of a cluster's faults
    Heal {
        #[command(flatten)]
        name: Name,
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
            faults::partition(&session.subject(&name, &nodes).await?.request(None), &nodes, &from)
                .await?;
            format!("Cut off {}.", nodes.join(", "))
        }
        Command::Loss { node, percent, name } => {
            let nodes = [node];
            faults::loss(&session.subject(&name, &nodes).await?.request(None), &nodes, percent)
                .await?;
            format!("{} loses {percent}% of the packets sent to it.", nodes[0])
        }
        Command::Freeze { nodes, name } => {
            faults::freeze(&session.subject(&name, &nodes).await?.request(None), &nodes).await?;
            format!("Froze {}.", nodes.join(", "))
        }
        Command::Heal { name } => {
            let subject = session.likely_subject(&name, &[]).await?;
            faults::heal(&subject.request(None)).await?;
            format!(
                "Cluster {:?} has no faults now; `kindrs status` shows when it has recovered.",
                subject.name
            )
        }
    };
    session.events.notice(done);
    Ok(())
}
