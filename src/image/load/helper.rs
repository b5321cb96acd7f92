//! A container that sees a part of Docker's storage.

use crate::base::error::Result;
use crate::engine::{ContainerSpec, HELPER_LABEL, Held, Storage};
use crate::node::Node;

pub(super) struct Helper {
    pub node: Node,
    held: Held,
}

impl Helper {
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
        let held = engine.hold(&spec).await?;
        let helper = Self { node: Node::new(engine.clone(), held.id.clone(), spec.name), held };
        helper.held.start().await.map(|_| helper)
    }
}

/// A removal flushes the disk, for which the load need not wait. At the latest, it ends with the process.
impl Drop for Helper {
    fn drop(&mut self) {
        let held = self.held.clone();
        tokio::spawn(async move { held.release().await });
    }
}
