//! The steps of an upgrade.

pub mod edits;

use std::cell::Cell;
use std::collections::BTreeMap;

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use self::edits::Edits;
use super::release::{KUBEADM, Release};
use super::replace::merge::Merge;
use super::{etcd_floor, replace};
use crate::addons::from_image;
use crate::base::error::{Result, eyre};
use crate::base::script::script;
use crate::base::{deadline, yaml};
use crate::config::Role;
use crate::node::{Files, Node};
use crate::pipeline::Task;
use crate::plan::{self, KubeadmCommand, UpgradeStep};
use crate::provision::credentials::Authorities;
use crate::provision::existing::Existing;
use crate::provision::kubeadm_node::{KubeadmNode, Stage};
use crate::provision::{Env, configs, endpoint};
use crate::render::addons::fit_corefile;
use crate::render::kubeadm::{DNS_IMAGE, render_edited, tag_among};
use crate::render::paths::{BOOTSTRAP, CONFIG, UPGRADED, UPGRADING, next};
use crate::render::zones;
use crate::state::{Depth, observe};
use crate::{etcd, pki};

/// Refuses nodes with changes that the upgrade cannot keep, and returns their edits. It touches none of them.
async fn check(
    existing: &Existing<'_>,
    release: &Release,
    authorities: &Authorities,
    names: &[String],
) -> Result<BTreeMap<String, Edits>> {
    let mut members = existing.cluster.named(names)?;
    members.retain(|member| member.container.image_id != release.target.image_id);
    let merges = members.iter().map(|member| Merge::find(&existing.spec, member, &release.source));
    Merge::check(&try_join_all(merges).await?)?;
    etcd_floor::check_members(existing, &release.target).await?;
    Edits::find(existing, authorities, &release.target, names).await
}

/// Sets `has_begun` before its first change.
pub async fn perform(
    env: &Env,
    release: &Release,
    step: &UpgradeStep,
    has_begun: &Cell<bool>,
) -> Result<()> {
    let existing = &Existing::read(env, &[]).await?;
    let target = &release.target;
    if !matches!(step, UpgradeStep::Prepare(_)) {
        has_begun.set(true);
    }
    match step {
        UpgradeStep::Prepare(names) => {
            let authorities = Authorities::read(existing.control_plane().await?).await?;
            let edits = check(existing, release, &authorities, names).await?;
            has_begun.set(true);
            prepare(existing, release, &authorities, names, &edits).await?;
            set_marker(existing, &target.image).await?;
            etcd_floor::swap_together(existing, target, &next_phase(&["etcd", "local"])).await
        }
        UpgradeStep::Components { name, command } => {
            env.events()
                .notice(format!("Taking the components of {name} to v{} ...", target.version));
            let machine = existing.machine(name)?;
            env.each(etcd_floor::swap_task(), [name], async |_| swap_etcd(machine).await).await?;
            let task =
                Task::new("kubeadm-upgrade", "Upgrading the control plane").waits().within(1800);
            env.each(task, [name], async |_| run_kubeadm(machine, release, *command).await).await
        }
        UpgradeStep::Addons { old_node } => {
            env.once(Task::new("addons", "Upgrading add-ons"), async || {
                converge_addons(existing, release, old_node.as_deref()).await
            })
            .await
        }
        UpgradeStep::Node { spec, name } => {
            env.events().notice(format!("Moving {name} to {} ...", target.image));
            env.each(
                Task::new("kubelet-config", "Configuring the kubelet"),
                [name],
                async |name| configure_kubelet(existing.machine(name)?).await,
            )
            .await?;
            replace::replace(env, spec, name, Some(release)).await
        }
        UpgradeStep::Finish => {
            plan::upgrade::verify(
                &observe(&env.engine, &env.name, Depth::Containers).await?,
                target,
            )?;
            set_marker(existing, "").await
        }
    }
}

async fn set_marker(existing: &Existing<'_>, image: &str) -> Result<()> {
    let files = Files::new().file(UPGRADING, 0o644, image);
    try_join_all(existing.cluster.nodes().map(|member| member.node.write(&files))).await.map(drop)
}

async fn prepare(
    existing: &Existing<'_>,
    release: &Release,
    authorities: &Authorities,
    names: &[String],
    edits: &BTreeMap<String, Edits>,
) -> Result<()> {
    let env = existing.env;
    let spec = &existing.spec;
    let token = pki::bootstrap_token();
    let nodes: Vec<_> =
        existing.cluster.named(names)?.iter().map(|member| member.node.clone()).collect();
    let configure = async |KubeadmNode { node, spec: own, .. }: &KubeadmNode| {
        let edits = edits.get(node.name()).ok_or_else(|| eyre!("its edits were not read"))?;
        let image = (&release.target.version, &release.preloaded[..]);
        let rendered = render_edited(
            spec,
            own,
            &configs::facts(spec, node, image, authorities, token.clone()).await?,
            &edits.uploaded,
        )?;
        let files = edits.add_to(Files::new())?.file(next(CONFIG), 0o600, rendered.config);
        node.write(&files.file(next(BOOTSTRAP), 0o600, rendered.bootstrap)).await
    };
    let task = Task::new("hand-out", "Loading the new components").within(1800);
    env.once(task, async || release.hand_out(spec, &nodes, &env.quiet_progress()).await).await?;
    let task = Task::new("configure", "Writing configuration");
    env.each(task, names, async |name| configure(existing.machine(name)?).await).await
}

