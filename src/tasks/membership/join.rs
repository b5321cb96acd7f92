//! Adding nodes to a running cluster, with the tasks that make a new one.

use serde_json::json;

use super::etcd::Members;
use crate::addons::{api_proxy, ingress, ports};
use crate::base::error::{Hint, Result, eyre, message};
use crate::config::{self, ClusterSpec, Role};
use crate::image;
use crate::pipeline::{PerNode, Task};
use crate::plan::upgrade::KUBELET_SKEW;
use crate::provision::control_plane::{self, Attempt};
use crate::provision::credentials::Authorities;
use crate::provision::env::unplanned;
use crate::provision::existing::Existing;
use crate::provision::ids::TaskId::{self, *};
use crate::provision::kubeadm_node::{KubeadmNode, Stage};
use crate::provision::{Env, balancer, configs, kubelet, probe};
use crate::render::{components, pod_routes};
use crate::tasks::bootstrap::new_nodes::{Extra, NewNodes};
use crate::tasks::bootstrap::timers::Slack;
use crate::tasks::commit;

struct Joining<'a> {
    existing: &'a Existing<'a>,
    new: NewNodes<'a>,
    /// As `Extra` has them.
    etcd_members: PerNode<Option<Vec<String>>>,
    attempt: Attempt,
}

/// etcd takes one new member at a time, so `names` are workers or a single other node.
pub async fn join(env: &Env, spec: &ClusterSpec, names: &[String]) -> Result<()> {
    let before = Existing::read(env, &[]).await?;
    // First, so that no node exists that the spec does not know.
    env.once(Commit, async || commit::commit(&before, spec).await).await?;
    let existing = Existing::under(env, before.cluster, spec.clone(), names).await?;
    let (servers, workers) = (
        existing.targets_with(&[Role::ControlPlane, Role::Etcd]),
        existing.targets_with(&[Role::Worker]),
    );
    let planes = existing.targets_with(&[Role::ControlPlane]);
    let mut tasks = vec![
        Task::once(Images),
        Task::once(Network),
        Task::once(Keys),
        Task::once(ReadAuthorities),
        Task::once(Cache).after(&[Images]),
        Task::on(names, Container).after(&[Cache, Network]),
        Task::on(names, Boot).after_own(&[Container]),
        // Before any kubelet starts, so that no pod backs off for want of its image.
        Task::once(LoadedImages).after(&[Boot]),
        Task::on(if spec.extras.ingress.is_some() { &planes } else { &[][..] }, IngressImage)
            .after_own(&[Boot]),
        Task::on(names, Admit).after(&[LoadedImages, IngressImage]),
        Task::on(names, Configure).after_own(&[Admit]).after(&[Keys, ReadAuthorities]),
        Task::on(&servers, Etcd).after_own(&[Configure]),
        Task::on(&servers, Vote).after_own(&[Etcd]),
        Task::on(&planes, Components).after_own(&[Vote]),
        Task::on(&planes, Api).after_own(&[Components]),
        Task::on(&workers, KubeletConfig).after_own(&[Configure]),
        Task::on(&workers, Kubelet).after_own(&[KubeletConfig]),
        Task::on(names, Join).after_own(&[Kubelet, Etcd]),
    ];
    if spec.networking.api_proxy == config::ApiProxy::PerNode {
        tasks.push(Task::once(ApiProxy).after(&[Boot]));
    }
    let joining = Joining::new(&existing, names, Attempt::First)?;
    env.run(tasks, async |id, name| joining.work(id, name).await).await?;
    ports::follow(&env.cluster().await?, spec).await
}

/// Runs the tasks that may be left once a node has registered.
pub async fn finish(env: &Env, name: &String) -> Result<()> {
    let names = std::slice::from_ref(name);
    let existing = Existing::read(env, names).await?;
    let planes = existing.targets_with(&[Role::ControlPlane]);
    let tasks = [
        Task::on(&existing.targets_with(&[Role::ControlPlane, Role::Etcd]), Vote),
        Task::on(&planes, Components).after_own(&[Vote]),
        Task::on(&planes, Api).after_own(&[Components]),
        Task::on(names, Join),
    ];
    let joining = Joining::new(&existing, names, Attempt::Resumed)?;
    joining
        .new
        .machines
        .put(name, KubeadmNode::read(&existing.spec, &existing.cluster.get(name)?.node).await?)?;
    env.run(tasks, async |id, name| joining.work(id, name).await).await.map(drop)
}

impl<'a> Joining<'a> {
    fn new(existing: &'a Existing<'a>, names: &'a [String], attempt: Attempt) -> Result<Self> {
        let own = names.iter().map(String::as_str).collect();
        let new = NewNodes::new(existing.env, &existing.spec, existing.host()?, own);
        Ok(Self { existing, new, etcd_members: PerNode::new(names), attempt })
    }

