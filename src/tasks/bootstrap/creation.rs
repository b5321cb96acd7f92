//! The work behind each task of the create sequence.
//!
//! Every task can run again. So a `create` that was cut short is finished by the same sequence, which
//! then keeps the containers that have started and the credentials that they hold.

use futures::future::{OptionFuture, try_join_all};
use ipnet::IpNet;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::controllers::FirstControllers;
use super::new_nodes::{Extra, NewNodes};
use super::objects::SavedObjects;
use super::origin::Origin;
use super::seed::Seeding;
use super::timers::{self, Slack};
use super::{addons, contents, graph};
use crate::addons::{api_proxy, ingress, optional, registry};
use crate::base::error::{self, Report, Result};
use crate::config::{ClusterSpec, Role};
use crate::engine::Engine;
use crate::health::ready::{Goal, NotUsable};
use crate::pipeline::{Handoff, Timings};
use crate::provision::control_plane::{self, Attempt, release};
use crate::provision::credentials::Authorities;
use crate::provision::env::unplanned;
use crate::provision::ids::TaskId::{self, *};
use crate::provision::kubeadm_node::{KubeadmNode, Stage};
use crate::provision::probe::{self, CrashScope};
use crate::provision::{Env, balancer, containers, kubelet};
use crate::render::components::{self, API_SERVER, CONTROLLERS};
use crate::render::paths::{CNI_MANIFEST, KUBELET_CONFIG};
use crate::render::{kubeadm, pod_ranges};
use crate::state::{Cluster, Group, HostSettings, Member, remove_members};

/// Either way the cluster exists.
pub enum Created {
    Usable(Timings),
    WaitExpired(Report),
}

struct Creation<'a> {
    new: NewNodes<'a>,
    /// The containers that an earlier command has started.
    kept: Vec<Member>,
    attempt: Attempt,
    origin: Origin<'a>,
    controllers: FirstControllers,
    /// Dozens of kubelets that start at once would starve the API server for which they wait.
    turns: Semaphore,
    balancer_image: Handoff<String>,
    /// Empty where the controller manager has to assign them.
    ranges: Handoff<pod_ranges::Ranges>,
    addons: Handoff<Vec<Value>>,
    seeding: Seeding,
    saved_objects: Handoff<SavedObjects>,
}

/// `lock` takes the cluster's lock, given the engine for it and an image that this has.
pub async fn create(
    env: &Env,
    spec: &ClusterSpec,
    origin: Origin<'_>,
    lock: impl AsyncFn(&Engine, &str) -> Result<()>,
) -> Result<Created> {
    let host = HostSettings::for_new(&env.engine, spec, &env.run);
    Creation::new(env, spec, origin, host, Vec::new()).run(lock).await
}

/// Finishes a creation that was cut short.
pub async fn finish(env: &Env) -> Result<()> {
    let cluster = env.cluster().await?;
    cluster.ensure_finishable()?;
    let (spec, host) =
        (cluster.stored().await?, HostSettings::of(&cluster.control_plane()?.container));
    let (blank, kept): (Vec<_>, _) = cluster.members.into_iter().partition(Member::never_started);
    remove_members(&blank).await?;
    match Creation::new(env, &spec, Origin::Empty, host, kept).run(async |_, _| Ok(())).await? {
        Created::Usable(_) => Ok(()),
        Created::WaitExpired(error) => Err(error),
    }
}

impl<'a> Creation<'a> {
    fn new(
        env: &'a Env,
        spec: &'a ClusterSpec,
        origin: Origin<'a>,
        host: HostSettings,
        kept: Vec<Member>,
    ) -> Self {
        let mut new = NewNodes::new(env, spec, host, graph::names(spec, &Role::ALL));
        new.original = origin.original();
        let attempt = if kept.is_empty() { Attempt::First } else { Attempt::Resumed };
        let (balancer_image, ranges, addons, seeding, saved_objects) = Default::default();
        let (controllers, turns) =
            (FirstControllers::new(attempt), Semaphore::new(env.executor.pool));
        Self {
            new,
            kept,
            attempt,
            origin,
            controllers,
            turns,
            balancer_image,
            ranges,
            addons,
            seeding,
            saved_objects,
        }
    }

