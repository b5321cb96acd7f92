//! Carrying out the rounds of a reset.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use super::nodes;
use super::repeats::Repeats;
use super::servers::{Servers, Written};
use super::store::{Reading, Store};
use crate::addons::ports::{self, Forwarder};
use crate::base::error::{Hint, Result, bail, eyre};
use crate::base::{deadline, verbose};
use crate::config::ClusterSpec;
use crate::etcd::Write;
use crate::plan::reset::{self, Key, Objects, Plan, Progress, Stage, Survey};
use crate::provision::Env;
use crate::state::Cluster;
use crate::tasks::lifecycle::comeback;

/// The least time between a write and the look that finds nothing, for controllers to answer that write.
const QUIET: Duration = Duration::from_millis(40);
/// After this many rounds, what is still written is taken for the work of operators whose pods are starting.
const PATIENT_ROUNDS: u32 = 4;
/// etcd stores writes that arrive together with one flush.
const WRITES_AT_ONCE: usize = 128;

/// A reset that has looked at the cluster, and has changed nothing yet.
pub struct Reset<'a> {
    env: &'a Env,
    cluster: &'a Cluster,
    spec: ClusterSpec,
    store: Store,
    servers: OnceCell<Servers>,
    progress: Progress,
    new_ports: Vec<Forwarder>,
    reading: Reading,
    plan: Plan,
}

impl<'a> Reset<'a> {
    /// Refuses what a reset cannot undo. All nodes must run, and have no faults.
    pub async fn begin(
        env: &'a Env,
        cluster: &'a Cluster,
        restarts_workloads: bool,
        is_recovering: bool,
    ) -> Result<Self> {
        let (surveys, (shape, spec), mut new_ports) =
            tokio::try_join!(survey(cluster), nodes::shape(cluster), ports::list(cluster))?;
        let store = Store::open(cluster).await?;
        let reading = store.read(&cluster.name).await?;
        let record = &reading.record;
        let mut changes = record.shape.changes_to(&shape);
        for Survey { node, baselines, .. } in &surveys {
            if record.nodes.get(node).is_some_and(|own| !own.copied.is_empty())
                && !baselines.contains_key(&record.id)
            {
                changes.push(format!("{node} has lost its copies of the volumes"));
            }
        }
        if !changes.is_empty() {
            return Err(eyre!("a reset cannot undo this:\n- {}", changes.join("\n- ")).hint(
                format!(
                    "`kindrs create baseline --name {}` makes the present state the baseline",
                    cluster.name
                ),
            ));
        }
        new_ports.retain(|port| !record.ports.contains(&port.container.name));
        let progress = Progress { restarts_workloads, is_recovering, ..Progress::default() };
        let plan = reset::plan(record, &reading.objects, &surveys, &progress);
        Ok(Self {
            env,
            cluster,
            spec,
            store,
            servers: OnceCell::new(),
            progress,
            new_ports,
            reading,
            plan,
        })
    }

    /// Describes each change that the reset would make on a line.
    pub fn differences(&self) -> Vec<String> {
        let ports = self.new_ports.iter().map(|port| format!("close the port {}", port.route.host));
        self.plan.differences().into_iter().chain(ports).collect()
    }

    /// Returns whether there is so little to do that no other command could be disturbed.
    pub fn is_trivial(&self) -> bool {
        self.plan.is_trivial() && self.new_ports.is_empty() && !self.progress.is_recovering
    }

    /// Opens the connections that only real work needs, for the caller to do beside its own.
    pub async fn prepare(&self) -> Result<()> {
        tokio::try_join!(self.servers(), self.cluster.control_plane()?.node.command(["true"]).run())
            .map(drop)
    }

    async fn servers(&self) -> Result<&Servers> {
        self.servers.get_or_try_init(|| Servers::connect(self.cluster, &self.spec)).await
    }

    pub async fn run(mut self) -> Result<()> {
        try_join_all(self.new_ports.iter().map(|port| port.remove(self.cluster))).await?;
        let previous = self.reading.record.revision;
        let is_trivial = self.is_trivial();
        let mut repeats = Repeats::default();
        let mut has_to_wait = self.progress.is_recovering;
        // Pods that were never ready stay so, and are no reason to wait twice.
        let mut has_waited = false;
        let mut rounds = 0;
        let end = Instant::now() + self.env.wait + deadline::secs(300);
        loop {
            if Instant::now() > end {
                bail!("it keeps changing:\n- {}", self.plan.differences().join("\n- "));
            }
            let writes_pods =
                self.plan.writes.iter().any(|write| Key::parse(&write.key).built_in() == "pods");
            has_to_wait |= self.plan.disturbs_workloads && (writes_pods || !has_waited);
            if !self.plan.renew.is_empty() {
                self.renew_pods().await?;
            } else if has_to_wait
                && !writes_pods
                && (rounds >= PATIENT_ROUNDS || self.plan.is_trivial())
            {
                comeback::await_all(self.env, &self.reading.record.awaited).await?;
                (has_to_wait, has_waited) = (false, true);
            } else if self.plan.is_trivial() {
                break;
            } else {
                let hopeless = repeats.count(&self.plan, &self.reading.objects);
                if hopeless.is_empty() {
                    self.act().await?;
                    rounds += 1;
                } else {
                    self.give_in(hopeless).await?;
                }
            }
            let surveys = survey(self.cluster).await?;
            self.reading = self.store.read(&self.cluster.name).await?;
            self.plan =
                reset::plan(&self.reading.record, &self.reading.objects, &surveys, &self.progress);
        }
        self.write(&self.plan.writes).await?;
        // Otherwise etcd would keep five minutes of tests.
        let compact =
            async { if is_trivial { Ok(()) } else { self.store.0.compact(previous).await } };
        tokio::try_join!(self.store.mark_clean(&self.reading), compact).map(drop)
    }

