//! `upgrade`.

use super::args::{Drain, Grace, Kubeconfig, Name};
use super::session::Session;
use crate::base::error::Result;
use crate::config::KubernetesVersion;
use crate::ops::{Request, upgrade};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Upgrade Kubernetes node by node; after an interrupt, the same command goes on
    Cluster {
        #[command(flatten)]
        name: Name,
        /// The node image to move to, at most one minor version ahead
        #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
        #[arg(required_unless_present = "kubernetes_version")]
        image: Option<String>,
        /// The Kubernetes version to move to, such as 1.36 or v1.36.1
        #[arg(long, value_name = "VERSION", conflicts_with = "image")]
        kubernetes_version: Option<KubernetesVersion>,
        #[command(flatten)]
        drain: Drain,
        #[command(flatten)]
        grace: Grace,
        #[command(flatten)]
        kubeconfig: Kubeconfig,
    },
}

pub async fn run(
    session: &Session,
    Command::Cluster { name, image, kubernetes_version, drain, grace, kubeconfig }: Command,
) -> Result<()> {
    if let Some(warning) = kubernetes_version.and_then(KubernetesVersion::warning) {
        session.events.warn(warning);
    }
    let image = image.or(kubernetes_version.map(KubernetesVersion::image)).unwrap_or_default();
    let subject = session.subject(&name, &[]).await?;
    let request = Request {
        drain_limit: drain.drain_timeout,
        grace_limit: grace.timeout,
        ..subject.request(kubeconfig.path())
    };
    let name = &subject.name;
    session.events.notice(
        match upgrade::upgrade(&request, &image, &session.image_progress()).await? {
            false => format!("Nothing to do: cluster {name:?} already runs {image}."),
            true => format!("Upgraded cluster {name:?} to {image}."),
        },
    );
    Ok(())
}
