//! Writes Kubernetes' built-in objects into a new etcd, from a copy that an earlier cluster gave.
//!
//! The API server would make them one request at a time before it is ready. It reads JSON as it reads
//! protobuf, and makes any object that it misses, so a seed that arrives late or in part costs only time. See
//! `EnsureRBACPolicy` in <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/registry/rbac/rest/storage_rbac.go>.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufReader;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::cache::{self, Kind};
use super::speedup::{About, Speedup};
use crate::base::error::{Result, message};
use crate::base::{deadline, verbose};
use crate::config::ClusterSpec;
use crate::engine::{Container, Engine, Volume};
use crate::node::Node;
use crate::pipeline::Handoff;
use crate::provision::extension::Extension;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::new_nodes::{NewNodes, NodeTask};
use crate::provision::probe;
use crate::state::labels;
use crate::tasks::create::Base;

pub const ABOUT: About = About { name: "seed", checked: Some(29..=37) };

/// A cluster does not need its seed, so no task here fails.
#[derive(Default)]
pub struct Seeding {
    /// Set if the cache lacks the seed that this cluster could give.
    empty_slot: Handoff<SeedSlot>,
}

impl Extension for Seeding {}

impl Speedup for Seeding {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tasks(&self, _: &ClusterSpec, base: &Base) -> Vec<NodeTask<'_>> {
        let task = NodeTask::new("seed", "Seeding etcd").waits().after(base.etcd).before(base.mark);
        vec![task.run(async |new, _| log_failure(self.sow(new).await))]
    }

    fn last_tasks(&self) -> Vec<NodeTask<'_>> {
        vec![NodeTask::new("keep-seed", "Keeping a seed").run(async |new, _| {
            match self.empty_slot.get() {
                Ok(slot) if new.is_usable.get() => log_failure(keep(slot, new.first()?).await),
                _ => Ok(()),
            }
        })]
    }
}

impl Seeding {
    async fn sow(&self, new: &NewNodes<'_>) -> Result<()> {
        let KubeadmNode { node, effective, .. } = new.first()?;
        let Some(settings) = &effective.seed_settings else { return Ok(()) };
        let slot = SeedSlot::new(&node.engine().inspect(node.id()).await?, settings);
        let Some(seed) = slot.load(node.engine()).await? else {
            self.empty_slot.put(slot);
            return Ok(());
        };
        let member = &new.etcd_member()?.node;
        write(seed, member).await?;
        ABOUT.log_use(member.name());
        new.has_built_in_objects.set(true);
        Ok(())
    }
}

fn log_failure(result: Result<()>) -> Result<()> {
    if let Err(error) = result {
        tracing::debug!(target: verbose::STEPS, "doing without a seed: {}", message(&error));
    }
    Ok(())
}

/// etcd serves a second or more before the API server does, and this fits in between.
async fn write(seed: Seed, node: &Node) -> Result<()> {
    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let uid = || uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string();
    let batches = seed.batches(&now, uid);
    let written = async { probe::etcd_gateway(node).await?.create(&batches).await };
    deadline::within(deadline::secs(30), "etcd", written).await
}

/// Takes the seed from a cluster that has just become usable, and whose user has no kubeconfig yet.
async fn keep(slot: &SeedSlot, first: &KubeadmNode) -> Result<()> {
    let api = first.api().await?;
    let list = async |(group, directory): (&str, &'static str)| {
        let resource = directory.rsplit('/').next().unwrap_or(directory);
        Result::<_>::Ok((directory, api.list_at(&format!("{group}/{resource}")).await?))
    };
    let lists = try_join_all(RESOURCES.map(list)).await?.into_iter().collect();
    slot.store(first.node.engine(), &Seed::select(&lists)).await
}

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const FLOW_CONTROL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";
const ACCOUNTS: &str = "serviceaccounts";
const BINDINGS: &str = "clusterrolebindings";

/// Where the API has each resource, and its directory in etcd. None of them holds a key, a token,
/// an address or the cluster's name.
const RESOURCES: [(&str, &str); 9] = [
    (RBAC, "clusterroles"),
    (RBAC, BINDINGS),
    (RBAC, "roles"),
    (RBAC, "rolebindings"),
    (FLOW_CONTROL, "flowschemas"),
    (FLOW_CONTROL, "prioritylevelconfigurations"),
    ("/apis/scheduling.k8s.io/v1", "priorityclasses"),
    ("/apis/apiregistration.k8s.io/v1", "apiregistration.k8s.io/apiservices"),
    ("/api/v1/namespaces/kube-system", ACCOUNTS),
];

