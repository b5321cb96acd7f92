//! Taking a seed from a first cluster, and writing it into the etcd of later ones.

use futures::future::try_join_all;
use k8s_openapi::jiff::Timestamp;

use super::new_nodes::NewNodes;
use crate::base::error::{Result, message};
use crate::base::{deadline, verbose};
use crate::cache::SeedSlot;
use crate::node::Node;
use crate::pipeline::Handoff;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::probe;
use crate::render::seed::{RESOURCES, Seed};

/// A cluster does not need its seed, so nothing here fails.
#[derive(Default)]
pub(super) struct Seeding {
    /// Set if the cache lacks the seed that this cluster could give.
    empty_slot: Handoff<SeedSlot>,
    written: Handoff<()>,
}

impl Seeding {
    pub async fn write(&self, new: &NewNodes<'_>) {
        let work = async {
            let Some(slot) = slot(new.first()?).await? else { return Ok(()) };
            let Some(found) = slot.load(new.first()?.node.engine()).await? else {
                self.empty_slot.put(slot);
                return Ok(());
            };
            write(found, &new.etcd_member()?.node).await.map(|()| self.written.put(()))
        };
        if new.env.uses_cache {
            note_failure(work.await);
        }
    }

    pub fn is_written(&self) -> bool {
        self.written.get().is_ok()
    }

    pub async fn keep(&self, new: &NewNodes<'_>) {
        if let Ok(slot) = self.empty_slot.get() {
            note_failure(async { keep(slot, new.first()?).await }.await);
        }
    }
}

fn note_failure(result: Result<()>) {
    if let Err(error) = result {
        tracing::debug!(target: verbose::STEPS, "doing without a seed: {}", message(&error));
    }
}

/// None if this cluster can neither use nor give a seed.
async fn slot(first: &KubeadmNode) -> Result<Option<SeedSlot>> {
    let Some(settings) = &first.effective.seed_settings else { return Ok(None) };
    Ok(Some(SeedSlot::new(&first.node.engine().inspect(first.node.id()).await?, settings)))
}

/// etcd serves a second or more before the API server does, and this fits in between.
async fn write(seed: Seed, node: &Node) -> Result<()> {
    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let uid = || uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string();
    let batches = seed.batches(&now, uid);
    let written = async { probe::etcd_gateway(node).await?.create(&batches).await };
    deadline::within(deadline::secs(30), "etcd", written).await
}

/// For a cluster that has just become usable, and whose user has no kubeconfig yet.
async fn keep(slot: &SeedSlot, first: &KubeadmNode) -> Result<()> {
    let api = first.api().await?;
    let list = async |(group, directory): (&str, &'static str)| {
        let resource = directory.rsplit('/').next().unwrap_or(directory);
        Result::<_>::Ok((directory, api.list_at(&format!("{group}/{resource}")).await?))
    };
    let lists = try_join_all(RESOURCES.map(list)).await?.into_iter().collect();
    slot.store(first.node.engine(), &Seed::select(&lists)).await
}
