//! Renewing a cluster's certificates.

use super::{Request, access};
use crate::actions::{credentials, renew};
use crate::error::{Hint, Result, eyre};

pub async fn certs(request: &Request<'_>) -> Result<()> {
    request.locked(async || certs_locked(request).await).await
}

async fn certs_locked(request: &Request<'_>) -> Result<()> {
    let Request { engine, name, kubeconfig, .. } = *request;
    let cluster = request.cluster().await?;
    let spec = cluster.spec().await?;
    if let Some(stopped) = cluster.members.iter().find(|member| !member.is_running()) {
        return Err(eyre!("{} is not running", stopped.name()).hint(format!(
            "run `kindrs start cluster --name {name} --wait 0s` first; that works with expired certificates"
        )));
    }
    let names: Vec<_> = cluster.nodes().map(|member| member.name()).collect();
    let renewed = request
        .run(&request.context(&spec, &names).await?, &[credentials::adopt, renew::tasks])
        .await;
    // The admin's certificate may be new even if a later step failed.
    renewed.and(access::refresh(engine, &cluster, kubeconfig).await)
}
