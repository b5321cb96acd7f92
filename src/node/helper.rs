//! Running commands in a temporary container.

use super::Node;
use crate::base::error::{Result, with_cleanup};
use crate::engine::{ContainerSpec, Engine, Held};

/// A running container that ends with this process at the latest.
#[derive(Clone)]
pub struct Helper {
    pub node: Node,
    held: Held,
}

impl Helper {
    pub async fn start(engine: &Engine, spec: &ContainerSpec) -> Result<Self> {
        let held = engine.hold(spec).await?;
        let helper = Self { node: Node::new(engine.clone(), held.id.clone(), &spec.name), held };
        match engine.start(&helper.held.id).await {
            Ok(()) => Ok(helper),
            Err(error) => helper.close(Err(error)).await,
        }
    }

    pub async fn remove(&self) -> Result<()> {
        self.held.release().await
    }

    /// Removes the container, and passes on the result of the work in it.
    pub async fn close<T>(&self, result: Result<T>) -> Result<T> {
        with_cleanup(result, self.remove().await)
    }
}

impl Node {
    /// Starts a container, runs `work` with it, and removes it whether or not `work` succeeds.
    pub async fn with_helper<T>(
        engine: &Engine,
        spec: &ContainerSpec,
        work: impl AsyncFnOnce(&Node) -> Result<T>,
    ) -> Result<T> {
        let helper = Helper::start(engine, spec).await?;
        helper.close(work(&helper.node).await).await
    }
}
