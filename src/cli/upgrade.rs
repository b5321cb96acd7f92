//! `upgrade`.

use super::args::{Drain, Kubeconfig, Name};
use super::session::Session;
use crate::error::Result;
use crate::ops::{Request, upgrade};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Upgrade Kubernetes node by node; after an interrupt, the same command goes on
    Cluster {
        #[command(flatten)]
        name: Name,
        /// The node image to move to, at most one minor version ahead
        #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
        image: String,
        #[command(flatten)]
        drain: Drain,
        #[command(flatten)]
        kubeconfig: Kubeconfig,
    },
}

pub async fn run(
    session: &Session,
    Command::Cluster { name, image, drain, kubeconfig }: Command,
) -> Result<()> {
    let subject = session.subject(&name, &[]).await?;
    let request =
        Request { drain_limit: drain.drain_timeout, ..subject.request(kubeconfig.path()) };
    let name = &subject.name;
    session.events.notice(
        match upgrade::upgrade(&request, &image, &session.image_progress()).await? {
            false => format!("Nothing to do: cluster {name:?} already runs {image}."),
            true => format!("Upgraded cluster {name:?} to {image}."),
        },
    );
    Ok(())
}