    async fn run(&self, lock: impl AsyncFn(&Engine, &str) -> Result<()>) -> Result<Created> {
        let NewNodes { env, spec, .. } = self.new;
        let work = async |id, name: &str| match id {
            Lock => {
                let front = env.engine_of(spec, &spec.load_balancer_name()).await?;
                let first = self.new.images.of(self.new.first_name()?)?;
                lock(&front, &first.on(&front, &env.progress(Images)).await?).await
            }
            _ => self.work(id, name).await,
        };
        let created =
            match env.run(graph::tasks(spec, self.origin, !env.wait.is_zero()), &work).await {
                Ok(timings) => Created::Usable(timings),
                Err(error) if error::is::<NotUsable>(&error) => Created::WaitExpired(error),
                Err(error) => return Err(error),
            };
        env.run(graph::last(spec), &work).await?;
        let cluster = env.cluster().await?;
        let is_usable = matches!(created, Created::Usable(_)) && !env.wait.is_zero();
        let seed = OptionFuture::from(is_usable.then(|| self.seeding.keep(&self.new)));
        let (marked, ..) =
            tokio::join!(mark_finished(&cluster), self.new.images.fill_cache(), seed);
        marked.map(|()| created)
    }

    async fn work(&self, id: TaskId, name: &str) -> Result<()> {
        let new @ NewNodes { env, spec, .. } = &self.new;
        let machine = || new.machines.get(name);
        let first = || new.first();
        let is_clone = new.original.is_some();
        match id {
            Images => self.ensure_images().await,
            Cache => new.open_cache(!is_clone).await,
            Network => {
                let volume = containers::ensure_shared_volume(env, &new.host);
                tokio::try_join!(new.ensure_network(), volume).map(drop)
            }
            Container => self.start_node(name).await,
            Workers => {
                self.start_node(name).await?;
                self.boot(name).await
            }
            Boot => self.boot(name).await,
            Keys => new.generate_keys().await,
            MakeAuthorities if self.is_resumed() => {
                Authorities::read(first()?).await.map(|all| new.authorities.put(all))
            }
            MakeAuthorities => {
                Authorities::make(first()?).await.map(|all| new.authorities.put(all))
            }
            StartBalancer => self.start_balancer(name).await,
            PodRanges => self.divide_pod_subnets(first()?).await,
            Configure => self.configure(machine()?).await,
            // It is the last thing that `kubeadm init` writes here.
            Etcd if self.is_resumed() && machine()?.node.read(KUBELET_CONFIG).await?.is_some() => {
                Ok(())
            }
            Etcd if name == self.new.first_name()? && !is_clone => {
                control_plane::start_etcd(first()?, &CONTROLLERS).await
            }
            Etcd => control_plane::start_etcd(machine()?, &components::ALL).await,
            Seed if self.is_resumed() => Ok(()),
            Seed => {
                self.seeding.write(new).await;
                Ok(())
            }
            ReadObjects | WriteObjects | Reissue | Verify | Preload => {
                contents::work(id, self.origin, new, &self.saved_objects).await
            }
            ApiServing => self.await_api(first()?, Stage::Serving).await,
            Api => self.await_api(first()?, Stage::Ready).await,
            KubeletConfig => {
                self.configure(machine()?).await?;
                kubelet::configure(machine()?).await
            }
            Join => self.join(machine()?, first()?).await,
            LoadControllers => self.controllers.load_manager(first()?).await,
            Scheduler => self.controllers.start_scheduler(first()?).await,
            Controllers => self.controllers.start(first()?).await,
            OtherPlanes => release(machine()?, &[API_SERVER], self.attempt).await,
            OtherApis => self.await_api(machine()?, Stage::Ready).await,
            UploadConfig => control_plane::upload_config(first()?).await,
            AddonManifests => addons::collect(new, first()?).await.map(|all| self.addons.put(all)),
            FirstPods => self.start_first_pods(first()?).await,
            Addons if self.has_head_start()? => Ok(()),
            Addons => addons::install(new, first()?, self.addons.get()?).await,
            ApiProxy => api_proxy::load(env, spec, &new.all()?).await,
            IngressImage => ingress::load_image(env, spec, &new.control_planes()?).await,
            OptionalAddons => optional::install_all(spec, first()?, env.events()).await,
            IngressPorts => ingress::publish(env, spec, Some(first()?.api().await?)).await,
            IngressReady => ingress::await_serving(env, spec, &new.control_planes()?).await,
            Registry => {
                let (engine, extras, progress) =
                    (&env.engine, &spec.extras, env.progress(Registry));
                registry::start(&registry::Setup {
                    engine,
                    extras,
                    host: &new.host,
                    events: env.events(),
                    progress,
                })
                .await
            }
            EtcdHealthy => machine()?.await_etcd().await,
            Ready => {
                let (has_pod_ranges, crash_scope) =
                    (!self.ranges.get()?.is_empty(), self.crash_scope());
                Goal { has_pod_ranges, crash_scope, ..Goal::new(env, spec, first()?, new.all()?) }
                    .reach()
                    .await
            }
            Timers => {
                timers::restore(&machine()?.node, env.events()).await;
                Ok(())
            }
            Standbys => release(machine()?, &CONTROLLERS, self.attempt).await,
            other => unplanned(other),
        }
    }

