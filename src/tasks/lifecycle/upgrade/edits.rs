//! Edits to what kubeadm writes: its ConfigMaps, the static pods and the kubelet's settings.
//!
//! An edit is whatever differs from what the node's own kubeadm would write now.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::error::{Hint, Result, WrapErr, eyre};
use crate::base::script::script;
use crate::base::yaml;
use crate::config::{ClusterSpec, Role};
use crate::etcd;
use crate::node::{Files, Node};
use crate::plan::upgrade::Target;
use crate::provision::configs;
use crate::provision::credentials::Authorities;
use crate::provision::existing::Existing;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::render::edits;
use crate::render::kubeadm::{self, Uploaded, UploadedEdits};
use crate::render::paths::{BOOTSTRAP, CONFIG, MANIFESTS, OWN, UPGRADING, next};

const KUBELET: &str = "/var/lib/kubelet";
const SETTINGS: &str = "config.yaml";
const FLAGS: &str = "kubeadm-flags.env";
const RECORD: &str = "edits.json";

/// What an upgrade takes along for one node. It is recorded before kubeadm writes over any of it.
#[derive(Serialize, Deserialize)]
pub struct Edits {
    image: String,
    pub uploaded: UploadedEdits,
    kubelet: KubeletEdits,
}

#[derive(Serialize, Deserialize)]
struct KubeletEdits {
    settings: Option<Value>,
    flags: Vec<String>,
}

/// Returns the files, by name, that these phases would write to `directory`.
async fn preview(
    node: &Node,
    kubeadm: &str,
    config: String,
    directory: &str,
    phases: &[&str],
) -> Result<BTreeMap<String, String>> {
    let command = node.command(script!("preview-kubeadm")).args([directory, kubeadm]).args(phases);
    let printed = command.stdin_stream(futures::stream::iter([Ok(config.into())])).run().await?;
    let mut parts = printed.split('\0').map(str::to_owned);
    Ok(std::iter::from_fn(|| parts.next().zip(parts.next())).collect())
}

async fn preview_kubelet(
    node: &Node,
    kubeadm: &str,
    config: String,
) -> Result<BTreeMap<String, String>> {
    preview(node, kubeadm, config, KUBELET, &["kubelet-start"]).await
}

fn document(files: &BTreeMap<String, String>, name: &str) -> Result<Value> {
    edits::document(files.get(name).ok_or_else(|| eyre!("kubeadm wrote no {name}"))?)
}

async fn read_document(node: &Node, path: &str) -> Result<Option<Value>> {
    let document = node.read_text(path).await?.map(|text| edits::document(&text)).transpose();
    document.wrap_err_with(|| format!("cannot read {path} on {}", node.name()))
}

impl KubeletEdits {
    async fn find(node: &Node) -> Result<Self> {
        let plain =
            preview_kubelet(node, "kubeadm", node.read_from_image(BOOTSTRAP).await?).await?;
        let base = document(&plain, SETTINGS)?;
        let settings = read_document(node, &format!("{KUBELET}/{SETTINGS}")).await?;
        let text = async |path: String| node.read_text(&path).await.map(Option::unwrap_or_default);
        let plain_flags = edits::kubelet_flags(plain.get(FLAGS).map_or("", String::as_str));
        // Each start of the node sets its address and what it reserves.
        let reserved = text(format!("{OWN}/reserved")).await?;
        let mut flags = edits::kubelet_flags(&text(format!("{KUBELET}/{FLAGS}")).await?);
        flags.retain(|flag| {
            !plain_flags.contains(flag)
                && !flag.starts_with("--node-ip=")
                && !reserved.split_whitespace().any(|own| own == flag)
        });
        Ok(Self { settings: settings.and_then(|it| edits::between(&[&base], &it)), flags })
    }

    /// Gives the kubelet these files of kubeadm's, with the edits, and restarts it.
    async fn write(&self, node: &Node, mut written: BTreeMap<String, String>) -> Result<()> {
        if let Some((text, patch)) = written.get_mut(SETTINGS).zip(self.settings.as_ref()) {
            let mut settings = edits::document(text)?;
            json_patch::merge(&mut settings, patch);
            *text = yaml::to_string(&settings)?;
        }
        if let Some(text) = written.get_mut(FLAGS) {
            *text = edits::with_kubelet_flags(text, &self.flags);
        }
        let add = |files: Files, (name, text)| files.file(format!("{KUBELET}/{name}"), 0o644, text);
        node.write(&written.into_iter().fold(Files::new(), add)).await?;
        node.command(["systemctl", "restart", "kubelet"]).run().await.map(drop)
    }
}

/// Restarts a kubelet with the flags of a changed spec. Its other settings stay as they are.
pub async fn change_kubelet_flags(
    spec: &ClusterSpec,
    machine: &KubeadmNode,
    authorities: &Authorities,
) -> Result<()> {
    let node = &machine.node;
    if machine.effective.skips("kubelet-start") {
        return configs::rewrite(spec, machine, authorities).await;
    }
    let edits = KubeletEdits::find(node).await?;
    let facts = configs::present_facts(spec, machine, authorities).await?;
    let rendered = kubeadm::render(spec, &machine.spec, &facts)?;
    let mut written = preview_kubelet(node, "kubeadm", rendered.bootstrap.clone()).await?;
    written.retain(|name, _| name == FLAGS);
    edits.write(node, written).await?;
    node.write(&configs::with_configs(Files::new(), rendered)).await
}