    /// From here on, the pods that run are not the baseline's. So a reset that is cut short leaves a trace.
    async fn renew_pods(&mut self) -> Result<()> {
        let uid = || uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string();
        let changed =
            reset::with_new_uids(self.store.saved(&self.reading).await?, &self.plan.renew, uid)?;
        self.store.save(&self.reading.record.id, changed).await?;
        self.progress.renewed.extend(self.plan.renew.iter().cloned());
        Ok(())
    }

    async fn act(&mut self) -> Result<()> {
        let Self { cluster, plan, reading, .. } = &*self;
        tracing::debug!(target: verbose::STEPS, "reset: {}", plan.differences().join(", "));
        let kill = nodes::on_pods(cluster, "kill", &plan.kill);
        let write = async {
            let (written, servers) = tokio::try_join!(self.write(&plan.writes), self.servers())?;
            let quiet = tokio::time::sleep(QUIET.mul_f64(deadline::scale()));
            tokio::join!(servers.await_all(&written), quiet).0
        };
        if plan.changes_volumes() {
            // No pod may write meanwhile, and no controller may have reason to start one.
            kill.await?;
            nodes::on_volumes(cluster, "remove", &reading.record.taken.to_string(), &plan.remove)
                .await?;
            nodes::on_volumes(cluster, "restore", &reading.record.id, &plan.restore).await?;
            write.await?;
        } else {
            tokio::try_join!(kill, write)?;
        }
        if !plan.with_ports.is_empty() {
            nodes::on_pods(cluster, "await", &plan.with_ports).await?;
        }
        self.progress.restarted.append(&mut self.progress.renewed);
        for (node, paths) in std::mem::take(&mut self.plan.restore) {
            self.progress.restored.entry(node).or_default().extend(paths);
        }
        Ok(())
    }

    /// Gives each write a revision of its own, as an API server would. One that comes too late is left to
    /// the next round.
    async fn write(&self, writes: &[Write]) -> Result<Written> {
        let mut ordered: Vec<_> = writes.iter().map(|write| (Stage::of(write), write)).collect();
        ordered.sort_by_key(|(stage, _)| *stage);
        let mut written = Written::default();
        for stage in ordered.chunk_by(|(one, _), (other, _)| one == other) {
            let one = async |&(_, write): &(Stage, &Write)| self.store.0.write(write).await;
            let revisions: Vec<_> =
                stream::iter(stage).map(one).buffered(WRITES_AT_ONCE).try_collect().await?;
            for ((_, write), revision) in stage.iter().zip(revisions) {
                revision
                    .into_iter()
                    .for_each(|revision| written.add(write, revision, &self.reading.objects));
            }
        }
        Ok(written)
    }

    /// What Kubernetes insists on follows from the baseline, which was only taken too soon.
    async fn give_in(&mut self, keys: BTreeSet<String>) -> Result<()> {
        let Objects { pairs, .. } = &self.reading.objects;
        for (key, pair) in pairs.iter().filter(|(key, _)| keys.contains(*key)) {
            let name = Key::parse(key);
            match (&pair.saved, &pair.live) {
                (saved, Some(live)) if reset::is_systems_work(saved.as_deref(), live) => {
                    tracing::debug!(target: verbose::STEPS, "reset: {name} joins the baseline");
                    self.store.save(&self.reading.record.id, [(key.clone(), live.clone())]).await?;
                }
                (Some(_), Some(_)) => self
                    .env
                    .events()
                    .warn(format!("a controller keeps changing {name}, so it stays as it is")),
                (_, live) => {
                    let verb = if live.is_some() { "creating" } else { "deleting" };
                    return Err(eyre!("something keeps {verb} {name}")
                        .hint("stop the program that does, and reset again"));
                }
            }
        }
        self.progress.tolerated.extend(keys);
        Ok(())
    }
}

async fn survey(cluster: &Cluster) -> Result<Vec<Survey>> {
    try_join_all(cluster.nodes().map(nodes::survey)).await
}
