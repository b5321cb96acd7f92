//! Waiting until every API server has seen what a reset wrote to etcd behind its back.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use serde_json::Value;

use crate::base::deadline;
use crate::base::error::Result;
use crate::base::wait::{self, Check};
use crate::config::ClusterSpec;
use crate::etcd::Write;
use crate::kube::{Api, retry_for};
use crate::plan::available::items;
use crate::plan::reset::{Key, Object, Objects};
use crate::provision::kubeadm_node::KubeadmNode;
use crate::state::{Cluster, Group, Member};

/// API servers compile admission policies once a second.
const POLICY_PERIOD: Duration = Duration::from_millis(1100);

pub(super) struct Servers(Vec<Api>);

/// What API servers have to have seen.
#[derive(Default)]
pub(super) struct Written {
    /// The revision of the last write, by the path of its resource.
    revisions: BTreeMap<String, u64>,
    /// Whether discovery has to list a custom resource, by its CRD's name.
    types: BTreeMap<String, bool>,
    has_policies: bool,
}

impl Written {
    pub fn add(&mut self, write: &Write, revision: u64, objects: &Objects) {
        let key = Key::parse(&write.key);
        let old = objects.pairs.get(&write.key).and_then(|pair| pair.live.as_deref());
        let object = write.value.as_deref().or(old).and_then(Object::parse);
        let resource = key.built_in();
        let root = match (resource, object.map(|object| object.api_version())) {
            // Events have no cache, and the ranges no path.
            ("events" | "ranges" | "", _) => return,
            (_, Some("v1")) | ("secrets" | "configmaps", None) => "/api/v1".to_owned(),
            (_, Some(version)) => format!("/apis/{version}"),
            (_, None) if key.group.is_empty() => return,
            (_, None) => format!("/apis/{}/v1", key.group),
        };
        let latest = self.revisions.entry(format!("{root}/{resource}")).or_default();
        *latest = revision.max(*latest);
        self.has_policies |= resource.contains("admissionpolic");
        if resource == "customresourcedefinitions" {
            self.types.insert(key.path.to_owned(), write.value.as_deref().is_some_and(is_served));
        }
    }
}

fn is_served(definition: &[u8]) -> bool {
    let definition: Value = serde_json::from_slice(definition).unwrap_or_default();
    let is_established = |one: &Value| one["type"] == "Established" && one["status"] == "True";
    items(&definition["status"]["conditions"]).iter().any(is_established)
        && items(&definition["spec"]["versions"]).iter().any(|version| version["served"] == true)
}

impl Servers {
    pub async fn connect(cluster: &Cluster, spec: &ClusterSpec) -> Result<Self> {
        let one = async |member: &Member| {
            let api = KubeadmNode::read(spec, &member.node.through_one_exec())
                .await?
                .api()
                .await?
                .clone();
            // The first request opens the tunnel.
            retry_for(deadline::secs(60), async || api.fetch_text("/livez/ping").await)
                .await
                .map(|_| api)
        };
        try_join_all(cluster.group(Group::ControlPlane).map(one)).await.map(Self)
    }

    pub async fn await_all(&self, written: &Written) -> Result<()> {
        let one = async |api: &Api| {
            try_join_all(
                written.revisions.iter().map(|(path, revision)| api.await_cache(path, *revision)),
            )
            .await?;
            await_discovery(api, &written.types).await
        };
        try_join_all(self.0.iter().map(one)).await?;
        if written.has_policies {
            tokio::time::sleep(POLICY_PERIOD).await;
        }
        Ok(())
    }
}

async fn await_discovery(api: &Api, types: &BTreeMap<String, bool>) -> Result<()> {
    if types.is_empty() {
        return Ok(());
    }
    let check = async || {
        let listed = api.discovered().await?;
        Ok(match types.iter().find(|(name, is_wanted)| listed.contains(*name) != **is_wanted) {
            Some((name, _)) => Check::NotYet(format!("it is out of date on {name}")),
            None => Check::Done(()),
        })
    };
    wait::until("the API's discovery", deadline::secs(30), Duration::from_millis(10), check).await
}
