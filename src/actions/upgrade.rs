//! kubeadm's upgrade, in kubeadm's order: every control plane's components, then node by node the
//! kubelet, which comes with a new container. Each step leaves a trace by which it is skipped next time.

use futures::FutureExt;
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use semver::Version;
use serde_json::Value;

use super::control_plane::{self, ETCD, Stage};
use super::grow::KUBELET_SKEW;
use super::kubeadm::{self, BOOTSTRAP, CONFIG, DNS_IMAGE};
use super::release::{KUBEADM, next};
use super::{Context, Task, addons, credentials, drain, power, prepare, replace};
use crate::config::Role;
use crate::error::{Hint, Result, eyre};
use crate::kubeadm::render;
use crate::node::{Files, Node};
use crate::pipeline::Selector::{ControlPlanes, Nodes};
use crate::{deadline, etcd, yaml};

const HAND_OUT: &str = "hand-out";
const KUBELET_CONFIG: &str = "kubelet-config";

/// The version and etcd tag to which kubeadm last took this control plane's components.
const UPGRADED: &str = "/kind/kindrs/upgraded";
/// The engine cannot end a command, so one that an interrupt left behind must be waited for.
const EXCLUSIVELY: &str = r#"record=$1 stamp=$2
shift 2
exec 9>/run/kindrs-upgrade.lock
flock 9
[ "$(cat "$record" 2>/dev/null)" != "$stamp" ] || exit 0
"$@" >/var/log/kindrs-upgrade.log 2>&1 9>&- || { tail -n 15 /var/log/kindrs-upgrade.log; exit 1; }
printf %s "$stamp" >"$record""#;

/// An API server whose etcd restarts keeps its clients and answers none of them for minutes, until their
/// nodes count as lost. So it is ended first, and they move to another.
const SWAP_ETCD: &str = r#"systemctl stop kubelet
trap 'systemctl start kubelet' EXIT
"$@" >/var/log/kindrs-upgrade.log 2>&1 || { tail -n 15 /var/log/kindrs-upgrade.log; exit 1; }
for name in kube-apiserver etcd; do
  pkill -x $name
  for _ in {1..30}; do pgrep -x $name >/dev/null || break; sleep 0.1; done
  pkill -KILL -x $name || true
done"#;

/// For all nodes that are yet to be replaced. Follows `credentials::adopt`.
pub fn prepare() -> Vec<Task> {
    vec![
        power::durability(),
        Task::once(HAND_OUT, "Loading the new components", |cx| hand_out(cx).boxed())
            .after(&[power::DURABLE])
            .deadline(deadline::secs(1800)),
        Task::on(Nodes, kubeadm::CONFIGURE, "Writing configuration", |cx, n| {
            configure(cx, n).boxed()
        })
        .after(&[HAND_OUT, credentials::KEYS, credentials::AUTHORITIES]),
    ]
}

/// For one control plane.
pub fn components() -> Vec<Task> {
    let task =
        Task::on(ControlPlanes, "kubeadm-upgrade", "Upgrading the control plane", |cx, n| {
            run_kubeadm(cx, n).boxed()
        });
    vec![
        control_plane::waiting(Task::on(ControlPlanes, ETCD, "Upgrading etcd", |cx, n| {
            swap_etcd(cx, n).boxed()
        })),
        task.after(&[ETCD]).deadline(deadline::secs(1800)).waits(),
    ]
}

pub fn addons() -> Vec<Task> {
    vec![Task::once(addons::ADDONS, "Upgrading add-ons", |cx| converge_addons(cx).boxed())]
}

/// For one node, after its drain.
pub fn node() -> Vec<Task> {
    vec![
        power::durability(),
        Task::on(Nodes, KUBELET_CONFIG, "Configuring the kubelet", |cx, n| kubelet(cx, n).boxed())
            .after(&[drain::DRAIN]),
        replace::replacing().after(&[KUBELET_CONFIG]),
    ]
}

fn stamp(version: &Version, etcd: Option<&str>) -> String {
    format!("{version} {}", etcd.unwrap_or_default())
}

fn target_stamp(cx: &Context) -> Result<String> {
    let release = cx.release.get()?;
    Ok(stamp(&release.version, kubeadm::tag_among(&release.preloaded, "etcd").as_deref()))
}

