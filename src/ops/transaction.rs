//! One command's hold on a cluster: the lock, the rounds of planning, the rollback and the errors.

use std::cell::{OnceCell, RefCell};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{fault_rules, perform};
use crate::base::error::{self, Hint, Result, WrapErr, bail, ensure, with_cleanup};
use crate::base::{deadline, verbose};
use crate::engine::Engine;
use crate::health::ready::NotUsable;
use crate::pipeline::Executor;
use crate::plan::{self, Planner, Step};
use crate::provision::{Env, access};
use crate::speedups::cache;
use crate::state::{Cluster, Depth, Lock, Observed, ensure_none_away, observe, watcher};
use crate::tasks::Reapers;
use crate::tasks::lifecycle::comeback;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub engine: &'a Engine,
    pub executor: &'a Executor,
    pub name: &'a str,
    pub kubeconfig: Option<&'a Path>,
    /// The bound on each wait for a usable cluster.
    pub wait: Option<Duration>,
    /// How long pods get to leave a node.
    pub drain_limit: Option<Duration>,
    /// Shortens the grace periods of pods whose node stops.
    pub grace_limit: Option<Duration>,
    pub no_cache: bool,
    /// This is set for a new cluster that must not outlive this process.
    pub reapers: Option<&'a Reapers>,
    /// Whether a new cluster keeps the logs of deleted pods.
    pub keeps_logs: bool,
}

impl<'a> Request<'a> {
    pub fn new(
        engine: &'a Engine,
        executor: &'a Executor,
        name: &'a str,
        kubeconfig: Option<&'a Path>,
    ) -> Self {
        Self {
            engine,
            executor,
            name,
            kubeconfig,
            wait: None,
            drain_limit: None,
            grace_limit: None,
            no_cache: false,
            reapers: None,
            keeps_logs: false,
        }
    }

    /// Returns the environment for work that needs no lock.
    pub fn env(&self) -> Env {
        let &Self { engine, executor, name, wait, drain_limit, grace_limit, .. } = self;
        Env {
            engine: engine.clone(),
            executor: Executor { interrupt: executor.interrupt.child_token(), ..executor.clone() },
            name: name.to_owned(),
            run: hex::encode(rand::random::<[u8; 8]>()),
            wait: wait.unwrap_or(deadline::secs(300)),
            drain_limit: drain_limit.unwrap_or(deadline::secs(300)),
            grace_limit,
            uses_cache: !self.no_cache && cache::is_enabled(),
        }
    }

    /// Runs `work` under the lock of a cluster that kindrs made.
    pub(super) async fn locked<T>(
        &self,
        work: impl AsyncFnOnce(&Transaction<'a>) -> Result<T>,
    ) -> Result<T> {
        let cluster = Cluster::open(self.engine, self.name).await?;
        cluster.ensure_ours()?;
        let tx = Transaction::new(self);
        tx.lock(cluster.primary_engine()?, &cluster.any_image().await?).await?;
        let before = tx.api_address().await;
        let result = Box::pin(async { tx.wake().await.map(|()| work(&tx))?.await }).await;
        let refreshed = tx.refresh_kubeconfig(before).await;
        let steps = tx.steps();
        let done = tx.end(with_cleanup(result, refreshed)).await?;
        Box::pin(self.await_comeback(&steps)).await.map(|()| done)
    }

    /// Waits for the workloads that worked before their nodes were stopped or replaced.
    async fn await_comeback(&self, steps: &[Step]) -> Result<()> {
        if !steps.iter().any(|step| step.interrupts_pods() || matches!(step, Step::Start(_))) {
            return Ok(());
        }
        // A workload may have needed a node that the user has asked to remove.
        if steps.iter().any(|step| !step.destroys_data_of().is_empty()) {
            return comeback::forget(&self.env()).await;
        }
        self.await_workloads().await
    }

    pub(super) async fn await_workloads(&self) -> Result<()> {
        let name = self.name;
        let waited = comeback::await_recorded(&self.env()).await;
        waited
            .wrap_err("the nodes run, but not all workloads that worked before are back")
            .hint(format!("they may yet come up; see `kindrs status --name {name}`"))
    }

    /// Like `locked`, and a failure of `work` is rolled back.
    pub(super) async fn change<T>(
        &self,
        work: impl AsyncFnOnce(&Transaction<'a>) -> Result<T>,
    ) -> Result<T> {
        self.locked(async |tx| match work(tx).await {
            Err(error) => with_cleanup(Err(error), tx.roll_back().await),
            done => done,
        })
        .await
    }
}

pub(super) struct Transaction<'a> {
    request: Request<'a>,
    /// The executor is also interrupted when the lock is lost.
    pub env: Env,
    /// The lock, its engine, and the image that it was made from.
    lock: RefCell<Option<(Lock, Engine, String)>>,
    lost_lock: CancellationToken,
    first: OnceCell<Observed>,
    /// The steps that have begun. The last may have failed.
    begun: RefCell<Vec<Step>>,
}

impl<'a> Transaction<'a> {
    /// Begins a transaction that holds no lock yet.
    pub fn new(request: &Request<'a>) -> Self {
        Self {
            request: *request,
            env: request.env(),
            lock: RefCell::default(),
            lost_lock: CancellationToken::new(),
            first: OnceCell::new(),
            begun: RefCell::default(),
        }
    }

