//! From a built image to running pods: once, or whenever its tag moves.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;

use super::images::TargetNodes;
use super::transaction::Request;
use crate::base::error::{Result, message};
use crate::image::Progress;
use crate::image::load::{Images, are_served};
use crate::node::Node;
use crate::tasks::lifecycle::rollout;

/// Engines differ in the events that they send, and a look at a tag costs them a millisecond.
const WATCH_PAUSE: Duration = Duration::from_millis(200);

/// The nodes, and the names that they have got.
type Loaded = (Vec<Node>, BTreeSet<String>);

pub struct Load<'a> {
    pub request: Request<'a>,
    /// The nodes to load into. An empty list means all.
    pub nodes: &'a [String],
    pub restart: bool,
    pub progress: Progress,
}

impl Load<'_> {
    pub async fn once(&self, images: Images<'_>) -> Result<()> {
        let loaded = self.load(images).await?;
        self.warn_of_latest(&loaded).await?;
        self.roll_out(Ok(loaded)).await
    }

    /// Reloads the images whenever their tags move. Only the first load, or a failure of the
    /// engine, ends it with an error.
    pub async fn watch(&self, references: &[String]) -> Result<()> {
        let events = &self.request.executor.events;
        let images = Images::Engine(references);
        let mut seen = self.ids(references).await?;
        let first = self.load(images).await?;
        self.warn_of_latest(&first).await?;
        let mut loaded = Ok(first);
        loop {
            let round = async {
                self.roll_out(loaded).await.unwrap_or_else(|error| events.warn(message(&error)));
                events.notice(format!("Watching {} ...", references.join(", ")));
                std::future::pending().await
            };
            // A build that crashes must not hold up the one that mends it.
            seen = tokio::select! {
                moved = self.moved(references, &seen) => moved?,
                never = round => never,
            };
            loaded = self.load(images).await;
        }
    }

    async fn load(&self, images: Images<'_>) -> Result<Loaded> {
        let targets = TargetNodes::find(self.request.engine, self.request.name, self.nodes).await?;
        if self.restart {
            targets.cluster.ensure_ours()?;
        }
        let names = targets.load(images, &self.progress).await?;
        Ok((targets.nodes, names))
    }

    async fn roll_out(&self, loaded: Result<Loaded>) -> Result<()> {
        let (nodes, names) = loaded?;
        if self.restart {
            rollout::restart(&self.request.env(), &nodes, &names).await
        } else {
            Ok(())
        }
    }

    async fn warn_of_latest(&self, (nodes, names): &Loaded) -> Result<()> {
        if let Some(name) = names.iter().find(|name| name.ends_with(":latest"))
            && !are_served(nodes).await?
        {
            self.request.executor.events.warn(format!(
                "by default, this cluster's pods pull {name} from a registry and ignore the loaded \
                 one; use another tag, or set `imagePullPolicy: IfNotPresent`"
            ));
        }
        Ok(())
    }

    /// Returns the images' IDs, or `None` while the engine lacks any of them.
    async fn ids(&self, references: &[String]) -> Result<Option<Vec<String>>> {
        let images =
            try_join_all(references.iter().map(|name| self.request.engine.inspect_image(name)))
                .await?;
        Ok(images.into_iter().map(|image| Some(image?.id)).collect())
    }

    async fn moved(
        &self,
        references: &[String],
        seen: &Option<Vec<String>>,
    ) -> Result<Option<Vec<String>>> {
        loop {
            tokio::time::sleep(WATCH_PAUSE).await;
            let now = self.ids(references).await?;
            if now.is_some() && now != *seen {
                return Ok(now);
            }
        }
    }
}
