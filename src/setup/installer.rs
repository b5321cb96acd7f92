//! One command's way through a setup. A create and an `apply` both run its steps here.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use futures::future::try_join_all;

use super::host::Host;
use super::inputs::{self, Reading};
use super::{chart, condition, manifests, record};
use crate::base::deadline;
use crate::base::error::{Result, WrapErr, unless_interrupted};
use crate::config::setup::{Action, ImageSource, Setup, SetupStep};
use crate::health::diagnosis::Budget;
use crate::health::failed_jobs;
use crate::health::ready::{self, Goal};
use crate::health::workloads::Workloads;
use crate::image::load::inventory::Scope;
use crate::image::load::{self, Images};
use crate::kubeconfig::Temporary;
use crate::pipeline::Task;
use crate::plan::available::Kind;
use crate::plan::setup::{self, Created, Inputs, Ledger, Record, Release};
use crate::provision::existing::Existing;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::{Env, access};
use crate::render::paths::CNI_CONFIGS;
use crate::tasks::lifecycle::rollout;

pub struct Installer<'a> {
    pub(super) setup: &'a Setup,
    pub(super) existing: Existing<'a>,
    pub(super) host: Host<'a>,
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
    pub async fn new(env: &'a Env, setup: &'a Setup, ledger: Ledger) -> Result<Self> {
        let existing = Existing::read(env, &[]).await?;
        let kubeconfig = Temporary::new("kindrs-setup-")?;
        access::export(&env.engine, &existing.cluster, false, Some(&kubeconfig.path)).await?;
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

    /// Records the first steps as done, without running them.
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

    /// Runs the steps in this range that are due. Each reads its inputs only now, as an earlier one may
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
        let created = RefCell::default();
        let perform = async || self.perform(step, &reading, &created).await;
        let performed = env.once(task_of(&step.action), perform).await;
        let created: Vec<Created> = created.take();
        let known = &mut self.ledger.details.created;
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
        self.existing.env.once(ready::task(), async || self.await_usable().await).await
    }

    async fn perform(
        &self,
        step: &SetupStep,
        reading: &Reading,
        created: &RefCell<Vec<Created>>,
    ) -> Result<()> {
        let env = self.existing.env;
        let budget = budget_of(step);
        let report = |text| env.events().status(text);
        let interrupt = &env.executor.interrupt;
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
                let api = self.existing.api().await?;
                let install = chart::install(&self.host, api, chart, !self.is_update, budget);
                let subjects = failed_jobs::explained(api, install).await?;
                unless_interrupted(interrupt, workloads.await?.await_all(&subjects, budget, report))
                    .await
            }
            Action::Wait(wait) => {
                let api = self.existing.api().await?;
                failed_jobs::explained(api, condition::await_all(api, wait, budget, report)).await
            }
            Action::Run(run) => self.host.run(run, step.number <= self.cached, budget).await,
        }
    }

    async fn load(&self, sources: &[ImageSource]) -> Result<()> {
        let env = self.existing.env;
        let nodes: Vec<_> = self.existing.running().map(|machine| machine.node.clone()).collect();
        let progress = env.quiet_progress();
        let mut all = BTreeSet::new();
        // In the order given, since of two images with one name the later gets it.
        for alike in sources.chunk_by(|a, b| std::mem::discriminant(a) == std::mem::discriminant(b))
        {
            let mut names = Vec::new();
            let mut paths = Vec::new();
            for source in alike {
                match source {
                    ImageSource::Engine(name) => names.push(name.clone()),
                    ImageSource::Archive(path) => paths.push(path.full.clone()),
                }
            }
            let images =
                if names.is_empty() { Images::Archives(&paths) } else { Images::Engine(&names) };
            all.extend(
                load::into_nodes(&env.engine, &nodes, images, Scope::Cluster, &progress).await?,
            );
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

fn task_of<'a>(action: &Action) -> Task<'a> {
    let task = match action {
        Action::Images(_) => Task::new("load-images", "Loading images").waits(),
        Action::Manifests(_) => Task::new("manifests", "Applying manifests"),
        Action::Chart(_) => Task::new("chart", "Installing a chart"),
        Action::Wait(_) => Task::new("wait", "Waiting for a condition").waits(),
        Action::Run(_) => Task::new("run", "Running a command"),
    };
    task.unbounded()
}

fn budget_of(step: &SetupStep) -> Budget {
    let default = if let Action::Images(_) | Action::Run(_) = step.action { 1800 } else { 300 };
    Budget::new(step.timeout.unwrap_or(deadline::secs(default)))
}
