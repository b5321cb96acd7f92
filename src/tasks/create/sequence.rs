//! The create sequence. Clones, resumed creates, add-ons and speed-ups extend it from their own files.

use futures::future::try_join_all;

use super::nodes::Groundwork;
use super::{cluster, nodes};
use crate::base::error::{self, Report, Result};
use crate::config::{ClusterSpec, Role};
use crate::health::ready::{self, Goal, NotUsable};
use crate::pipeline::{Graph, Handle, Summary, Timings};
use crate::provision::Env;
use crate::provision::extension::Extension;
use crate::provision::new_nodes::{NewNodes, NodeTask};
use crate::provision::probe::CrashScope;
use crate::state::{Group, HostSettings, Member};

/// How a create has ended. In every case, the cluster exists.
pub enum Outcome {
    Ready(Timings),
    /// The wait ran out, and nothing else was left to do.
    WaitExpired(Report),
    Incomplete(Report),
}

/// Three graphs, which run one after the other.
pub struct Sequence<'a> {
    pub spec: &'a ClusterSpec,
    pub work: Graph<'a, NewNodes<'a>>,
    /// The wait for a usable cluster. It cancels nothing when it runs out, as all work has ended.
    pub wait: Graph<'a, NewNodes<'a>>,
    /// What follows the wait, whether or not that ran out.
    pub last: Graph<'a, NewNodes<'a>>,
    pub base: Base,
    pub extensions: Vec<&'a dyn Extension>,
    pub crash_scope: CrashScope,
}

/// The tasks that every create has.
#[derive(Clone, Copy)]
pub struct Base {
    pub groundwork: Groundwork,
    pub lock: Handle,
    pub containers: Handle,
    pub boot: Handle,
    pub authorities: Handle,
    pub balancer: Handle,
    pub pod_ranges: Handle,
    pub configure: Handle,
    pub etcd: Handle,
    /// The milestone at which etcd has all that the first API server has to find there.
    pub stored: Handle,
    pub serving: Handle,
    pub api: Handle,
    pub manifests: Handle,
    pub workers: Handle,
    pub kubelets: Handle,
    pub join: Handle,
    pub mark: Handle,
    /// The milestone at which the controller manager may go to work.
    pub joined: Handle,
    pub controllers: Handle,
    pub upload_config: Handle,
    pub addons: Handle,
    /// This task is in the graph `wait`.
    pub ready: Handle,
    /// This task and the next are in the graph `last`.
    pub standbys: Handle,
    pub finish: Handle,
}

impl<'a> Sequence<'a> {
    /// The task `lock` needs a body from the caller, or has to be skipped.
    pub fn new(spec: &'a ClusterSpec) -> Self {
        use cluster as c;
        let all = &spec.names_with(&Role::ALL);
        let servers = &spec.names_with(&[Role::ControlPlane, Role::Etcd]);
        let planes = spec.names_with(&[Role::ControlPlane]);
        let (first, others) = planes.split_at(planes.len().min(1));
        let rest = &spec.names_with(&[Role::Worker]);
        let haproxy = &Vec::from_iter(spec.has_load_balancer().then(|| spec.load_balancer_name()));
        let [mut g, mut wait, mut last] = [(); 3].map(|()| Graph::default());

        let groundwork @ Groundwork { images, network, keys, done } = nodes::groundwork(&mut g);
        g.add(c::balancer_image().on(haproxy).after(images).before(done));
        // The lock is a container, so it needs an image. An overlay belongs to whoever has the name.
        let overlay = spec.spans_engines().then_some(network);
        let lock = g.add(lock().after(images).before(done).before(overlay));
        let containers = g.add(nodes::containers().on(servers).after(done));
        let boot = g.add(nodes::boot().on(servers).after_own(containers));
        let authorities = g.add(c::authorities().on(first).after_own(containers));
        // Asked for a name that does not exist yet, the engine's resolver would go upstream.
        let balancer = g.add(c::balancer().on(haproxy).after(containers));
        let pod_ranges = g.add(c::pod_ranges().on(first).after_own(containers));
        let facts = [keys, authorities, pod_ranges];
        let configure = g.add(c::configure().on(servers).after_own(boot).after(facts));
        let etcd = g.add(c::etcd().on(servers).after_own(configure));
        let stored = g.add(NodeTask::milestone("stored").after(etcd));
        let serving = g.add(c::api_serving().on(first).after(stored));
        let api = g.add(c::api().on(first).after(serving));
        let manifests = g.add(c::addon_manifests().on(first).after(etcd));
        g.add(c::other_apis().on(others).after(api));
        // An API server's start leaves processor time for the workers' boots.
        let workers = g.add(c::workers().on(rest).after(etcd));
        let kubelets = g.add(c::kubelets().on(rest).after_own(workers));
        let join = g.add(nodes::join().on(all).after_own(kubelets).after([serving, balancer]));
        let mark = g.add(nodes::mark().on(all).after_own(join));
        let joined = g.add(NodeTask::milestone("joined").after([mark, api]));
        let controllers = g.add(c::controllers().on(first).after(joined));
        let upload_config = g.add(c::upload_config().on(first).after([api, balancer]));
        let addons = g.add(c::addons().after([manifests, api, balancer]));

        wait.add(etcd_healthy().on(spec.names_with(&[Role::Etcd])));
        let ready = wait.add(ready::task().run(await_usable));
        let standbys = last.add(c::standbys().on(others));
        let finish = last.add(finish().after(standbys));

        #[rustfmt::skip]
        let base = Base {
            groundwork, lock, containers, boot, authorities, balancer, pod_ranges, configure, etcd,
            stored, serving, api, manifests, workers, kubelets, join, mark, joined, controllers,
            upload_config, addons, ready, standbys, finish,
        };
        let crash_scope = CrashScope::UnitsAndPods;
        Self { spec, work: g, wait, last, base, extensions: Vec::new(), crash_scope }
    }