/// How the field managers of Kubernetes' own components begin.
const BUILT_IN_WRITERS: [&str; 3] =
    ["kube-apiserver", "api-priority-and-fairness-", "clusterrole-aggregation-controller"];

/// Objects by their directory in etcd.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
struct Seed(BTreeMap<String, Vec<Value>>);

impl Seed {
    /// Takes the built-in objects from the API's lists, which come with their directories.
    fn select(lists: &BTreeMap<&str, Value>) -> Self {
        let bindings = lists.get(BINDINGS).into_iter().flat_map(|list| items(&list["items"]));
        let subjects = bindings.filter(|b| is_built_in(b)).flat_map(|b| items(&b["subjects"]));
        let accounts: BTreeSet<_> = subjects
            .filter(|subject| subject["kind"] == "ServiceAccount")
            .filter_map(|subject| subject["name"].as_str())
            .collect();
        // A controller's account has no fields, and so no writer.
        let is_controllers = |account: &Value| {
            writers(account).next().is_none()
                && account["metadata"]["name"].as_str().is_some_and(|name| accounts.contains(name))
        };
        let select = |(directory, list): (&&str, &Value)| {
            let is_kept = |object: &&Value| match *directory {
                ACCOUNTS => is_controllers(object),
                _ => is_built_in(object),
            };
            let objects = items(&list["items"]).filter(is_kept).map(|item| template(list, item));
            ((*directory).to_owned(), objects.collect())
        };
        Self(lists.iter().map(select).collect())
    }

    /// Returns etcd's keys and values for a cluster made at `now`, with new UIDs.
    ///
    /// Each batch becomes one revision. A watch may resume at any revision, so no batch has two
    /// objects of one resource.
    fn batches(self, now: &str, mut uid: impl FnMut() -> String) -> Vec<Vec<(String, String)>> {
        let mut batches = vec![Vec::new(); self.0.values().map(Vec::len).max().unwrap_or(0)];
        for (directory, objects) in self.0 {
            for (mut object, batch) in objects.into_iter().zip(&mut batches) {
                set_times(&mut object, now);
                object["metadata"]["uid"] = uid().into();
                let names = ["namespace", "name"].map(|field| object["metadata"][field].as_str());
                let path = Vec::from_iter(names.into_iter().flatten()).join("/");
                batch.push((format!("/registry/{directory}/{path}"), object.to_string()));
            }
        }
        batches
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn writers(object: &Value) -> impl Iterator<Item = &str> {
    items(&object["metadata"]["managedFields"]).map(|entry| entry["manager"].as_str().unwrap_or(""))
}

fn is_built_in(object: &Value) -> bool {
    let is_own = |writer: &str| BUILT_IN_WRITERS.iter().any(|own| writer.starts_with(own));
    writers(object).next().is_some() && writers(object).all(is_own)
}

/// Turns a list's item into an object that belongs to no cluster.
fn template(list: &Value, item: &Value) -> Value {
    let mut object = item.clone();
    object["apiVersion"] = list["apiVersion"].clone();
    object["kind"] = list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).into();
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|field, _| field != "uid" && field != "resourceVersion");
    }
    set_times(&mut object, "");
    object
}

fn set_times(object: &mut Value, time: &str) {
    object["metadata"]["creationTimestamp"] = time.into();
    for (list, field) in
        [("/metadata/managedFields", "time"), ("/status/conditions", "lastTransitionTime")]
    {
        let entries = object.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        entries.filter_map(|entry| entry.get_mut(field)).for_each(|old| *old = time.into());
    }
}

/// The version of a seed's content and encoding.
const FORMAT: u32 = 1;

/// The cache's place for the seed of one image and one set of settings. A seed is a label on an
/// empty volume, so it is made in one step, and read without a container.
struct SeedSlot {
    key: String,
    image: String,
}

impl SeedSlot {
    fn new(control_plane: &Container, settings: &str) -> Self {
        let key = format!(
            "{FORMAT}/{}/{}",
            control_plane.image_id,
            hex::encode(Sha256::digest(settings))
        );
        Self { key, image: control_plane.image.clone() }
    }

    /// A damaged seed is a miss, and is removed.
    async fn load(&self, engine: &Engine) -> Result<Option<Seed>> {
        for volume in engine.list_volumes(&format!("{}={}", labels::SEED, self.key)).await? {
            match decode(volume.labels.get(labels::SEED_OBJECTS).map_or("", String::as_str)) {
                Ok(seed) => return Ok(Some(seed)),
                Err(error) => {
                    tracing::debug!(target: verbose::STEPS, "{} is damaged: {}", volume.name, message(&error));
                    engine.remove_volume(&volume.name).await?;
                }
            }
        }
        Ok(None)
    }

