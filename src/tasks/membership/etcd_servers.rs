//! Telling an API server which etcd nodes there are.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use crate::base::error::Result;
use crate::base::script::script;
use crate::base::yaml;
use crate::config::ClusterSpec;
use crate::node::Files;
use crate::pipeline::Task;
use crate::provision::credentials::Authorities;
use crate::provision::kubeadm_node::{API_SECS, KubeadmNode, Stage};
use crate::provision::{Env, configs, probe};
use crate::render::edits;
use crate::render::kubeadm::etcd_endpoints;
use crate::render::paths::MANIFESTS;

pub async fn point(env: &Env, spec: &ClusterSpec, name: &str) -> Result<()> {
    let machine = &KubeadmNode::read(spec, &env.cluster().await?.get(name)?.node).await?;
    let rewrite =
        async |_: &str| configs::rewrite(spec, machine, &Authorities::read(machine).await?).await;
    env.each(Task::new("configure", "Writing configuration"), [name], rewrite).await?;
    let task = Task::new("etcd-servers", "Telling the API server of etcd's members")
        .waits()
        .within(API_SECS + 10);
    env.each(task, [name], async |_| restart(spec, machine).await).await
}

/// Changes only the list of members, in kubeadm's ConfigMap and in the manifest, so users' edits stay.
async fn restart(spec: &ClusterSpec, machine: &KubeadmNode) -> Result<()> {
    let node = &machine.node;
    let endpoints = etcd_endpoints(spec);
    let point = |map: &mut Value| {
        let Some(Value::String(text)) = map.pointer_mut("/data/ClusterConfiguration") else {
            return;
        };
        let Ok(mut config) = edits::document(text) else { return };
        config["etcd"]["external"]["endpoints"] = json!(endpoints);
        yaml::to_string(&config).into_iter().for_each(|pointed| *text = pointed);
    };
    machine.api().await?.edit::<ConfigMap>("kube-system", "kubeadm-config", point).await?;

    let path = format!("{MANIFESTS}/kube-apiserver.yaml");
    let manifest = node.read_from_image(&path).await?;
    let argument = format!("--etcd-servers={}", endpoints.join(","));
    let mut words = manifest.split(|c: char| c.is_whitespace() || c == '"' || c == '\'');
    let before = words.rfind(|word| word.starts_with("--etcd-servers="));
    let manifest = manifest.replace(before.unwrap_or(&argument), &argument);
    node.write(&Files::new().file(path, 0o600, manifest)).await?;
    node.command(script!("end-api-server", using "own-processes.sh")).output().await?;
    probe::until(node, &["argument", &argument]).await?;
    machine.await_api(Stage::Ready, true).await
}
