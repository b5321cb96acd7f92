//! `renew`.

use super::args::{Kubeconfig, Name};
use super::session::Session;
use crate::base::error::Result;
use crate::ops::renew;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Renew every certificate below the CAs for a year, and refresh the kubeconfig entry
    Certs {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        kubeconfig: Kubeconfig,
    },
}

pub async fn run(session: &Session, Command::Certs { name, kubeconfig }: Command) -> Result<()> {
    let subject = session.subject(&name, &[]).await?;
    renew::certs(&subject.request(kubeconfig.path())).await?;
    session.events.notice(format!("Renewed the certificates of cluster {:?}.", subject.name));
    Ok(())
}