/// What a control plane's components are at, which during an upgrade is ahead of its image.
async fn present_stamp(cx: &Context, name: &str) -> Result<String> {
    let node = cx.node(name)?;
    if let Some(stamp) = node.read_text(UPGRADED).await? {
        return Ok(stamp);
    }
    // Where it has no member, etcd's version is not its business.
    let own = etcd::Member::of(node).await?.map(|member| member.image_tag().to_owned());
    let etcd = own.or(kubeadm::tag_among(&cx.release.get()?.preloaded, "etcd"));
    Ok(stamp(cx.member(name)?.version.get()?, etcd.as_deref()))
}

pub async fn components_are_due(cx: &Context, name: &str) -> Result<bool> {
    Ok(present_stamp(cx, name).await? != target_stamp(cx)?)
}

/// Refuses a version that Kubernetes' skew policy does not allow.
pub async fn check(cx: &Context) -> Result<()> {
    let release = cx.release.get()?;
    let minor = |tag: &str| Version::parse(tag).ok().map(|version| (version.major, version.minor));
    let new_etcd = kubeadm::tag_among(&release.preloaded, "etcd").unwrap_or_default();
    for node in &cx.spec.nodes {
        let mut versions = vec![cx.member(&node.name)?.version.get()?.clone()];
        if node.role == Role::ControlPlane {
            let stamp = present_stamp(cx, &node.name).await?;
            versions.push(stamp.split(' ').next().unwrap_or_default().parse()?);
        }
        if let Some(member) = etcd::Member::of(cx.node(&node.name)?).await?
            && minor(&new_etcd).is_some_and(|new| minor(member.image_tag()) > Some(new))
        {
            let tag = member.image_tag();
            return Err(eyre!("{} runs etcd {tag}, which cannot go back to {new_etcd}", node.name)
                .hint("choose an image of the same family as the cluster's"));
        }
        for version in versions {
            check_skew(&node.name, node.role, &version, &release.version)?;
        }
        render(&cx.spec, node, &kubeadm::placeholder_facts(&cx.spec, release.version.clone()))?;
    }
    Ok(())
}

fn check_skew(name: &str, role: Role, from: &Version, to: &Version) -> Result<()> {
    let reach = from.minor + if role == Role::ControlPlane { 1 } else { KUBELET_SKEW };
    if to < from {
        Err(eyre!("{name} is at v{from}, and Kubernetes cannot go back to v{to}")
            .hint("create a new cluster for an older version"))
    } else if to.minor > reach {
        Err(eyre!("{name} is at v{from}, too far behind v{to}")
            .hint(format!("upgrade to 1.{} first", from.minor + 1)))
    } else {
        Ok(())
    }
}

async fn hand_out(cx: &Context) -> Result<()> {
    let nodes =
        cx.node_names().map(|name| cx.node(name).cloned()).collect::<Result<Vec<Node>>>()?;
    cx.release.get()?.hand_out(&nodes, &prepare::quiet_progress(cx, HAND_OUT)).await
}

async fn configure(cx: &Context, name: &str) -> Result<()> {
    let release = cx.release.get()?;
    let facts = kubeadm::facts(cx, name, &release.version, &release.preloaded).await?;
    let rendered = render(&cx.spec, cx.node_spec(name)?, &facts)?;
    let files = Files::new().file(next(CONFIG), 0o600, rendered.config);
    cx.node(name)?.write(&files.file(next(BOOTSTRAP), 0o600, rendered.bootstrap)).await
}

/// The tag of etcd in the new config. Without one, kubeadm has to choose.
async fn next_etcd_tag(node: &Node) -> Result<Option<String>> {
    let documents = yaml::documents(&node.read_text(&next(CONFIG)).await?.unwrap_or_default())?;
    Ok(documents
        .iter()
        .find_map(|document| Some(document.pointer("/etcd/local/imageTag")?.as_str()?.to_owned())))
}

async fn swap_etcd(cx: &Context, name: &str) -> Result<()> {
    let node = cx.node(name)?;
    let versions = etcd::Member::of(node).await?.zip(next_etcd_tag(node).await?);
    if versions.is_none_or(|(member, tag)| member.image_tag() == tag) {
        return Ok(());
    }
    let phase = [KUBEADM, "init", "phase", "etcd", "local", "--config", &next(BOOTSTRAP)];
    node.command(["bash", "-c", SWAP_ETCD, "swap"]).args(phase).run().await?;
    control_plane::await_api(cx, name, Stage::Ready).await
}

