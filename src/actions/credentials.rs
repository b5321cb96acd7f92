//! The cluster's keys, made before any node needs them, and each node's share of them.

use std::net::IpAddr;

use futures::FutureExt;

use super::node_files::{self, ADDRESSES, CERTIFICATES_DIR, SERVING_CA};
use super::{Context, Task, nodes};
use crate::config::{NodeSpec, Role};
use crate::error::{Hint, Result, WrapErr, eyre};
use crate::kubeadm::{CONTROLLERS_TLS, ETCD_NODE_CA};
use crate::node::{Files, Node};
use crate::pipeline::Selector;
use crate::pki::{self, Authority, Credential, Login, RsaKey};

pub const KEYS: &str = "keys";
pub const AUTHORITIES: &str = "authorities";

/// The group of admin.conf, from Kubernetes 1.29 on.
pub(super) const ADMINS: &str = "kubeadm:cluster-admins";
/// kubelet.conf names this link, which the kubelet moves on when it rotates its certificate.
const KUBELET_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

/// For a new cluster.
pub fn tasks() -> Vec<Task> {
    vec![
        keys(),
        Task::on(Selector::FirstControlPlane, AUTHORITIES, "Making the CAs", |cx, n| {
            authorities(cx, n, nodes::is_mounted).boxed()
        })
        .after_own(&[nodes::CONTAINER]),
    ]
}

/// For an existing cluster.
pub fn adopt() -> Vec<Task> {
    let read = Task::once(AUTHORITIES, "Reading the CAs", |cx| {
        Box::pin(async move { authorities(cx, cx.first_control_plane()?, |_, _| true).await })
    });
    vec![keys(), read]
}

fn keys() -> Task {
    Task::once(KEYS, "Generating keys", |cx| generate(cx).boxed())
}

/// The keys that must be RSA: some token verifiers and Java clients take nothing else.
pub(super) struct Keys {
    service_account: RsaKey,
    admin: RsaKey,
    pub token: String,
}

pub(super) struct Authorities {
    pub cluster: Authority,
    front_proxy: Credential,
    etcd: Credential,
    /// The service-account key pair, if the cluster or a mount has one already.
    service_account: Option<Credential>,
}

async fn generate(cx: &Context) -> Result<()> {
    let key = || tokio::task::spawn_blocking(RsaKey::generate);
    let (service_account, admin) = tokio::try_join!(key(), key())?;
    let token = pki::bootstrap_token();
    cx.keys.fill(Keys { service_account: service_account?, admin: admin?, token });
    Ok(())
}

/// Takes those that the node `may_have`, and makes the rest. People mount a CA of their own where
/// kubeadm would find it.
async fn authorities(
    cx: &Context,
    name: &str,
    may_have: fn(&NodeSpec, &str) -> bool,
) -> Result<()> {
    let (node, spec) = (cx.node(name)?, cx.node_spec(name)?);
    let directory = &cx.effective(name)?.certificates_dir;
    let mounted = async |public: &str, private: &str| {
        let (public, private) = (format!("{directory}/{public}"), format!("{directory}/{private}"));
        if may_have(spec, &public) { read_pair(node, &public, &private).await } else { Ok(None) }
    };
    let generated = |name| Authority::generate(name).map(|authority| authority.credential);
    let cluster = mounted("ca.crt", "ca.key").await?;
    let front_proxy = mounted("front-proxy-ca.crt", "front-proxy-ca.key").await?;
    let etcd = mounted("etcd/ca.crt", "etcd/ca.key").await?;
    cx.authorities.fill(Authorities {
        cluster: cluster.map_or_else(|| Authority::generate("kubernetes"), Authority::load)?,
        front_proxy: front_proxy.map_or_else(|| generated("front-proxy-ca"), Ok)?,
        etcd: etcd.map_or_else(|| generated("etcd-ca"), Ok)?,
        service_account: mounted("sa.pub", "sa.key").await?,
    });
    Ok(())
}

