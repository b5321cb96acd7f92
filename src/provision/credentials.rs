//! The cluster's keys, and each node's share of them.

use std::net::IpAddr;

use super::kubeadm_node::KubeadmNode;
use crate::base::error::{Hint, Result, WrapErr, eyre};
use crate::config::{ClusterSpec, Role};
use crate::node::{Files, Node};
use crate::pki::{self, Authority, Credential, Login, Roots, RsaKey};
use crate::render::kubeadm::{CONTROLLERS_TLS, ETCD_NODE_CA};
use crate::render::lines;
use crate::render::paths::{ADDRESSES, CERTIFICATES_DIR, SERVING_CA};

/// The group of admin.conf, from Kubernetes 1.29 on.
pub const ADMINS: &str = "kubeadm:cluster-admins";
/// kubelet.conf names this link, which the kubelet moves on when it rotates its certificate.
const KUBELET_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

/// What a node that runs nothing but etcd has, as kubeadm names them.
pub const ETCD_CERTIFICATES: [&str; 3] = ["etcd-server", "etcd-peer", "etcd-healthcheck-client"];

/// The keys that must be RSA: some token verifiers and Java clients take nothing else.
pub struct Keys {
    service_account: RsaKey,
    admin: RsaKey,
    pub token: String,
}

pub struct Authorities {
    pub cluster: Authority,
    front_proxy: Credential,
    etcd: Credential,
    /// The service-account key pair, if the cluster or a mount has one already.
    service_account: Option<Credential>,
}

impl Keys {
    pub async fn generate() -> Result<Self> {
        // One after the other, which leaves a core to the first node's start.
        let key = async || tokio::task::spawn_blocking(RsaKey::generate).await?;
        Ok(Self {
            service_account: key().await?,
            admin: key().await?,
            token: pki::bootstrap_token(),
        })
    }
}

impl Authorities {
    /// Makes a new cluster's CAs. People mount a CA of their own where kubeadm would find it.
    pub async fn make(control_plane: &KubeadmNode) -> Result<Self> {
        Self::gather(control_plane, |path| control_plane.spec.is_mounted(path)).await
    }

    pub async fn read(control_plane: &KubeadmNode) -> Result<Self> {
        Self::gather(control_plane, |_| true).await
    }

    pub fn roots(&self, keys: &Keys) -> Result<Roots> {
        let authorities = [&self.cluster.credential, &self.front_proxy, &self.etcd];
        Ok(Roots::new(authorities, &self.service_account(keys)?))
    }

    fn service_account(&self, keys: &Keys) -> Result<Credential> {
        self.service_account.clone().map_or_else(|| keys.service_account.credential(), Ok)
    }

    /// Reads the CAs that the node `may_have`, and generates the rest.
    async fn gather(machine: &KubeadmNode, may_have: impl Fn(&str) -> bool) -> Result<Self> {
        let node = &machine.node;
        let directory = &machine.effective.certificates_dir;
        let existing = async |public: &str, private: &str| {
            let public = format!("{directory}/{public}");
            let private = format!("{directory}/{private}");
            if may_have(&public) { read_pair(node, &public, &private).await } else { Ok(None) }
        };
        let generated = |name| Authority::generate(name).map(|authority| authority.credential);
        let cluster = existing("ca.crt", "ca.key").await?;
        let front_proxy = existing("front-proxy-ca.crt", "front-proxy-ca.key").await?;
        let etcd = existing("etcd/ca.crt", "etcd/ca.key").await?;
        Ok(Self {
            cluster: cluster.map_or_else(|| Authority::generate("kubernetes"), Authority::load)?,
            front_proxy: front_proxy.map_or_else(|| generated("front-proxy-ca"), Ok)?,
            etcd: etcd.map_or_else(|| generated("etcd-ca"), Ok)?,
            service_account: existing("sa.pub", "sa.key").await?,
        })
    }
}

pub async fn read_pair(node: &Node, public: &str, private: &str) -> Result<Option<Credential>> {
    let Some(cert) = node.read(public).await? else { return Ok(None) };
    let key = node.read(private).await?.ok_or_else(|| {
        eyre!("{} has {public} but no {private}", node.name()).hint("mount both files, or neither")
    })?;
    let text = |bytes| String::from_utf8(bytes).wrap_err_with(|| format!("{public} is not PEM"));
    Ok(Some(Credential { cert: text(cert)?, key: text(key)? }))
}