    async fn work(&self, id: TaskId, name: &str) -> Result<()> {
        let Self { existing, new, attempt, .. } = self;
        let crash_scope = attempt.crash_scope();
        let (spec, machine) = (&existing.spec, || new.machines.get(name));
        match id {
            Images => new.ensure_images(&existing.cluster.members).await,
            // A cluster that was made without it stays so.
            Cache => {
                new.open_cache(existing.cluster.nodes().any(|m| m.prepared().next().is_some()))
                    .await
            }
            Network => new.ensure_network().await,
            Keys => new.generate_keys().await,
            ReadAuthorities => Authorities::read(existing.control_plane().await?)
                .await
                .map(|all| new.authorities.put(all)),
            Container => new.launch(name, Slack::Usual).await,
            Boot => new.boot(name).await,
            LoadedImages => {
                if let Err(error) = self.copy_loaded_images().await {
                    existing.env.events().warn(format!(
                        "new nodes lack images until you load them again: {}",
                        message(&error)
                    ));
                }
                Ok(())
            }
            IngressImage => ingress::load_image(existing.env, spec, &[machine()?]).await,
            Admit => self.etcd_members.put(name, self.admit(machine()?).await?),
            Configure => {
                let etcd_members = self.etcd_members.get(name)?.clone();
                new.configure(name, Extra { etcd_members, ..Extra::default() }).await
            }
            Etcd => control_plane::start_etcd(machine()?, &components::ALL).await,
            Vote if machine()?.spec.role != spec.etcd_role() => Ok(()),
            Vote => {
                let members = Members::survey(&existing.cluster, None).await?;
                probe::unless_crashing(&[&machine()?.node], crash_scope, members.promote(name))
                    .await
            }
            Components => {
                control_plane::release(machine()?, &components::ALL, *attempt).await?;
                balancer::reload(&existing.cluster, spec).await
            }
            Api => {
                probe::unless_crashing(
                    &[&machine()?.node],
                    crash_scope,
                    machine()?.await_api(Stage::Ready, false),
                )
                .await
            }
            KubeletConfig => kubelet::configure(machine()?).await,
            Kubelet => kubelet::release(machine()?).await,
            Join => {
                kubelet::await_node(machine()?, existing.api().await?, false).await?;
                kubelet::mark(spec, machine()?, existing.api().await?, None).await
            }
            ApiProxy => api_proxy::load(existing.env, spec, &new.all()?).await,
            other => unplanned(other),
        }
    }

    async fn copy_loaded_images(&self) -> Result<()> {
        let nodes: Vec<_> = self.new.all()?.iter().map(|machine| machine.node.clone()).collect();
        let source = &self.existing.control_plane().await?.node;
        let env = self.existing.env;
        image::load::follow(&env.engine, source, &nodes, &env.quiet_progress(LoadedImages)).await
    }

    /// The engine hands out the addresses of stopped and lost nodes again. kindnetd would take such a
    /// Node for its own, and give pods its range. A kubelet that returns reports its addresses anew.
    async fn disown_addresses(&self, machine: &KubeadmNode) -> Result<()> {
        let api = self.existing.api().await?;
        let taken = configs::addresses(&self.existing.spec, &machine.node).await?;
        for node in api.nodes().await?.into_iter().filter_map(pod_routes::Node::view) {
            if node.addresses.iter().any(|address| taken.contains(address)) {
                let path = format!("/api/v1/nodes/{}/status", node.name);
                api.merge(&path, &json!({"status": {"addresses": null}})).await?;
            }
        }
        Ok(())
    }

    /// Returns etcd's members, for a node that becomes one.
    async fn admit(&self, machine: &KubeadmNode) -> Result<Option<Vec<String>>> {
        let existing = self.existing;
        let (api_version, version, role) =
            (&existing.control_plane().await?.version, &machine.version, machine.spec.role);
        let oldest =
            api_version.minor.saturating_sub(if role == Role::Worker { KUBELET_SKEW } else { 0 });
        if !(oldest..=api_version.minor).contains(&version.minor) {
            return Err(eyre!("its image has Kubernetes v{version}, which cannot join a v{api_version} cluster")
            .hint("leave the image out to get the cluster's own; `kindrs upgrade cluster` moves to a newer one"));
        }
        // A Node of this name would pass for the new node's own.
        existing.api().await?.delete_node(&machine.effective.node_name).await?;
        self.disown_addresses(machine).await?;
        if role != existing.spec.etcd_role() {
            return Ok(None);
        }
        Members::survey(&existing.cluster, None).await?.add_learner(machine).await
    }
}