    fn is_resumed(&self) -> bool {
        self.attempt == Attempt::Resumed
    }

    fn kept(&self, name: &str) -> Option<&Member> {
        self.kept.iter().find(|member| member.name() == name)
    }

    /// The logs by which a crash is known may be the original's.
    fn crash_scope(&self) -> CrashScope {
        if self.new.original.is_some() { CrashScope::Units } else { self.attempt.crash_scope() }
    }

    fn ranges_of(&self, name: &str) -> Result<Option<&[IpNet]>> {
        Ok(self.ranges.get()?.get(name).map(Vec::as_slice))
    }

    async fn ensure_images(&self) -> Result<()> {
        let NewNodes { env, spec, .. } = self.new;
        self.new.ensure_images(&self.kept).await?;
        if spec.has_load_balancer() && self.kept(&spec.load_balancer_name()).is_none() {
            let name = spec.load_balancer_name();
            let saved =
                self.new.original.as_ref().map(|original| original.image(&env.engine, spec, &name));
            self.balancer_image.put(match OptionFuture::from(saved).await.transpose()?.flatten() {
                Some(image) => image,
                None => balancer::ensure_image(env, spec, Images).await?,
            });
        }
        Ok(())
    }

    async fn start_node(&self, name: &str) -> Result<()> {
        let Some(member) = self.kept(name) else {
            return self.new.launch(name, Slack::Coarse).await;
        };
        self.new.machines.put(name, KubeadmNode::read(self.new.spec, &member.node).await?)?;
        member.start().await
    }

    async fn boot(&self, name: &str) -> Result<()> {
        match self.kept(name).filter(|member| member.is_up()) {
            // The engine may have rotated the line that marks an old boot out of its log.
            Some(member) => self.new.preloaded.put(name, probe::images(&member.node).await?),
            None => self.new.boot(name).await,
        }
    }

    async fn join(&self, machine: &KubeadmNode, first: &KubeadmNode) -> Result<()> {
        let (api, is_worker) = (first.api().await?, machine.spec.role == Role::Worker);
        let _turn =
            OptionFuture::from(is_worker.then(|| self.turns.acquire())).await.transpose()?;
        if is_worker {
            kubelet::release(machine).await?;
        }
        kubelet::await_node(machine, api, !is_worker).await?;
        if self.new.original.is_some() {
            return Ok(());
        }
        kubelet::mark(self.new.spec, machine, api, self.ranges_of(machine.name())?).await
    }

