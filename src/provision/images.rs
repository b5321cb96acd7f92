//! The images of new nodes, each on its node's engine.

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures::future::try_join_all;

use super::extension::Extension;
use super::{Env, containers};
use crate::base::error::Result;
use crate::config::{ClusterSpec, NodeSpec};
use crate::engine::Engine;
use crate::image;
use crate::pipeline::Task;
use crate::state::Member;

pub const ENSURING: &str = "Ensuring images";

pub fn task<'a, C>() -> Task<'a, C> {
    Task::new("images", ENSURING).within(3600)
}

/// An image that an engine has.
pub struct Located {
    pub engine: Engine,
    /// The image's name on that engine.
    pub name: String,
    /// The nodes that are made from the image.
    pub nodes: Vec<String>,
}

/// Gets each node's image to its engine.
pub(super) async fn ensure(
    env: &Env,
    spec: &ClusterSpec,
    names: &[&str],
    extensions: &[&dyn Extension],
) -> Result<Vec<Located>> {
    let progress = &env.progress();
    let mut wanted = BTreeMap::<_, BTreeMap<_, Vec<String>>>::new();
    for NodeSpec { name, image, engine, .. } in &spec.nodes {
        if names.contains(&name.as_str()) {
            wanted.entry(image).or_default().entry(engine).or_default().push(name.clone());
        }
    }
    let mut all = Vec::new();
    for (name, by_engine) in wanted {
        let node = by_engine.values().flatten().last().map_or("", String::as_str);
        let (source, image) = match chosen(extensions, node).await? {
            Some(chosen) => chosen,
            None => image::find_node(&env.engine, spec, name.as_deref(), progress).await?,
        };
        let locate = async |nodes: Vec<String>| {
            let engine = env.engine_of(spec, &nodes[0]).await?;
            let name = image::share(&source, &image, &engine, progress).await?;
            Result::<_>::Ok(Located { engine, name, nodes })
        };
        all.extend(try_join_all(by_engine.into_values().map(locate)).await?);
    }
    Ok(all)
}

/// Returns the image that an extension has chosen for this container.
pub async fn chosen(
    extensions: &[&dyn Extension],
    container: &str,
) -> Result<Option<(Engine, String)>> {
    for extension in extensions {
        if let Some(found) = extension.image(container).await? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Gives a new node the very image of an existing one whose config names the same.
pub struct Siblings<'a> {
    pub spec: &'a ClusterSpec,
    pub members: &'a [Member],
}

#[async_trait(?Send)]
impl Extension for Siblings<'_> {
    async fn image(&self, container: &str) -> Result<Option<(Engine, String)>> {
        let named = |name| self.spec.node(name).map(|node| &node.image);
        let is_sibling = |member: &&Member| match named(container) {
            Some(image) => self.spec.node(member.name()).is_some_and(|node| node.image == *image),
            None => member.name() == container,
        };
        let Some(Member { node, container, .. }) = self.members.iter().find(is_sibling) else {
            return Ok(None);
        };
        Ok(Some((node.engine().clone(), containers::same_image(node.engine(), container).await?)))
    }
}