/// Restarts a kubelet with the next version's config, as that version's `kubeadm` writes it.
pub async fn upgrade_kubelet(node: &Node, kubeadm: &str) -> Result<()> {
    let edits = Edits::read(node).await?.ok_or_else(|| eyre!("it has no {}", next(RECORD)))?;
    let config = node.read_from_image(&next(BOOTSTRAP)).await?;
    edits.kubelet.write(node, preview_kubelet(node, kubeadm, config).await?).await
}

impl Edits {
    /// Returns each node's edits. Refuses edits that an upgrade cannot take along.
    pub async fn find(
        existing: &Existing<'_>,
        authorities: &Authorities,
        target: &Target,
        names: &[String],
    ) -> Result<BTreeMap<String, Self>> {
        let mut all = BTreeMap::new();
        for KubeadmNode { node, .. } in existing.machines() {
            if node.read_text(UPGRADING).await?.as_ref() == Some(&target.image) {
                let recorded = Self::read(node).await?.filter(|it| it.image == target.image);
                all.extend(recorded.map(|edits| (node.name().to_owned(), edits)));
            }
        }
        let uploaded = match all.values().next() {
            Some(recorded) => recorded.uploaded.clone(),
            None => find_uploaded(existing, authorities).await?,
        };
        let one = async |name: &String| {
            let machine = existing.machine(name)?;
            // Once the upgrade has begun, the static pods may be those of the next kubeadm.
            let has_begun =
                machine.node.read_text(UPGRADING).await?.is_some_and(|it| !it.is_empty());
            let faults = match has_begun {
                true => Vec::new(),
                false => {
                    edited_pods(&existing.spec, machine, authorities, target, &uploaded).await?
                }
            };
            let kubelet = KubeletEdits::find(&machine.node).await?;
            let edits = Self { image: target.image.clone(), uploaded: uploaded.clone(), kubelet };
            Result::<_>::Ok(((name.clone(), edits), faults))
        };
        let found =
            try_join_all(names.iter().filter(|name| !all.contains_key(*name)).map(one)).await?;
        let (edits, faults): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let faults = faults.concat();
        if !faults.is_empty() {
            return Err(eyre!("kubeadm would write over these edits:\n- {}", faults.join("\n- ")).hint(
                "add them to the ConfigMap kubeadm-config, as `extraArgs` or `extraVolumes`, or undo them",
            ));
        }
        all.extend(edits);
        Ok(all)
    }

    async fn read(node: &Node) -> Result<Option<Self>> {
        let record = node.read(&next(RECORD)).await?;
        Ok(record.map(|bytes| serde_json::from_slice(&bytes)).transpose()?)
    }

    pub fn add_to(&self, files: Files) -> Result<Files> {
        Ok(files.file(next(RECORD), 0o600, serde_json::to_vec(self)?))
    }
}

async fn find_uploaded(
    existing: &Existing<'_>,
    authorities: &Authorities,
) -> Result<UploadedEdits> {
    let spec = &existing.spec;
    let machine = existing.control_plane().await?;
    let read = async |name: &str, key: &str| {
        let map = machine.api().await?.get::<ConfigMap>("kube-system", name).await?;
        let text = map.and_then(|map| map.data?.remove(key));
        let document = text.map(|text| edits::document(&text)).transpose();
        document.wrap_err_with(|| format!("cannot read the ConfigMap {name}"))
    };
    let facts = configs::present_facts(spec, machine, authorities).await?;
    let config = kubeadm::render(spec, &machine.spec, &facts)?.config;
    let uploaded = Uploaded {
        cluster: read("kubeadm-config", "ClusterConfiguration").await?,
        kubelet: read("kubelet-config", "kubelet").await?,
        defaulted_kubelet: document(
            &preview_kubelet(&machine.node, "kubeadm", config).await?,
            SETTINGS,
        )?,
    };
    UploadedEdits::find(spec, &facts, uploaded).wrap_err("cannot read the ConfigMap kubeadm-config")
}

/// Returns a line for each edited static pod that the upgrade writes anew.
async fn edited_pods(
    spec: &ClusterSpec,
    machine: &KubeadmNode,
    authorities: &Authorities,
    target: &Target,
    uploaded: &UploadedEdits,
) -> Result<Vec<String>> {
    let node = &machine.node;
    let role = machine.spec.role;
    let mut phases = Vec::new();
    let member = etcd::Local::of(node).await?;
    let has_other_etcd = member.is_some_and(|member| {
        role == Role::Etcd || target.etcd_tag.as_deref() != Some(member.pod.image_tag())
    });
    phases.extend(has_other_etcd.then_some("etcd local"));
    if role == Role::ControlPlane && (has_other_etcd || machine.version != target.version) {
        phases.push("control-plane all");
    }
    if phases.is_empty() {
        return Ok(Vec::new());
    }
    let facts = configs::present_facts(spec, machine, authorities).await?;
    let mut bases = BTreeMap::<_, Vec<_>>::new();
    for config in [
        node.read_from_image(CONFIG).await?,
        node.read_from_image(BOOTSTRAP).await?,
        kubeadm::render_edited(spec, &machine.spec, &facts, uploaded)?.config,
    ] {
        for (name, text) in preview(node, "kubeadm", config, MANIFESTS, &phases).await? {
            bases.entry(format!("{MANIFESTS}/{name}")).or_default().push(edits::document(&text)?);
        }
    }
    let mut faults = Vec::new();
    for (path, bases) in bases {
        let Some(current) = node.read_text(&path).await? else { continue };
        let current = edits::document(&edits::migrated(&current));
        let current = current.wrap_err_with(|| format!("cannot read {path} on {}", node.name()))?;
        let edited = edits::of_static_pod(&bases, &current);
        if !edited.is_empty() {
            faults.push(format!("{path} on {}: {}", node.name(), edited.join(", ")));
        }
    }
    Ok(faults)
}