    fn has_head_start(&self) -> Result<bool> {
        let (first, has_pod_ranges) = (self.new.first()?, !self.ranges.get()?.is_empty());
        Ok(!self.is_resumed() && addons::gets_head_start(self.new.spec, first, has_pod_ranges))
    }

    /// Pods need the built-in roles and priority classes. With a seed, those are there a second before
    /// the API server is ready. Either way, kubeadm can use the API afterwards.
    async fn start_first_pods(&self, first: &KubeadmNode) -> Result<()> {
        if !self.has_head_start()? {
            return self.await_api(first, Stage::Ready).await;
        }
        let install = async || addons::install(&self.new, first, self.addons.get()?).await;
        // A server that is not ready may still lack something else, such as the range for Services.
        if !self.seeding.is_written() || install().await.is_err() {
            self.await_api(first, Stage::Ready).await?;
            install().await?;
        }
        addons::give_head_start(&self.new, first, self.addons.get()?).await
    }

    async fn start_balancer(&self, name: &str) -> Result<()> {
        let NewNodes { env, spec, .. } = self.new;
        if let Some(member) = self.kept(name) {
            return member.start().await;
        }
        let draft =
            containers::load_balancer(spec, self.balancer_image.get()?, &self.new.placement()?);
        draft
            .launch(&env.engine_of(spec, name).await?, async |node| {
                balancer::configure(node, spec).await
            })
            .await
            .map(drop)
    }

    async fn divide_pod_subnets(
        &self,
        KubeadmNode { node, effective, .. }: &KubeadmNode,
    ) -> Result<()> {
        let spec = self.new.spec;
        let applies = effective.default_ranges
            && self.new.original.is_none()
            && !spec.networking.disable_default_cni
            && node.read_from_image(CNI_MANIFEST).await?.contains("k8s-app: kindnet");
        let ranges = applies
            .then(|| pod_ranges::divide(&effective.pod_subnets, &graph::names(spec, &Role::ALL)));
        self.ranges.put(ranges.flatten().unwrap_or_default());
        Ok(())
    }

    async fn configure(&self, machine: &KubeadmNode) -> Result<()> {
        let (NewNodes { env, spec, machines, .. }, name) = (&self.new, machine.name());
        let has_its_version =
            |other: &&str| machines.get(other).is_ok_and(|other| other.version == machine.version);
        if graph::names(spec, &Role::ALL).into_iter().find(has_its_version) == Some(name) {
            kubeadm::warnings(spec, &machine.version)?
                .into_iter()
                .for_each(|text| env.events().warn(text));
        }
        let extra = Extra {
            pod_ranges: self.ranges_of(name)?,
            etcd_members: None,
            resumed: self.is_resumed(),
        };
        self.new.configure(name, extra).await
    }

    async fn await_api(&self, machine: &KubeadmNode, stage: Stage) -> Result<()> {
        let mut nodes = vec![&machine.node];
        for name in graph::names(self.new.spec, &[Role::Etcd]) {
            nodes.push(&self.new.machines.get(name)?.node);
        }
        let is_first = machine.name() == self.new.first_name()?;
        probe::unless_crashing(&nodes, self.crash_scope(), machine.await_api(stage, is_first)).await
    }
}

/// Control planes last: while none of them is marked, the whole creation counts as unfinished.
async fn mark_finished(cluster: &Cluster) -> Result<()> {
    let (planes, others): (Vec<_>, Vec<_>) =
        cluster.members.iter().partition(|m| m.group == Group::ControlPlane);
    try_join_all(others.into_iter().map(Member::mark_finished)).await?;
    try_join_all(planes.into_iter().map(Member::mark_finished)).await.map(drop)
}
