//! Renewing a cluster's certificates.

use super::transaction::Request;
use crate::base::error::{Hint, Result, eyre, with_cleanup};
use crate::provision::access;
use crate::tasks::lifecycle::renew::renew;

pub async fn certs(request: &Request<'_>) -> Result<()> {
    let &Request { engine, name, kubeconfig, .. } = request;
    request.locked(async |tx| {
    let cluster = tx.recover().await?;
    if let Some(stopped) = cluster.members.iter().find(|member| !member.is_running()) {
        return Err(eyre!("{} is not running", stopped.name()).hint(format!(
            "run `kindrs start cluster --name {name} --wait 0s` first; that works with expired certificates"
        )));
    }
    let names: Vec<_> = cluster.nodes().map(|member| member.name().to_owned()).collect();
    let renewed = renew(&tx.env, &names).await;
    // The admin's certificate may be new even if a later step failed.
    with_cleanup(renewed, access::refresh(engine, &cluster, kubeconfig).await)
    }).await
}
