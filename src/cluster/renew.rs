//! Renewing a cluster's certificates.

use super::{Request, access};
use crate::actions::{Context, renew};
use crate::error::{Hint, Result, eyre};
use crate::pipeline::Plan;

pub async fn certs(request: &Request<'_>) -> Result<()> {
    request.locked(async || certs_locked(request).await).await
}

async fn certs_locked(request: &Request<'_>) -> Result<()> {
    let Request { engine, executor, name, kubeconfig, .. } = *request;
    let cluster = request.cluster().await?;
    let spec = cluster.spec().await?;
    if let Some(stopped) = cluster.members.iter().find(|member| !member.is_running()) {
        return Err(eyre!("{} is not running", stopped.name()).hint(format!(
            "run `kindrs start cluster --name {name} --wait 0s` first; that works with expired certificates"
        )));
    }
    let members: Vec<_> = cluster.members.iter().collect();
    let cx = Context::existing(engine.clone(), spec, executor.events.clone(), &members)?;
    let renewed = executor.run(&Plan::new(&cx.targets, &[renew::tasks])?, &cx).await;
    // The admin's certificate may be new even if a later step failed.
    renewed.and(access::refresh(engine, &cluster, kubeconfig).await)
}
