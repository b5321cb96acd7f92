//! A container that sees a part of Docker's storage.

use crate::base::error::Result;
use crate::engine::{ContainerSpec, HELPER_LABEL, Storage};
use crate::node::{Helper, Node};

pub(super) struct StorageHelper(Helper);

impl StorageHelper {
    /// `lender` lends its image.
    pub async fn start(lender: &Node, storage: Storage) -> Result<Self> {
        let engine = lender.engine();
        let spec = ContainerSpec {
            name: format!("kindrs-load-{:08x}", rand::random::<u32>()),
            image: engine.inspect(lender.id()).await?.image_id,
            // No cluster has this name, so `prune` removes one that was never started.
            labels: [(HELPER_LABEL.to_owned(), "kindrs_load".to_owned())].into(),
            entrypoint: Some(vec!["cat".into()]),
            storage: Some(storage),
            ..ContainerSpec::default()
        };
        Helper::start(engine, &spec).await.map(Self)
    }

    pub fn node(&self) -> &Node {
        &self.0.node
    }
}

/// A removal flushes the disk, for which the load need not wait.
impl Drop for StorageHelper {
    fn drop(&mut self) {
        let helper = self.0.clone();
        tokio::spawn(async move { helper.remove().await });
    }
}