    /// Does nothing if another command was quicker.
    async fn store(&self, engine: &Engine, seed: &Seed) -> Result<()> {
        if self.load(engine).await?.is_some() {
            return Ok(());
        }
        let labels = [
            (labels::SEED.into(), self.key.clone()),
            (labels::SEED_OBJECTS.into(), encode(seed)?),
            (labels::PREPARED_NAME.into(), self.image.clone()),
        ];
        engine
            .create_volume(&Volume { name: cache::volume_name("seed"), labels: labels.into() })
            .await?;
        cache::trim(engine, Kind::Seed).await
    }
}

/// gzip brings a checksum.
fn encode(seed: &Seed) -> Result<String> {
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut gzip, &serde_json::to_vec(seed)?)?;
    Ok(BASE64_STANDARD.encode(gzip.finish()?))
}

fn decode(text: &str) -> Result<Seed> {
    let gzip = BASE64_STANDARD.decode(text)?;
    Ok(serde_json::from_reader(BufReader::new(GzDecoder::new(&gzip[..])))?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(name: &str, writers: &[&str]) -> Value {
        let fields: Value = writers.iter().map(|w| json!({"manager": w, "time": "old"})).collect();
        json!({"metadata": {
            "name": name, "uid": "old", "resourceVersion": "old", "creationTimestamp": "old",
            "managedFields": fields,
        }})
    }

    fn batches() -> Vec<Vec<(String, String)>> {
        let binding = |name: &str, writers| {
            let mut binding = object(name, writers);
            binding["subjects"] = json!([{"kind": "ServiceAccount", "name": name}]);
            binding["status"] = json!({"conditions": [{"lastTransitionTime": "old"}]});
            binding
        };
        let account = |name, writers| {
            let mut account = object(name, writers);
            account["metadata"]["namespace"] = "kube-system".into();
            account
        };
        let bindings = json!({"apiVersion": "rbac/v1", "kind": "ClusterRoleBindingList", "items": [
            binding("job", &["kube-apiserver"]),
            binding("ttl", &["kube-apiserver"]),
            binding("edited", &["kube-apiserver", "kubectl-edit"]),
            binding("added", &["kubeadm"]),
            binding("unknown", &[]),
        ]});
        let accounts = json!({"apiVersion": "v1", "kind": "ServiceAccountList", "items": [
            account("job", &[]), account("ttl", &["kubectl-annotate"]), account("added", &[]),
        ]});
        let mut uids = 0..;
        Seed::select(&[(BINDINGS, bindings), (ACCOUNTS, accounts)].into())
            .batches("now", || uids.next().unwrap().to_string())
    }

    #[test]
    fn only_what_kubernetes_alone_wrote_is_kept_and_a_revision_has_one_of_a_kind() {
        let keys = batches().into_iter().map(|b| Vec::from_iter(b.into_iter().map(|(key, _)| key)));
        assert_eq!(
            Vec::from_iter(keys),
            [
                vec![
                    "/registry/clusterrolebindings/job",
                    "/registry/serviceaccounts/kube-system/job"
                ],
                vec!["/registry/clusterrolebindings/ttl"],
            ]
        );
    }

    #[test]
    fn nothing_of_the_first_clusters_identity_or_age_is_left() {
        let values: Vec<_> = batches().into_iter().flatten().map(|(_, value)| value).collect();
        assert!(!values.concat().contains("old"), "{values:?}");
        let objects: Vec<Value> = values.iter().map(|v| serde_json::from_str(v).unwrap()).collect();
        let uids: BTreeSet<_> = objects.iter().map(|o| o["metadata"]["uid"].as_str()).collect();
        assert_eq!(uids.len(), 3);
        assert_eq!(objects[0]["kind"], "ClusterRoleBinding");
        assert_eq!(objects[0]["metadata"]["creationTimestamp"], "now");
    }

    #[test]
    fn no_damage_gives_another_seed() {
        let seed: Seed =
            serde_json::from_str(r#"{"roles": [{"name": "a"}, {"name": "b"}]}"#).unwrap();
        let text = encode(&seed).unwrap();
        assert_eq!(decode(&text).unwrap(), seed);
        for at in 0..text.len() {
            assert!(decode(&text[..at]).is_err(), "cut at {at}");
            let changed = format!("{}x{}", &text[..at], &text[at + 1..]);
            assert!(decode(&changed).ok().is_none_or(|read| read == seed), "changed at {at}");
        }
    }
}
