//! Tricks that make a create, a join, a start or an upgrade faster, each in its own file. `docs/internals/speed.md` has their gains.

pub mod cache;
mod choice;
mod dead_leases;
mod dropped_resets;
mod early_kubelet;
mod first_pods;
mod gate;
mod held_kubelets;
mod host_volumes;
mod joined_network;
mod kept_addresses;
mod kubelet_restart;
mod one_api_first;
mod paused_kubelets;
mod preload;
pub mod prepared_images;
mod replaced_components;
mod seed;
mod speedup;
pub mod start;
mod timer_slack;

use std::cell::Cell;

use self::gate::Gated;
use self::speedup::{About, Speedup};
use crate::base::error::{Result, message};
use crate::base::verbose;
use crate::pipeline::Graph;
use crate::provision::Env;
use crate::provision::extension::Extension;
use crate::provision::new_nodes::NewNodes;
use crate::tasks::create::Sequence;
use crate::tasks::create::nodes::Groundwork;
use crate::tasks::membership::join;

const ALL: [&About; 16] = [
    &prepared_images::ABOUT,
    &seed::ABOUT,
    &timer_slack::ABOUT,
    &held_kubelets::ABOUT,
    &dropped_resets::ABOUT,
    &kubelet_restart::ABOUT,
    &early_kubelet::ABOUT,
    &kept_addresses::ABOUT,
    &paused_kubelets::ABOUT,
    &dead_leases::ABOUT,
    &one_api_first::ABOUT,
    &first_pods::ABOUT,
    &preload::ABOUT,
    &host_volumes::ABOUT,
    &joined_network::ABOUT,
    &replaced_components::ABOUT,
];

/// What the nodes are made for.
#[derive(Clone, Copy)]
pub enum Occasion<'s> {
    /// A setup may follow, which begins by loading these images.
    Create {
        uses_cache: bool,
        preload: Option<(&'s [String], &'s Cell<bool>)>,
    },
    Clone,
    Join {
        uses_cache: bool,
    },
}

/// The speed-ups of one create or join.
pub struct Speedups<'s>(Vec<Gated<'s>>);

/// Returns the names of the speed-ups that the environment leaves on.
fn turned_on() -> Result<Vec<&'static str>> {
    choice::from_environment(&ALL.map(|about| about.name))
}

impl<'s> Speedups<'s> {
    pub fn choose(occasion: Occasion<'s>) -> Result<Self> {
        let mut all: Vec<Box<dyn Speedup + 's>> = Vec::new();
        if let Occasion::Create { uses_cache: true, .. } | Occasion::Join { uses_cache: true } =
            occasion
        {
            all.push(Box::<prepared_images::PreparedImages>::default());
        }
        if let Occasion::Create { .. } | Occasion::Clone = occasion {
            all.push(Box::new(timer_slack::TimerSlack));
            all.push(Box::<held_kubelets::HeldKubelets>::default());
            all.push(Box::new(kubelet_restart::KubeletRestart));
            all.push(Box::new(early_kubelet::EarlyKubelet));
        }
        if let Occasion::Create { uses_cache, preload } = occasion {
            all.push(Box::new(dropped_resets::DroppedResets));
            all.push(Box::new(one_api_first::OneApiFirst));
            all.push(Box::new(first_pods::FirstPods));
            if uses_cache {
                all.push(Box::<seed::Seeding>::default());
            }
            if let Some((images, loaded)) = preload {
                all.push(Box::new(preload::Preload { images, loaded }));
            }
        }
        if let Occasion::Join { .. } = occasion {
            all.push(Box::new(joined_network::JoinedNetwork));
        }
        let on = turned_on()?;
        all.retain(|speedup| on.contains(&speedup.about().name));
        Ok(Self(all.into_iter().map(Gated).collect()))
    }

    pub fn extend<'a>(&'a self, sequence: &mut Sequence<'a>) {
        let Sequence { spec, work, last, base, extensions, .. } = sequence;
        extensions.extend(self.extend_groundwork(work, base.groundwork));
        for gated in &self.0 {
            for task in gated.0.tasks(spec, base) {
                work.add(gated.gate(task.hidden()));
            }
            for task in gated.0.last_tasks() {
                last.add(gated.gate(task.hidden()));
            }
            if let Some(task) = gated.0.undo(spec) {
                last.add(task.hidden().before(base.finish));
            }
        }
    }

    /// Returns the extensions for the nodes that join.
    pub fn extend_join<'a>(
        &'a self,
        graph: &mut Graph<'a, NewNodes<'a>>,
        names: &[String],
        base: &join::Base,
    ) -> Vec<&'a dyn Extension> {
        for gated in &self.0 {
            for task in gated.0.join_tasks(names, base) {
                graph.add(gated.gate(task.hidden()));
            }
        }
        self.extend_groundwork(graph, base.groundwork)
    }

    /// Extends the part that a join shares with a create. Returns the extensions for its nodes.
    fn extend_groundwork<'a>(
        &'a self,
        graph: &mut Graph<'a, NewNodes<'a>>,
        groundwork: Groundwork,
    ) -> Vec<&'a dyn Extension> {
        for task in self.0.iter().flat_map(|gated| gated.0.groundwork(groundwork)) {
            graph.add(task.hidden());
        }
        self.0.iter().map(|gated| gated as &dyn Extension).collect()
    }
}

/// Runs a setup's steps with the speed-up that works beside them.
pub async fn during_setup<T>(env: &Env, steps: impl Future<Output = Result<T>>) -> Result<T> {
    beside(steps, &host_volumes::ABOUT, host_volumes::serve_all(env)).await
}

/// Runs the upgrade of a control plane's components with the speed-up that works beside it.
pub async fn during_upgrade(
    env: &Env,
    name: &String,
    upgrade: impl Future<Output = Result<()>>,
) -> Result<()> {
    beside(upgrade, &replaced_components::ABOUT, replaced_components::hurry(env, name)).await
}

/// Runs a speed-up for as long as `work` takes, which goes on without it after a failure.
async fn beside<T>(
    work: impl Future<Output = Result<T>>,
    about: &About,
    speedup: impl Future<Output = Result<()>>,
) -> Result<T> {
    let is_on = turned_on()?.contains(&about.name);
    let mut work = Box::pin(work);
    tokio::select! {
        done = &mut work => done,
        ended = Box::pin(speedup), if is_on => {
            or_without(about.name, ended);
            work.await
        }
    }
}

fn or_without<T: Default>(name: &str, result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        tracing::debug!(target: verbose::STEPS, "doing without {name}: {}", message(&error));
        T::default()
    })
}

/// Has a resumed create end what the speed-ups of the first attempt have left.
pub fn undo_earlier(sequence: &mut Sequence<'_>) {
    if let Some(task) = timer_slack::TimerSlack.undo(sequence.spec) {
        sequence.last.add(task.hidden().before(sequence.base.finish));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config;

    #[test]
    fn speed_ups_take_their_places_in_the_sequence() {
        let spec = config::load(None, &Default::default()).unwrap().spec;
        let speedups =
            Speedups::choose(Occasion::Create { uses_cache: true, preload: None }).unwrap();
        let mut sequence = Sequence::new(&spec);
        sequence.work.skip(sequence.base.lock);
        speedups.extend(&mut sequence);
        let tasks = sequence.summaries(true).unwrap();
        let after = |id| &tasks.iter().find(|task| task.id == id).unwrap().after;
        assert!(after("container").contains(&"cache"));
        assert!(after("controllers").contains(&"first-pods"));
        assert_eq!(after("finish"), &["timers"]);
    }
}
