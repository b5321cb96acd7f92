//! Listing and deleting the registries that clusters share.

use serde::Serialize;

use crate::base::error::{Hint, Result, eyre};
use crate::engine::{Engine, State};
use crate::state::labels;

#[derive(Serialize)]
pub struct Registry {
    /// The registry's host, as it appears in image names.
    name: String,
    /// The name of the container and of its volume.
    container: String,
    /// The container's state, or `None` if only the volume is left.
    state: Option<State>,
    upstream: Option<String>,
}

pub async fn list(engine: &Engine) -> Result<Vec<Registry>> {
    let containers = engine.list_containers(labels::REGISTRY, None).await?;
    let mut registries = Vec::new();
    for mut volume in engine.list_volumes(labels::REGISTRY).await? {
        let container = containers.iter().find(|container| container.name == volume.name);
        registries.push(Registry {
            name: volume.labels.remove(labels::REGISTRY).unwrap_or_default(),
            state: container.map(|container| container.state),
            upstream: container.and_then(|own| own.labels.get(labels::UPSTREAM).cloned()),
            container: volume.name,
        });
    }
    Ok(registries)
}

/// Removes a registry with its images.
pub async fn delete(engine: &Engine, name: &str) -> Result<()> {
    let all = list(engine).await?;
    let Some(registry) = all.iter().find(|one| one.name == name || one.container == name) else {
        let names: Vec<_> = all.iter().map(|one| one.name.as_str()).collect();
        let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        return Err(
            eyre!("there is no registry named {name:?}").hint(format!("this engine has {known}"))
        );
    };
    if registry.state.is_some() {
        engine.remove(&registry.container).await?;
    }
    engine.remove_volume(&registry.container).await
}