    /// `image` is any node image that the engine has.
    pub async fn lock(&self, engine: &Engine, image: &str) -> Result<()> {
        let lost = self.lost_lock.clone();
        let interrupt = self.env.executor.interrupt.clone();
        let on_loss = move || {
            lost.cancel();
            interrupt.cancel();
        };
        let lock = Lock::acquire(engine, &self.env.name, image, on_loss).await?;
        self.lock.replace(Some((lock, engine.clone(), image.to_owned())));
        Ok(())
    }

    /// Wakes the cluster if it sleeps. Under the lock, it does not fall asleep again.
    pub async fn wake(&self) -> Result<()> {
        let Env { engine, name, executor, .. } = &self.env;
        if error::unless_interrupted(&executor.interrupt, watcher::wake(engine, name)).await? {
            executor.events.notice(format!("Woke cluster {name:?}."));
        }
        Ok(())
    }

    /// Releases the lock, and gives the error what only the transaction knows.
    pub async fn end<T>(self, result: Result<T>) -> Result<T> {
        let name = &self.env.name;
        let mut result = with_cleanup(result, self.env.engine.finish_stops().await);
        if let Some((lock, ..)) = self.lock.take() {
            lock.release().await;
        }
        if self.lost_lock.is_cancelled() {
            let text = format!("this command lost its lock on cluster {name:?}");
            if result.is_ok() {
                self.env.events().warn(format!("{text} at its very end"));
            }
            result = result.wrap_err(text).hint(format!(
                "the container {name}_lock was removed, or the engine restarted; see `kindrs status --name {name}`"
            ));
        }
        match result {
            Err(error)
                if error::is::<NotUsable>(&error)
                    && !self.has_begun(|step| *step == Step::Restore) =>
            {
                Err(kept(error, name))
            }
            other => other,
        }
    }

    pub fn has_begun(&self, is_it: impl Fn(&Step) -> bool) -> bool {
        self.begun.borrow().iter().any(is_it)
    }

    pub fn steps(&self) -> Vec<Step> {
        self.begun.borrow().clone()
    }

    /// The cluster as the command found it.
    pub fn first(&self) -> Option<&Observed> {
        self.first.get()
    }

    /// Leaves every node with one container, for work that needs no plan of its own.
    pub async fn recover(&self) -> Result<Cluster> {
        let plan = |p: &mut Planner<'_>| {
            plan::recover::containers(p);
            Ok(())
        };
        self.converge(Depth::Containers, plan).await?;
        self.env.cluster().await
    }

