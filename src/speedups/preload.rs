//! Loads a setup's leading images while the API server starts, which leaves a core free.

use std::cell::Cell;

use super::speedup::{About, Speedup};
use crate::config::ClusterSpec;
use crate::image::load::inventory::Scope;
use crate::image::load::{self, Images};
use crate::provision::extension::Extension;
use crate::provision::new_nodes::NodeTask;
use crate::tasks::create::Base;

pub const ABOUT: About = About { name: "preload", checked: None };

pub struct Preload<'s> {
    pub images: &'s [String],
    /// Set once all nodes have the images.
    pub loaded: &'s Cell<bool>,
}

impl Extension for Preload<'_> {}

impl Speedup for Preload<'_> {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tasks(&self, _: &ClusterSpec, base: &Base) -> Vec<NodeTask<'_>> {
        let task = NodeTask::new("preload", "Loading the setup's images").waits().within(3600);
        vec![task.after([base.etcd, base.workers]).run(async |new, _| {
            let nodes: Vec<_> = new.all()?.iter().map(|machine| machine.node.clone()).collect();
            let progress = new.env.quiet_progress();
            let load = load::into_nodes(
                &new.env.engine,
                &nodes,
                Images::Engine(self.images),
                Scope::Cluster,
                &progress,
            );
            ABOUT.log_use("all nodes");
            // After a failure, the setup's own step tries again, and reports it.
            self.loaded.set(load.await.is_ok());
            Ok(())
        })]
    }
}