async fn run_kubeadm(cx: &Context, name: &str) -> Result<()> {
    let (node, release) = (cx.node(name)?, cx.release.get()?);
    let due = cx.spec.control_planes().map(|node| components_are_due(cx, &node.name));
    let is_first = try_join_all(due).await?.into_iter().all(|due| due);
    let version = format!("v{}", release.version);
    let mut args = vec![KUBEADM, "upgrade"];
    if is_first {
        // kubeadm upgrades to what the cluster's copy says, which still has the old images' tags.
        node.command([KUBEADM, "init", "phase", "upload-config", "all", "--config", &next(CONFIG)])
            .run()
            .await?;
        args.extend(["apply", &version, "--yes"]);
    } else {
        args.push("node");
    }
    // Preflight would pull images and judge the host's kernel. `check` has seen to the versions.
    args.push("--ignore-preflight-errors=all");
    if next_etcd_tag(node).await?.is_some() {
        args.push("--etcd-upgrade=false");
    }
    if release.version.minor >= 32 {
        // kubeadm would also rewrite the Corefile.
        args.push("--skip-phases=preflight,addon/coredns");
    }
    if let Some(directory) = &cx.effective(name)?.patches_dir {
        args.extend(["--patches", directory]);
    }
    let command = node.command(["sh", "-c", EXCLUSIVELY, "upgrade", UPGRADED, &target_stamp(cx)?]);
    command.args(args).deadline(deadline::secs(1800)).run().await.map(drop)
}

async fn converge_addons(cx: &Context) -> Result<()> {
    let (api, release) = (cx.api()?, cx.release.get()?);
    let name = cx.node_names().next().ok_or_else(|| eyre!("no node is left to upgrade"))?;
    if let Some(tag) = kubeadm::tag_among(&release.preloaded, DNS_IMAGE) {
        api.edit::<ConfigMap>("kube-system", "coredns", |map| {
            addons::fit_corefile(map, Some(&tag))
        })
        .await?;
        let repository = format!("registry.k8s.io/{DNS_IMAGE}:");
        let retag = |deployment: &mut Value| {
            if let Some(Value::String(image)) =
                deployment.pointer_mut("/spec/template/spec/containers/0/image")
                && image.starts_with(&repository)
            {
                *image = format!("{repository}{tag}");
            }
        };
        api.edit::<Deployment>("kube-system", "coredns", retag).await?;
    }

    // Only what the two images disagree on, so that the user's own edits mostly stay.
    let effective = cx.effective(name)?;
    let old = addons::from_image(cx, cx.node(name)?, effective).await?;
    let mut new = addons::from_image(cx, &release.source, effective).await?;
    new.retain(|object| !old.contains(object));
    let identity = |object: &Value| {
        ["/kind", "/metadata/namespace", "/metadata/name"].map(|at| object.pointer(at).cloned())
    };
    let (changed, added): (Vec<_>, Vec<_>) =
        new.into_iter().partition(|object| old.iter().any(|old| identity(old) == identity(object)));
    api.create_missing(&added).await?;
    // Next to nothing in a StorageClass can change.
    for object in changed.iter().filter(|object| object["kind"] != "StorageClass") {
        api.replace(object).await?;
    }
    Ok(())
}

/// Unlike `kubeadm upgrade node`, this keeps the kubelet patches that only this node has.
async fn kubelet(cx: &Context, name: &str) -> Result<()> {
    let phase = |phase: &[&str]| {
        cx.node(name).map(|node| {
            node.command([KUBEADM, "init", "phase"])
                .args(phase)
                .args(["--config", &next(BOOTSTRAP)])
                .run()
        })
    };
    phase(&["kubelet-start"])?.await?;
    // To kubeadm's upgrade, these members are somebody else's.
    if cx.node_spec(name)?.role == Role::Etcd {
        phase(&["etcd", "local"])?.await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_control_plane_moves_one_minor_version_and_never_back() {
        let allowed = |role, from: &str, to: &str| {
            check_skew("n", role, &from.parse().unwrap(), &to.parse().unwrap()).is_ok()
        };
        assert!(allowed(Role::ControlPlane, "1.33.4", "1.34.3"));
        assert!(allowed(Role::ControlPlane, "1.34.3", "1.34.3"));
        assert!(!allowed(Role::ControlPlane, "1.32.3", "1.34.3"));
        assert!(!allowed(Role::ControlPlane, "1.34.3", "1.34.2"));
        assert!(allowed(Role::Worker, "1.31.0", "1.34.3"));
        assert!(!allowed(Role::Worker, "1.30.0", "1.34.3"));
    }
}
