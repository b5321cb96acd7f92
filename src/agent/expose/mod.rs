//! The node's end of `kindrs expose`. It undoes its changes once the other end has gone, however that went.

mod objects;
mod relay;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use kube::{Api, Client};
use tokio::net::{TcpListener, TcpStream};

use self::objects::Objects;
use self::relay::{Host, Nodes};
use super::api;
use super::backoff::Backoff;
use super::mirror::Mirror;
use crate::base::deadline;
use crate::base::error::{Result, bail, eyre};
use crate::plan::expose::Exposure;
use crate::render::paths::EXPOSURES;

pub async fn run(mut exposure: Exposure) -> Result<()> {
    let (host, gone) = Host::connect().await?;
    let node =
        api::run_as(api::KUBELET, async |kubelet| Ok(api::node_name(&kubelet).await)).await?;
    let client = api::run_as(api::ADMIN, async |client| Ok(client)).await?;
    let mut nodes = Mirror::watch(Api::all(client.clone()), relay::addresses);
    let own = nodes.current().await.into_iter().find(|(name, _)| *name == node);
    for address in own.ok_or_else(|| eyre!("there is no Node {node}"))?.1 {
        let listener = TcpListener::bind((address, 0)).await?;
        exposure.addresses.push(listener.local_addr()?);
        tokio::spawn(host.clone().serve(listener, relay::neighbours().await?, nodes.clone()));
    }
    let objects = Objects { client: client.clone(), exposure: &exposure };
    if let Some(holder) = objects.service().await?.and_then(|it| exposure.holder(&it)) {
        if is_alive(&holder.addresses, &mut nodes).await {
            bail!("another `kindrs expose` has that port; end it first");
        }
        Objects { client: client.clone(), exposure: &holder }.release().await?;
    }

    let file = Path::new(EXPOSURES).join(&exposure.id);
    std::fs::create_dir_all(EXPOSURES)?;
    std::fs::write(&file, serde_json::to_string(&exposure)?)?;
    let hold = async {
        let webhooks = objects.claim(&node).await?;
        let kept = api::run_as(api::ADMIN, async |client: Client| {
            Objects { client, exposure: &exposure }.keep(&node).await
        });
        tokio::select! {
            kept = kept => kept,
            ended = host.until_done(&webhooks) => ended,
        }
    };
    let held = tokio::select! {
        held = hold => held,
        _ = gone => Ok(()),
    };
    withdraw(&[file]).await.and(held)
}

/// In a clone, the addresses are those of its parent.
async fn is_alive(addresses: &[SocketAddr], nodes: &mut Nodes) -> bool {
    let Some(address) = addresses.first() else { return false };
    let connected = tokio::time::timeout(deadline::secs(2), TcpStream::connect(address));
    relay::is_node(nodes, address.ip()).await && matches!(connected.await, Ok(Ok(_)))
}

/// Tries until the API answers, as the cluster may be asleep or starting.
pub async fn withdraw(files: &[PathBuf]) -> Result<()> {
    for file in files {
        // A file that is cut short is from before any change.
        if let Ok(exposure) = serde_json::from_str(&std::fs::read_to_string(file)?) {
            let release = async |client| {
                let objects = Objects { client, exposure: &exposure };
                let mut backoff = Backoff::default();
                while let Err(error) = objects.release().await {
                    backoff.fail(error).await;
                }
                Ok(())
            };
            api::run_as(api::ADMIN, release).await?;
        }
        std::fs::remove_file(file)?;
    }
    Ok(())
}
