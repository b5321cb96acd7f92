//! Giving a clone's nodes their originals' images and files.

use async_trait::async_trait;
use futures::future::OptionFuture;
use tokio::sync::Mutex;

use super::objects::SavedObjects;
use crate::base::error::{Result, eyre};
use crate::base::yaml;
use crate::config::{ClusterSpec, Role};
use crate::engine::Engine;
use crate::pipeline::{Handoff, PerNode};
use crate::provision::containers::Draft;
use crate::provision::extension::Extension;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::render::FileSet;
use crate::render::clone::{Heir, Names, SavedFiles};
use crate::render::kubeadm::{Facts, Rendered};
use crate::snapshot::{Snapshot, Source};
use crate::state::labels;

#[derive(Clone, Copy)]
pub struct Original<'s> {
    pub snapshot: &'s Snapshot,
    /// The spec of the cluster that was saved.
    pub spec: &'s ClusterSpec,
}

pub struct Cloning<'s> {
    pub(super) original: Original<'s>,
    /// The engine that has the snapshot.
    engine: &'s Engine,
    spec: &'s ClusterSpec,
    /// The open snapshot of the first control plane, until it has been read and checked.
    pub(super) source: Mutex<Option<Source<'s>>>,
    /// What each node makes its own files from.
    pub(super) saved: PerNode<SavedFiles>,
    pub(super) objects: Handoff<SavedObjects>,
    /// How the names change, which depends on the first control plane's version.
    pub(super) names: Handoff<Names>,
}

impl<'s> Cloning<'s> {
    pub fn new(engine: &'s Engine, original: Original<'s>, spec: &'s ClusterSpec) -> Self {
        let saved = PerNode::new(&spec.names_with(&Role::ALL));
        Self {
            original,
            engine,
            spec,
            source: Mutex::default(),
            saved,
            objects: Handoff::default(),
            names: Handoff::default(),
        }
    }

    fn name_in_original(&self, container: &str) -> String {
        self.spec.name_in(&self.original.spec.name, container)
    }
}

#[async_trait(?Send)]
impl Extension for Cloning<'_> {
    async fn image(&self, container: &str) -> Result<Option<(Engine, String)>> {
        let snapshot = self.original.snapshot;
        match snapshot.image_for(self.engine, &self.name_in_original(container)).await? {
            None if self.spec.node(container).is_some() => {
                Err(eyre!("the snapshot has nothing for {container}"))
            }
            saved => Ok(saved.map(|image| (self.engine.clone(), image))),
        }
    }

    fn brings_state(&self) -> bool {
        true
    }

    fn edit_container(&self, engine: &Engine, draft: &mut Draft) {
        draft.expect_snapshot(engine);
        let snapshot = self.original.snapshot.manifest.name.clone();
        draft.container.labels.insert(labels::CLONED.into(), snapshot);
    }

    /// These files come last, so that the user's edits to those of the config stay.
    async fn fill_last(&self, machine: &KubeadmNode) -> Result<()> {
        let Original { snapshot, spec } = self.original;
        let name = machine.name();
        let source = snapshot.source_for(spec, &machine.node, self.name_in_original(name)).await?;
        let inherited = source.inherit(&machine.effective.certificates_dir).await;
        let filled = inherited.and_then(|files| self.saved.put(name, files));
        let is_first = self.spec.control_planes().next().is_some_and(|first| first.name == name);
        if filled.is_err() || !is_first {
            return source.close(filled).await;
        }
        let earlier = self.source.lock().await.replace(source);
        OptionFuture::from(earlier.map(Source::discard)).await.transpose()?;
        Names::new(spec, self.spec, &machine.version).map(|names| self.names.put(names))
    }

    async fn config_files(
        &self,
        machine: &KubeadmNode,
        facts: &Facts,
        config: &Rendered,
    ) -> Result<FileSet> {
        let heir = Heir {
            node: &machine.spec,
            names: self.names.get()?,
            addresses: &facts.addresses,
            bootstrap: &yaml::documents(&config.bootstrap)?,
        };
        heir.files(self.saved.get(machine.name())?)
    }

    fn holds_api_server(&self, _: &KubeadmNode, _: bool) -> bool {
        true
    }
}