async fn read_pair(node: &Node, public: &str, private: &str) -> Result<Option<Credential>> {
    let Some(cert) = node.read(public).await? else { return Ok(None) };
    let key = node.read(private).await?.ok_or_else(|| {
        eyre!("{} has {public} but no {private}", node.name()).hint("mount both files, or neither")
    })?;
    let text = |bytes| String::from_utf8(bytes).wrap_err_with(|| format!("{public} is not PEM"));
    Ok(Some(Credential { cert: text(cert)?, key: text(key)? }))
}

/// What a new node needs before kubeadm runs on it. Workers get no CA's key.
pub(super) async fn for_new_node(cx: &Context, name: &str, addresses: &[IpAddr]) -> Result<Files> {
    let (keys, authorities) = (cx.keys.get()?, cx.authorities.get()?);
    let (spec, effective) = (cx.node_spec(name)?, cx.effective(name)?);
    let ca = &authorities.cluster;
    let kubeconfig = |endpoint: &str, user: &str, login| {
        pki::kubeconfig(cx.spec.name.as_str(), endpoint, &ca.credential.cert, user, login)
    };
    let user = format!("system:node:{}", effective.node_name);
    let directory = &effective.certificates_dir;
    let files = for_kubelet(cx, name, ca, addresses)?
        .file(
            "/etc/kubernetes/kubelet.conf",
            0o600,
            kubeconfig(&effective.node_endpoint, &user, Login::File(KUBELET_CLIENT))?,
        )
        .file(CERTIFICATES_DIR, 0o644, directory.clone());

    if spec.role == Role::Worker {
        return with_shared(cx, name, files, &[("ca.crt", &ca.credential.cert)]).await;
    }

    let etcd = [("etcd/ca.crt", &authorities.etcd.cert), ("etcd/ca.key", &authorities.etcd.key)];
    if spec.role == Role::Etcd {
        return with_shared(
            cx,
            name,
            files.file(ETCD_NODE_CA, 0o644, ca.credential.cert.as_str()),
            &etcd,
        )
        .await;
    }
    let files = with_etcd_client(cx, name, with_shared(cx, name, files, &etcd).await?)?;

    let version = cx.member(cx.first_control_plane()?)?.version.get()?;
    let group = if version.minor >= 29 { ADMINS } else { "system:masters" };
    let admin = ca.rsa_client("kubernetes-admin", group, &keys.admin)?;
    let admin = kubeconfig(&effective.endpoint, "kubernetes-admin", Login::Embedded(&admin))?;
    let (public, private) = match &authorities.service_account {
        Some(own) => (own.cert.clone(), own.key.clone()),
        None => (keys.service_account.public_pem()?, keys.service_account.private_pem()?),
    };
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
    with_shared(cx, name, files, &shared).await
}

/// kubeadm neither makes nor renews an API server's login to an etcd that it takes for external.
pub(super) fn with_etcd_client(cx: &Context, name: &str, files: Files) -> Result<Files> {
    if cx.spec.etcd_role() != Role::Etcd {
        return Ok(files);
    }
    let client = Authority::load(cx.authorities.get()?.etcd.clone())?
        .client("kube-apiserver-etcd-client", "kubernetes")?;
    let path = format!("{}/apiserver-etcd-client", cx.effective(name)?.certificates_dir);
    Ok(files.file(format!("{path}.crt"), 0o644, client.cert).file(
        format!("{path}.key"),
        0o600,
        client.key,
    ))
}

/// Adds files of the certificates directory, except those that the user has mounted.
async fn with_shared(
    cx: &Context,
    name: &str,
    mut files: Files,
    shared: &[(&str, &String)],
) -> Result<Files> {
    for (file, content) in shared {
        let path = format!("{}/{file}", cx.effective(name)?.certificates_dir);
        if !(nodes::is_mounted(cx.node_spec(name)?, &path)
            && cx.node(name)?.read(&path).await?.is_some())
        {
            let mode = if file.ends_with(".key") { 0o600 } else { 0o644 };
            files = files.file(&path, mode, content.as_str());
        }
    }
    Ok(files)
}

/// A kubelet's client and serving certificates. Issued here, they spare the node a join.
pub(super) fn for_kubelet(
    cx: &Context,
    name: &str,
    ca: &Authority,
    addresses: &[IpAddr],
) -> Result<Files> {
    let effective = cx.effective(name)?;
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
        .file(ADDRESSES, 0o644, node_files::lines(addresses)))
}
