//! Carrying out the steps of a config's `setup` in a running cluster.

mod audit;
mod chart;
mod condition;
mod host;
mod inputs;
mod manifests;
mod record;
mod sources;
mod tags;
mod undo;
mod variables;
mod volumes;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use futures::future::try_join_all;

use self::host::Host;
use self::inputs::Reading;
pub use self::inputs::{node_images, survey};
pub use self::record::recorded;
pub use self::tags::ensure_tags_unmoved;
pub use self::undo::Leftover;
pub use self::variables::aim_at;
use crate::base::deadline;
use crate::base::error::{Result, WrapErr, unless_interrupted};
use crate::config::setup::{Action, ImageSource, Setup, SetupStep};
use crate::health::diagnosis::Budget;
use crate::health::ready::Goal;
use crate::health::workloads::Workloads;
use crate::image::load;
use crate::image::load::inventory::{self, Scope};
use crate::plan::available::Kind;
use crate::plan::setup::{self, Created, Inputs, Ledger, Record, Release};
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::provision::ids::TaskId;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::render::paths::CNI_CONFIGS;
use crate::tasks::lifecycle::rollout;

/// One command's way through a setup.
pub struct Installer<'a> {
    setup: &'a Setup,
    existing: Existing<'a>,
    host: Host<'a>,
    pub ledger: Ledger,
    /// What the cluster is known to have as its record.
    stored: Option<Record>,
    /// Whether a step has yet to install the pod network.
    awaits_network: bool,
    /// For the first steps, the inputs with which the cluster's creation has done their work.
    pub preloaded: &'a [Inputs],
    /// How many steps a cache would stand for.
    pub cached: usize,
    /// Whether an earlier command may have left workloads and releases.
    pub is_update: bool,
}

impl<'a> Installer<'a> {
    /// `kubeconfig` holds this cluster alone.
    pub async fn new(
        env: &'a Env,
        setup: &'a Setup,
        ledger: Ledger,
        kubeconfig: &'a Path,
    ) -> Result<Self> {
        let existing = Existing::read(env, &[]).await?;
        Ok(Self {
            setup,
            awaits_network: existing.spec.networking.disable_default_cni,
            existing,
            host: Host { kubeconfig: Some(kubeconfig), ..Host::new(env, setup) },
            ledger,
            stored: None,
            preloaded: &[],
            cached: 0,
            is_update: false,
        })
    }

    /// For the first steps, which the cluster is known to have had.
    pub fn skip(&mut self, inputs: &[Inputs]) {
        for (step, inputs) in self.setup.steps.iter().zip(inputs) {
            self.ledger.is_due(&step.action, inputs);
            self.ledger.pass(inputs);
        }
    }

    /// Brings the cluster's record up to date.
    pub async fn store(&mut self) -> Result<()> {
        let record = self.ledger.record();
        if self.stored.as_ref() != Some(&record) {
            record::store(self.existing.api().await?, &record).await?;
            self.stored = Some(record);
        }
        Ok(())
    }

    /// Runs those of these steps that are due. Each reads its inputs only now, as an earlier one may
    /// have made them. Returns what they were.
    pub async fn run(
        &mut self,
        steps: Range<usize>,
        announce: impl Fn(&SetupStep) -> Result<()>,
    ) -> Result<Vec<Inputs>> {
        let mut seen = Vec::new();
        for step in &self.setup.steps[steps] {
            let inputs = Box::pin(self.step(step, &announce)).await;
            seen.push(inputs.wrap_err_with(|| step.to_string())?);
        }
        Ok(seen)
    }

    async fn step(
        &mut self,
        step: &SetupStep,
        announce: impl Fn(&SetupStep) -> Result<()>,
    ) -> Result<Inputs> {
        let env = self.existing.env;
        let reading = inputs::read(env, &self.host, step).await?;
        if !self.ledger.is_due(&step.action, &reading.inputs) {
            return Ok(reading.inputs);
        }
        announce(step)?;
        // An earlier command may have installed it, and this one added nodes.
        self.await_any_network().await?;
        if let Action::Chart(chart) = &step.action {
            self.ledger.details.releases.insert(Release::of(chart));
        }
        self.store().await?;
        let (task, created) = (task_of(&step.action), RefCell::default());
        let perform =
            || volumes::served_during(&self.existing, self.perform(task, step, &reading, &created));
        let performed = env.once(task, perform).await;
        let (known, created): (_, Vec<Created>) =
            (&mut self.ledger.details.created, created.take());
        let ids: BTreeSet<_> = created.iter().map(|one| one.id.clone()).collect();
        known.retain(|old| !ids.contains(&old.id));
        known.extend(created);
        if performed.is_ok() {
            self.ledger.pass(&reading.inputs);
        }
        // After a failure too, as it names what was created.
        let stored = unless_interrupted(&env.executor.interrupt, self.store()).await;
        performed.and(stored)?;
        self.await_any_network().await.map(|()| reading.inputs)
    }

