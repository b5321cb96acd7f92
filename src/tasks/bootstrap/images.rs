//! The images of new nodes, each on its node's engine, and their prepared forms.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;

use super::origin::Original;
use crate::base::error::{Result, eyre, message};
use crate::base::verbose;
use crate::cache::{self, Prepared};
use crate::config::{ClusterSpec, NodeSpec};
use crate::engine::{Engine, Image};
use crate::image;
use crate::pipeline::Handoff;
use crate::provision::ids::TaskId;
use crate::provision::{Env, containers};
use crate::state::Member;

#[derive(Default)]
pub struct NodeImages(Handoff<Vec<Located>>);

/// An image that an engine has.
pub struct Located {
    pub engine: Engine,
    /// As that engine knows it.
    pub name: String,
    /// Those that are made from it.
    nodes: Vec<String>,
    /// Set if it is worth preparing.
    cache: Handoff<(Image, Option<Prepared>)>,
}

impl Located {
    /// Its name on another engine, which gets it if need be.
    pub async fn on(&self, other: &Engine, progress: &image::Progress) -> Result<String> {
        image::share(&self.engine, &self.name, other, progress).await
    }

    pub fn prepared(&self) -> Option<&Prepared> {
        self.cache.get().ok()?.1.as_ref()
    }

    async fn open_cache(&self) -> Result<()> {
        let Self { engine, name, .. } = self;
        let Some(image) = cache::is_worth_preparing(engine, name).await? else { return Ok(()) };
        let prepared = Prepared::open(engine, &image, name).await.unwrap_or_else(|error| {
            tracing::debug!(target: verbose::STEPS, "cannot use the cache: {}", message(&error));
            None
        });
        self.cache.put((image, prepared));
        Ok(())
    }
}

impl NodeImages {
    /// A name that one of the `siblings` uses stands for the image that it has.
    pub async fn ensure(
        &self,
        (env, spec): (&Env, &ClusterSpec),
        names: &[&str],
        original: Option<&Original<'_>>,
        siblings: &[Member],
    ) -> Result<()> {
        let (own, progress) = (&env.engine, &env.progress(TaskId::Images));
        let mut wanted = BTreeMap::<_, BTreeMap<_, Vec<String>>>::new();
        for NodeSpec { name, image, engine, .. } in &spec.nodes {
            if names.contains(&name.as_str()) {
                wanted.entry(image).or_default().entry(engine).or_default().push(name.clone());
            }
        }
        let mut all = Vec::new();
        for (name, by_engine) in wanted {
            let uses_it = |m: &&Member| spec.node(m.name()).is_some_and(|n| n.image == *name);
            let (source, image) = match (original, siblings.iter().find(uses_it)) {
                (Some(original), _) => {
                    let node = by_engine.values().flatten().last().map_or("", String::as_str);
                    let saved = original.image(own, spec, node).await?;
                    (
                        own.clone(),
                        saved.ok_or_else(|| eyre!("the snapshot has nothing for {node}"))?,
                    )
                }
                (_, Some(Member { node, container, .. })) => {
                    (node.engine().clone(), containers::same_image(node.engine(), container).await?)
                }
                _ => image::find_node(own, spec, name.as_deref(), progress).await?,
            };
            let locate = async |nodes: Vec<String>| {
                let engine = env.engine_of(spec, &nodes[0]).await?;
                let name = image::share(&source, &image, &engine, progress).await?;
                Result::<_>::Ok(Located { engine, name, nodes, cache: Handoff::default() })
            };
            all.extend(try_join_all(by_engine.into_values().map(locate)).await?);
        }
        self.0.put(all);
        Ok(())
    }

    pub fn of(&self, node: &str) -> Result<&Located> {
        let found = self.0.get()?.iter().find(|image| image.nodes.iter().any(|name| name == node));
        found.ok_or_else(|| eyre!("{node} has no image"))
    }

    pub async fn open_cache(&self) -> Result<()> {
        try_join_all(self.0.get()?.iter().map(Located::open_cache)).await.map(drop)
    }

    /// Has the engines prepare the images that the cache lacked, once the user's first pods have started.
    pub async fn fill_cache(&self) {
        for Located { engine, name, cache, .. } in self.0.get().into_iter().flatten() {
            let Ok((image, prepared)) = cache.get() else { continue };
            if let Some(prepared) = prepared {
                prepared.release().await;
            } else if let Err(error) =
                cache::start_preparing(engine, image, name, Duration::from_secs(3)).await
            {
                tracing::debug!(target: verbose::STEPS, "cannot prepare {name}: {}", message(&error));
            }
        }
    }
}