    /// Observes, plans and runs the steps, in as many rounds as the plan asks for.
    pub async fn converge(
        &self,
        depth: Depth,
        plan: impl Fn(&mut Planner<'_>) -> Result<()>,
    ) -> Result<()> {
        self.converge_with(depth, plan, async |step| perform::perform(&self.env, step).await).await
    }

    /// Like `converge`, for a plan with steps that only its operation can `perform`.
    pub async fn converge_with(
        &self,
        depth: Depth,
        plan: impl Fn(&mut Planner<'_>) -> Result<()>,
        perform: impl AsyncFn(&Step) -> Result<()>,
    ) -> Result<()> {
        self.rounds(&self.env, depth, plan, perform).await
    }

    async fn rounds(
        &self,
        env: &Env,
        depth: Depth,
        plan: impl Fn(&mut Planner<'_>) -> Result<()>,
        perform: impl AsyncFn(&Step) -> Result<()>,
    ) -> Result<()> {
        let interrupt = &env.executor.interrupt;
        'rounds: for _ in 0..plan::MAX_ROUNDS {
            let now = error::unless_interrupted(
                interrupt,
                Box::pin(observe(&env.engine, &env.name, depth)),
            )
            .await?;
            ensure_none_away(&now.name, &now.away)?;
            let done = self.steps();
            let mut planner = Planner::new(&now, self.first.get_or_init(|| now.clone()), &done);
            plan(&mut planner)?;
            for step in planner.into_steps() {
                ensure!(!interrupt.is_cancelled(), "interrupted");
                if step == Step::Observe {
                    continue 'rounds;
                }
                tracing::debug!(target: verbose::STEPS, "step: {step}");
                if step.interrupts_pods() && !self.has_begun(Step::interrupts_pods) {
                    error::unless_interrupted(interrupt, Box::pin(comeback::record(env))).await?;
                }
                self.begun.borrow_mut().push(step.clone());
                Box::pin(perform(&step)).await?;
                if let started @ [_, ..] = step.starts() {
                    Box::pin(fault_rules::follow(&env.cluster().await?, started)).await?;
                }
            }
            return Ok(());
        }
        bail!("cluster {:?} keeps changing; see `kindrs status --name {0}`", env.name)
    }

    /// Puts the cluster back in working order. An interrupt does not stop this.
    pub async fn roll_back(&self) -> Result<()> {
        if !self.has_begun(Step::changes_something) {
            return Ok(());
        }
        if self.lost_lock.is_cancelled()
            && let Some((lost, engine, image)) = self.lock.take()
        {
            lost.release().await;
            self.lock(&engine, &image).await?;
        }
        self.env.engine.finish_stops().await?;
        let patient = !self.env.executor.interrupt.is_cancelled();
        let executor =
            Executor { interrupt: CancellationToken::new(), ..self.env.executor.clone() };
        let env = &Env { executor, ..self.env.clone() };
        let depth = if patient { Depth::members() } else { Depth::Members(deadline::secs(5)) };
        let plan = |p: &mut Planner<'_>| plan::rollback::plan(p, &env.run, patient);
        Box::pin(self.rounds(env, depth, plan, async |step| perform::perform(env, step).await))
            .await
    }

    async fn api_address(&self) -> Option<SocketAddr> {
        Some(access::published(&self.env.cluster().await.ok()?).await.ok()?.1)
    }

    /// A cluster that was finished gets its entry, and one whose port has moved keeps a working one.
    async fn refresh_kubeconfig(&self, before: Option<SocketAddr>) -> Result<()> {
        let engine = &self.env.engine;
        let file = self.request.kubeconfig;
        if !self.has_begun(Step::changes_something) {
            return Ok(());
        }
        let Some(address) = self.api_address().await else { return Ok(()) };
        if self.has_begun(|step| matches!(step, Step::FinishCreation | Step::CommitRestore)) {
            access::export(engine, &self.env.cluster().await?, false, file).await.map(drop)
        } else if Some(address) != before {
            access::refresh(engine, &self.env.cluster().await?, file).await
        } else {
            Ok(())
        }
    }
}

/// Adds the hints for a wait that ran out.
pub(super) fn kept(error: error::Report, name: &str) -> error::Report {
    error
        .hint(format!(
            "the cluster was kept and may yet come up; see `kindrs status --name {name}`"
        ))
        .hint("a longer --wait gives it more time")
}
