//! Running commands in a temporary container.

use super::Node;
use crate::base::error::{Result, with_cleanup};
use crate::engine::{ContainerSpec, Engine};

impl Node {
    /// Starts a container, runs `work` with it, and removes it whether or not `work` succeeds.
    pub async fn with_helper<T>(
        engine: &Engine,
        spec: &ContainerSpec,
        work: impl AsyncFnOnce(&Node) -> Result<T>,
    ) -> Result<T> {
        let held = engine.hold(spec).await?;
        let run = async {
            held.start().await?;
            work(&Node::new(engine.clone(), held.id.clone(), &spec.name)).await
        };
        with_cleanup(run.await, held.release().await)
    }
}