    /// Describes the tasks, for `--dry-run`.
    pub fn summaries(&self, waits: bool) -> Result<Vec<Summary>> {
        let wait = if waits { self.wait.summaries()? } else { Vec::new() };
        Ok([self.work.summaries()?, wait, self.last.summaries()?].concat())
    }

    /// After an error, the caller has to remove what was made.
    pub async fn run(self, env: &'a Env, host: HostSettings) -> Result<Outcome> {
        let names = self.spec.names_with(&Role::ALL);
        let mut new = NewNodes::new(env, self.spec, host, names, self.extensions);
        new.crash_scope = self.crash_scope;
        let timings = env.executor.run(&self.work, &new).await?;
        let outcome = if env.wait.is_zero() {
            Outcome::Ready(timings)
        } else {
            match env.executor.run(&self.wait, &new).await {
                Ok(waited) => {
                    new.is_usable.set(true);
                    Outcome::Ready(timings.followed_by(waited))
                }
                Err(error) if error::is::<NotUsable>(&error) => Outcome::WaitExpired(error),
                Err(error) => return Err(error),
            }
        };
        env.executor.run(&self.last, &new).await.map(|_| outcome)
    }
}

fn lock<'a>() -> NodeTask<'a> {
    NodeTask::new("lock", "Claiming the name").hidden()
}

fn etcd_healthy<'a>() -> NodeTask<'a> {
    ready::etcd_task()
        .run(async |new: &NewNodes<'_>, name| new.machines.get(name)?.await_etcd().await)
}

async fn await_usable(new: &NewNodes<'_>, _: &str) -> Result<()> {
    let goal = Goal::new(new.env, new.spec, new.first()?, new.all()?);
    let has_pod_ranges = new.pod_ranges.get().is_ok();
    Goal { has_pod_ranges, crash_scope: new.crash_scope, ..goal }.reach().await
}

/// Control planes come last: while none of them is marked, the whole creation counts as unfinished.
fn finish<'a>() -> NodeTask<'a> {
    NodeTask::new("finish", "Marking the cluster as finished").hidden().run(async |new, _| {
        let cluster = new.env.cluster().await?;
        let (planes, others): (Vec<_>, Vec<_>) =
            cluster.members.iter().partition(|member| member.group == Group::ControlPlane);
        try_join_all(others.into_iter().map(Member::mark_finished)).await?;
        try_join_all(planes.into_iter().map(Member::mark_finished)).await.map(drop)
    })
}

impl Outcome {
    pub fn into_result(self) -> Result<Timings> {
        match self {
            Self::Ready(timings) => Ok(timings),
            Self::WaitExpired(error) | Self::Incomplete(error) => Err(error),
        }
    }

    /// Goes on with `work` in a cluster that has become usable.
    pub async fn then(self, work: impl Future<Output = Result<()>>) -> Self {
        match self {
            Self::Ready(timings) => {
                Box::pin(work).await.map_or_else(Self::Incomplete, |()| Self::Ready(timings))
            }
            Self::WaitExpired(error) | Self::Incomplete(error) => Self::Incomplete(error),
        }
    }
}