/// Returns what a new node needs before kubeadm runs on it. Workers get no CA's key.
pub async fn for_new_node(
    cluster: &ClusterSpec,
    machine: &KubeadmNode,
    addresses: &[IpAddr],
    keys: &Keys,
    authorities: &Authorities,
) -> Result<Files> {
    let KubeadmNode { spec, effective, version, .. } = machine;
    let ca = &authorities.cluster;
    let kubeconfig = |endpoint: &str, user: &str, login| {
        pki::kubeconfig(cluster.name.as_str(), endpoint, &ca.credential.cert, user, login)
    };
    let user = format!("system:node:{}", effective.node_name);
    let directory = &effective.certificates_dir;
    let files = for_kubelet(machine, ca, addresses)?
        .file(
            "/etc/kubernetes/kubelet.conf",
            0o600,
            kubeconfig(&effective.node_endpoint, &user, Login::File(KUBELET_CLIENT))?,
        )
        .file(CERTIFICATES_DIR, 0o644, directory.clone());

    if spec.role == Role::Worker {
        return with_shared(machine, files, &[("ca.crt", &ca.credential.cert)]).await;
    }

    let etcd = [("etcd/ca.crt", &authorities.etcd.cert), ("etcd/ca.key", &authorities.etcd.key)];
    if spec.role == Role::Etcd {
        return with_shared(
            machine,
            files.file(ETCD_NODE_CA, 0o644, ca.credential.cert.as_str()),
            &etcd,
        )
        .await;
    }
    let files =
        with_etcd_client(cluster, machine, authorities, with_shared(machine, files, &etcd).await?)?;

    let group = if version.minor >= 29 { ADMINS } else { "system:masters" };
    let admin = ca.rsa_client("kubernetes-admin", group, &keys.admin)?;
    let admin = kubeconfig(&effective.endpoint, "kubernetes-admin", Login::Embedded(&admin))?;
    let Credential { cert: public, key: private } = authorities.service_account(keys)?;
    let shared = [
        ("ca.crt", &ca.credential.cert),
        ("ca.key", &ca.credential.key),
        ("front-proxy-ca.crt", &authorities.front_proxy.cert),
        ("front-proxy-ca.key", &authorities.front_proxy.key),
        ("sa.pub", &public),
        ("sa.key", &private),
    ];
    let serving = pki::self_signed()?;
    let files = files
        .file("/etc/kubernetes/admin.conf", 0o600, admin)
        .file(format!("{CONTROLLERS_TLS}/tls.crt"), 0o644, serving.cert)
        .file(format!("{CONTROLLERS_TLS}/tls.key"), 0o600, serving.key);
    with_shared(machine, files, &shared).await
}

/// Adds the etcd client certificate. kubeadm neither makes nor renews an API server's login to an
/// etcd that it takes for external.
pub fn with_etcd_client(
    cluster: &ClusterSpec,
    machine: &KubeadmNode,
    authorities: &Authorities,
    files: Files,
) -> Result<Files> {
    if cluster.etcd_role() != Role::Etcd {
        return Ok(files);
    }
    let client = Authority::load(authorities.etcd.clone())?
        .client("kube-apiserver-etcd-client", "kubernetes")?;
    let path = format!("{}/apiserver-etcd-client", machine.effective.certificates_dir);
    Ok(files.file(format!("{path}.crt"), 0o644, client.cert).file(
        format!("{path}.key"),
        0o600,
        client.key,
    ))
}

/// Adds files of the certificates directory, except those that the user has mounted.
async fn with_shared(
    machine: &KubeadmNode,
    mut files: Files,
    shared: &[(&str, &String)],
) -> Result<Files> {
    for (file, content) in shared {
        let path = format!("{}/{file}", machine.effective.certificates_dir);
        if !(machine.spec.is_mounted(&path) && machine.node.read(&path).await?.is_some()) {
            let mode = if file.ends_with(".key") { 0o600 } else { 0o644 };
            files = files.file(&path, mode, content.as_str());
        }
    }
    Ok(files)
}

/// Returns a kubelet's client and serving certificates. Issued here, they spare the node a join.
pub fn for_kubelet(machine: &KubeadmNode, ca: &Authority, addresses: &[IpAddr]) -> Result<Files> {
    let name = machine.name();
    let effective = &machine.effective;
    let mut names = vec![name, &effective.node_name];
    names.dedup();
    let client = ca.client(&format!("system:node:{}", effective.node_name), "system:nodes")?;
    let serving = ca.server(&names, addresses)?;
    let delegate = ca.delegate(&names, &effective.service_subnets)?;
    let issued = "/var/lib/kubelet/pki/kubelet-client-kindrs.pem";
    Ok(Files::new()
        .file(issued, 0o600, client.cert + &client.key)
        .symlink(KUBELET_CLIENT, issued)
        .file("/var/lib/kubelet/pki/kubelet.crt", 0o644, serving.cert)
        .file("/var/lib/kubelet/pki/kubelet.key", 0o600, serving.key)
        .file(format!("{SERVING_CA}.crt"), 0o644, delegate.cert)
        .file(format!("{SERVING_CA}.key"), 0o600, delegate.key)
        .file(ADDRESSES, 0o644, lines(addresses)))
}