/// Returns the tag of etcd in the new config. Without one, kubeadm has to choose.
async fn next_etcd_tag(node: &Node) -> Result<Option<String>> {
    let documents = yaml::documents(&node.read_text(&next(CONFIG)).await?.unwrap_or_default())?;
    Ok(documents
        .iter()
        .find_map(|document| Some(document.pointer("/etcd/local/imageTag")?.as_str()?.to_owned())))
}

/// Returns a phase of the new kubeadm, with the new config.
fn next_phase(phase: &[&str]) -> Vec<String> {
    let config = next(BOOTSTRAP);
    [&[KUBEADM, "init", "phase"], phase, &["--config", &config]]
        .concat()
        .into_iter()
        .map(String::from)
        .collect()
}

async fn swap_etcd(machine: &KubeadmNode) -> Result<()> {
    let node = &machine.node;
    let versions = etcd::Local::of(node).await?.zip(next_etcd_tag(node).await?);
    if versions.is_none_or(|(member, tag)| member.pod.image_tag() == tag) {
        return Ok(());
    }
    node.command(script!("swap-etcd", using "own-processes.sh"))
        .args(next_phase(&["etcd", "local"]))
        .run()
        .await?;
    machine.await_api(Stage::Ready, true).await
}

async fn run_kubeadm(
    machine: &KubeadmNode,
    release: &Release,
    command: KubeadmCommand,
) -> Result<()> {
    let node = &machine.node;
    let target = &release.target;
    if command != KubeadmCommand::Node {
        // kubeadm upgrades to what the cluster's copy says, which still has the old images' tags.
        node.command([KUBEADM, "init", "phase", "upload-config", "all", "--config", &next(CONFIG)])
            .run()
            .await?;
    }
    let version = format!("v{}", target.version);
    let mut args = match command {
        KubeadmCommand::Apply => vec![KUBEADM, "upgrade", "apply", &version, "--yes"],
        KubeadmCommand::UploadAndNode | KubeadmCommand::Node => vec![KUBEADM, "upgrade", "node"],
    };
    // Preflight would pull images and judge the host's kernel. The plan has seen to the versions.
    args.push("--ignore-preflight-errors=all");
    if next_etcd_tag(node).await?.is_some() {
        args.push("--etcd-upgrade=false");
    }
    if target.version.minor >= 32 {
        // kubeadm would also rewrite the Corefile.
        args.push("--skip-phases=preflight,addon/coredns");
    }
    if let Some(directory) = &machine.effective.patches_dir {
        args.extend(["--patches", directory]);
    }
    let command = node.command(script!("upgrade-once")).args([UPGRADED, &target.stamp()]);
    command.args(args).deadline(deadline::secs(1800)).run().await?;
    // kubeadm has written over the kubelet's settings, and this node may get no later turn.
    if machine.version == target.version {
        edits::upgrade_kubelet(node, KUBEADM).await?;
    }
    Ok(())
}

async fn converge_addons(
    existing: &Existing<'_>,
    release: &Release,
    old_node: Option<&str>,
) -> Result<()> {
    let spec = &existing.spec;
    let api = existing.api().await?;
    let events = existing.env.events();
    if let Some(tag) = tag_among(&release.preloaded, DNS_IMAGE) {
        api.edit::<ConfigMap>("kube-system", "coredns", |map| fit_corefile(map, Some(&tag)))
            .await?;
        let repository = format!("registry.k8s.io/{DNS_IMAGE}:");
        let retag = |deployment: &mut Value| {
            if let Some(Value::String(image)) =
                deployment.pointer_mut("/spec/template/spec/containers/0/image")
                && image.starts_with(&repository)
            {
                *image = format!("{repository}{tag}");
            }
            // Before Kubernetes 1.32, kubeadm has written the Deployment anew.
            zones::mount(deployment);
        };
        api.edit::<Deployment>("kube-system", "coredns", retag).await?;
    }

    // kubeadm has pointed kube-proxy past the nodes' own proxies.
    endpoint::point_objects(spec, existing.control_plane().await?).await?;

    // Only what the two images disagree on, so that the user's own edits mostly stay.
    let Some(old_node) = old_node else { return Ok(()) };
    let KubeadmNode { node, effective, .. } = existing.machine(old_node)?;
    let old = from_image::objects(spec, node, effective, events).await?;
    let mut new = from_image::objects(spec, &release.source, effective, events).await?;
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
async fn configure_kubelet(machine: &KubeadmNode) -> Result<()> {
    edits::upgrade_kubelet(&machine.node, KUBEADM).await?;
    // To kubeadm's upgrade, these members are somebody else's.
    if machine.spec.role == Role::Etcd {
        machine.node.command(next_phase(&["etcd", "local"])).run().await?;
    }
    Ok(())
}