    async fn await_any_network(&mut self) -> Result<()> {
        if !self.awaits_network || !self.has_network().await? {
            return Ok(());
        }
        self.awaits_network = false;
        self.existing.env.once(TaskId::Ready, async || self.await_usable().await).await
    }

    async fn perform(
        &self,
        task: TaskId,
        step: &SetupStep,
        reading: &Reading,
        created: &RefCell<Vec<Created>>,
    ) -> Result<()> {
        let (env, budget) = (self.existing.env, budget_of(step));
        let (report, interrupt) = (|text| env.events().status(task, text), &env.executor.interrupt);
        let workloads = Workloads::of(&self.existing);
        match &step.action {
            Action::Images(_) if self.preloaded.get(step.number - 1) == Some(&reading.inputs) => {
                Ok(())
            }
            Action::Images(sources) => {
                deadline::within(budget.limit, "the images", self.load(sources)).await
            }
            Action::Manifests(_) => {
                let workloads = workloads.await?;
                unless_interrupted(
                    interrupt,
                    manifests::apply(&workloads, &reading.objects, created, budget, report),
                )
                .await
            }
            Action::Chart(chart) => {
                let subjects = chart::install(&self.host, chart, !self.is_update, budget).await?;
                unless_interrupted(interrupt, workloads.await?.await_all(&subjects, budget, report))
                    .await
            }
            Action::Wait(wait) => {
                condition::await_all(self.existing.api().await?, wait, budget, report).await
            }
            Action::Run(run) => self.host.run(run, step.number <= self.cached, budget).await,
        }
    }

    async fn load(&self, sources: &[ImageSource]) -> Result<()> {
        let env = self.existing.env;
        let nodes: Vec<_> = self.existing.running().map(|machine| machine.node.clone()).collect();
        let progress = env.quiet_progress(TaskId::LoadImages);
        let mut all = BTreeSet::new();
        // In the order given, since of two images with one name the later gets it.
        for alike in sources.chunk_by(|a, b| std::mem::discriminant(a) == std::mem::discriminant(b))
        {
            let (mut names, mut paths) = (Vec::new(), Vec::new());
            for source in alike {
                match source {
                    ImageSource::Engine(name) => names.push(name.clone()),
                    ImageSource::Archive(path) => paths.push(path.full.clone()),
                }
            }
            let loaded = match names.is_empty() {
                true => load::archives(&nodes, &paths, &progress).await?,
                false => load::docker_images(&env.engine, &nodes, &names, &progress).await?,
            };
            inventory::mark(&nodes, &loaded, Scope::Cluster).await?;
            all.extend(loaded);
        }
        if self.is_update {
            // A new cluster's pods would run these versions. They may need a later step to work, so the
            // steps that follow do the waiting.
            rollout::restart(&Env { wait: Duration::ZERO, ..env.clone() }, &nodes, &all).await?;
        }
        Ok(())
    }

    /// A network add-on may be available before it has written its config, but not before it can.
    async fn has_network(&self) -> Result<bool> {
        let sets = self.existing.api().await?.fetch_all(&Kind::DaemonSet.path(None)).await?;
        let has_config =
            async |KubeadmNode { node, .. }: &KubeadmNode| node.read_directory(CNI_CONFIGS).await;
        let configs = try_join_all(self.existing.running().map(has_config)).await?;
        Ok(sets.iter().any(setup::installs_network)
            || configs.iter().any(|files| !files.is_empty()))
    }

    async fn await_usable(&self) -> Result<()> {
        let Existing { env, spec, .. } = &self.existing;
        let goal = Goal::new(
            env,
            spec,
            self.existing.control_plane().await?,
            self.existing.running().collect(),
        );
        Goal { networked: true, ..goal }.reach().await
    }
}

fn task_of(action: &Action) -> TaskId {
    match action {
        Action::Images(_) => TaskId::LoadImages,
        Action::Manifests(_) => TaskId::ApplyManifests,
        Action::Chart(_) => TaskId::InstallChart,
        Action::Wait(_) => TaskId::AwaitCondition,
        Action::Run(_) => TaskId::RunCommand,
    }
}

fn budget_of(step: &SetupStep) -> Budget {
    let default = if let Action::Images(_) | Action::Run(_) = step.action { 1800 } else { 300 };
    Budget::new(step.timeout.unwrap_or(deadline::secs(default)))
}
