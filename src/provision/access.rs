//! The kubeconfig entry and the CA with which users reach a cluster.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::credentials::Authorities;
use super::kubeadm_node::KubeadmNode;
use crate::base::error::{Hint, Result, eyre};
use crate::engine::Engine;
use crate::kubeconfig::{self, Entry};
use crate::pki::Authority;
use crate::render::kubeadm::API_PORT;
use crate::state::{Cluster, Group};

/// Docker Desktop states here where it really published the port.
const DESKTOP_LABEL: &str = "desktop.docker.io/ports/6443/tcp";

/// Returns the cluster's kubeconfig entry. `internal` keeps the endpoint that containers on the
/// nodes' network use.
pub async fn entry(cluster: &Cluster, internal: bool) -> Result<Entry> {
    let control_plane = cluster.control_plane()?;
    let admin = control_plane.node.read("/etc/kubernetes/admin.conf").await?.ok_or_else(|| {
        eyre!("{} has no admin kubeconfig", control_plane.name())
            .hint("the cluster is still being created, or its creation failed")
    })?;
    let entry = Entry::from_admin_conf(&String::from_utf8_lossy(&admin), &cluster.name)?;
    if internal {
        return Ok(entry);
    }

    let (engine, address) = published(cluster).await?;
    Ok(match (address.ip(), engine.remote_host()) {
        (ip, Some(host)) if ip.is_unspecified() => {
            let host = if host.contains(':') {
                format!("[{}]", host.trim_matches(['[', ']']))
            } else {
                host.into()
            };
            let entry = entry.with_server(format!("https://{host}:{}", address.port()));
            // Another client may know the engine by a name that the certificate lacks.
            entry.with_tls_server_name("localhost")
        }
        // A wildcard stays, as in kind: scripts replace it with the name of their engine's host.
        _ => entry.with_server(format!("https://{address}")),
    })
}

/// Returns which engine's machine offers the API, and where. While the load balancer's engine is
/// away, that is a control plane's.
pub async fn published(cluster: &Cluster) -> Result<(&Engine, SocketAddr)> {
    let front =
        cluster.group(Group::LoadBalancer).next().map_or_else(|| cluster.control_plane(), Ok)?;
    let engine = front.node.engine();
    let container = engine.inspect(front.node.id()).await?;
    let published =
        container.ports.iter().filter(|p| p.container == API_PORT && p.protocol == "tcp");
    let published = published.filter_map(|p| Some(SocketAddr::new(p.host_ip, p.host_port?))).next();
    let desktop = container.labels.get(DESKTOP_LABEL).and_then(|address| address.parse().ok());
    desktop.or(published).map(|address| (engine, address)).ok_or_else(|| {
        eyre!("{} has no published API port", front.name())
            .hint(format!("start the cluster first: kindrs start cluster --name {}", cluster.name))
    })
}

/// Merges the cluster's entry and makes it current. Returns the file that took it.
pub async fn export(
    engine: &Engine,
    cluster: &Cluster,
    internal: bool,
    file: Option<&Path>,
) -> Result<PathBuf> {
    let entry = marked(engine, cluster, internal).await?;
    let path = kubeconfig::merge(file, &entry)?;
    if !internal {
        kubeconfig::merge_into_own(&entry)?;
    }
    Ok(path)
}

/// Brings an existing entry up to date, leaving the current context alone.
pub async fn refresh(engine: &Engine, cluster: &Cluster, file: Option<&Path>) -> Result<()> {
    kubeconfig::refresh(file, &marked(engine, cluster, false).await?)
}

async fn marked(engine: &Engine, cluster: &Cluster, internal: bool) -> Result<Entry> {
    let entry = entry(cluster, internal).await?;
    Ok(if cluster.is_ours() { entry.with_engine(&engine.facts().id) } else { entry })
}

/// Returns the certificate of the CA for names under `localhost`. The cluster need not run.
pub async fn localhost_ca(cluster: &Cluster) -> Result<String> {
    let plane = KubeadmNode::read(&cluster.spec().await?, &cluster.control_plane()?.node).await?;
    let own = Authorities::read(&plane).await?.cluster.credential;
    Ok(Authority::for_localhost(&own)?.credential.cert)
}
