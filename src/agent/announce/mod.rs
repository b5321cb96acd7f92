//! Addresses for Services of type LoadBalancer.
//!
//! One control plane gives each such Service its addresses and names a node for it. That node answers for
//! the addresses on the nodes' network, and kube-proxy does the rest.

mod assign;
mod hold;
mod plan;

use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::Path;

use super::api;
use crate::base::error::{Result, WrapErr};
use crate::render::paths::SERVICE_ADDRESSES;

/// Ends at once if the feature is turned off.
pub async fn run() -> Result<()> {
    // This copy tells what to withdraw once kindrs has changed or removed the pool.
    let last_path = format!("{SERVICE_ADDRESSES}.last");
    let block = read_block(SERVICE_ADDRESSES)?;
    if let Some(last) = read_block(&last_path)?.filter(|last| Some(last) != block.as_ref()) {
        hold::set_addresses(&last, &[]).await?;
        if Path::new(api::ADMIN).exists() {
            api::run_as(api::ADMIN, async |client| assign::withdraw(client, &last).await).await?;
        }
        std::fs::remove_file(&last_path)?;
    }
    let Some(block) = block else { return Ok(()) };
    std::fs::copy(SERVICE_ADDRESSES, last_path)?;
    // Only a control plane has the admin's kubeconfig. A new one gets it no later than the kubelet's.
    let both = async |client| match Path::new(api::ADMIN).exists() {
        true => {
            let assign = api::run_as(api::ADMIN, async |admin| assign::run(admin, &block).await);
            tokio::try_join!(hold::run(client, &block), assign).map(drop)
        }
        false => hold::run(client, &block).await,
    };
    api::run_as(api::KUBELET, both).await
}

fn read_block(path: &str) -> Result<Option<plan::Block>> {
    let text = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read?,
    };
    let all: Result<Vec<IpAddr>, _> = text.lines().map(str::parse).collect();
    let all = all.wrap_err_with(|| format!("cannot read {path}"))?;
    Ok(all.split_first().map(|(&spare, pool)| plan::Block { spare, pool: pool.into() }))
}
