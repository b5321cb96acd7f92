//! Adding nodes to a running cluster, with the tasks that make a new one.

use serde_json::json;

use super::etcd::Members;
use crate::addons::{ingress, ports};
use crate::base::error::{Hint, Result, eyre, message};
use crate::config::{ClusterSpec, Role};
use crate::image;
use crate::pipeline::{Graph, Handle};
use crate::plan::upgrade::KUBELET_SKEW;
use crate::provision::credentials::Authorities;
use crate::provision::existing::Existing;
use crate::provision::extension::Extension;
use crate::provision::images::Siblings;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::new_nodes::{NewNodes, NodeTask};
use crate::provision::probe::CrashScope;
use crate::provision::{Env, balancer, configs, control_plane, probe};
use crate::render::{components, pod_routes};
use crate::tasks::commit;
use crate::tasks::create::nodes::{self, Groundwork, JOINING};

type NodeGraph<'a> = Graph<'a, NewNodes<'a>>;

/// The tasks of a join that others are placed beside.
pub struct Base {
    pub groundwork: Groundwork,
    pub mark: Handle,
}

/// etcd takes one new member at a time, so the new nodes are workers, or a single other node.
pub struct Joining<'a> {
    pub existing: Existing<'a>,
    names: &'a [String],
}

impl<'a> Joining<'a> {
    /// Stores the spec first, so that no node exists that it does not know.
    pub async fn begin(env: &'a Env, spec: &ClusterSpec, names: &'a [String]) -> Result<Self> {
        let before = Existing::read(env, &[]).await?;
        env.once(commit::task().hidden(), async || commit::commit(&before, spec).await).await?;
        let existing = Existing::under(env, before.cluster, spec.clone(), names).await?;
        Ok(Self { existing, names })
    }

    pub fn graph(&self) -> (NodeGraph<'_>, Base) {
        let Self { existing, names } = self;
        let spec = &existing.spec;
        let mut g = Graph::default();
        let groundwork = nodes::groundwork(&mut g);
        let authorities = g.add(self.authorities());
        let containers = g.add(nodes::containers().on(*names).after(groundwork.done));
        let boot = g.add(nodes::boot().on(*names).after_own(containers));
        // Images come before any kubelet starts, so that no pod backs off for want of one.
        let images = g.add(self.loaded_images().after(boot));
        let planes = existing.targets_with(&[Role::ControlPlane]);
        let with_traefik = planes.iter().filter(|_| spec.extras.ingress.is_some());
        let traefik = g.add(ingress_image().on(with_traefik).after_own(boot));
        let admit = g.add(self.admission().on(*names).after([images, traefik]));
        let facts = [groundwork.keys, authorities];
        let configure = g.add(nodes::configure().on(*names).after_own(admit).after(facts));
        let kubelets = g.add(kubelets().on(*names).after_own(configure));
        let mark = self.add_last_tasks(&mut g, Some(kubelets), false);
        if let Some(task) = nodes::load_api_proxy(spec) {
            g.add(task.after(boot));
        }
        (g, Base { groundwork, mark })
    }

    pub fn siblings(&self) -> Siblings<'_> {
        Siblings { spec: &self.existing.spec, members: &self.existing.cluster.members }
    }

    pub async fn run<'s>(
        &'s self,
        graph: NodeGraph<'s>,
        extensions: Vec<&'s dyn Extension>,
    ) -> Result<()> {
        let Existing { env, spec, .. } = &self.existing;
        env.executor.run(&graph, &self.new_nodes(extensions)?).await?;
        ports::follow(&env.cluster().await?, spec).await
    }

    /// Runs the tasks that may be left once a node has registered.
    pub async fn finish(env: &'a Env, name: &'a String) -> Result<()> {
        let names = std::slice::from_ref(name);
        let this = Self { existing: Existing::read(env, names).await?, names };
        let mut new = this.new_nodes(Vec::new())?;
        // Pods have had reason to restart.
        new.crash_scope = CrashScope::Units;
        let node = &this.existing.cluster.get(name)?.node;
        new.machines.put(name, KubeadmNode::read(new.spec, node).await?)?;
        let mut graph = Graph::default();
        this.add_last_tasks(&mut graph, None, true);
        env.executor.run(&graph, &new).await.map(drop)
    }

    fn new_nodes<'s>(&'s self, extensions: Vec<&'s dyn Extension>) -> Result<NewNodes<'s>> {
        let Existing { env, spec, .. } = &self.existing;
        let names = self.names.iter().map(String::as_str).collect();
        let mut new = NewNodes::new(env, spec, self.existing.host()?, names, extensions);
        new.existing = Some(&self.existing);
        Ok(new)
    }

    /// Returns the very last.
    fn add_last_tasks<'s>(
        &'s self,
        g: &mut NodeGraph<'s>,
        kubelets: Option<Handle>,
        is_resumed: bool,
    ) -> Handle {
        let existing = &self.existing;
        let planes = &existing.targets_with(&[Role::ControlPlane]);
        let members = existing.targets_with(&[existing.spec.etcd_role()]);
        let vote = g.add(self.vote().on(members).after_own(kubelets));
        let components = g.add(self.components(is_resumed).on(planes).after_own(vote));
        g.add(nodes::api().on(planes).after_own(components));
        let join = g.add(nodes::join().on(self.names).after_own(kubelets));
        g.add(nodes::mark().on(self.names).after_own(join))
    }

    fn authorities(&self) -> NodeTask<'_> {
        NodeTask::new("authorities", "Reading the CAs").hidden().run(async |new, _| {
            let all = Authorities::read(self.existing.control_plane().await?).await;
            all.map(|all| new.authorities.put(all))
        })
    }

    fn loaded_images(&self) -> NodeTask<'_> {
        NodeTask::new("loaded-images", "Copying the loaded images").within(3600).run(
            async |new, _| {
                if let Err(error) = self.copy_loaded_images(new).await {
                    let cause = message(&error);
                    new.env
                        .events()
                        .warn(format!("new nodes lack images until you load them again: {cause}"));
                }
                Ok(())
            },
        )
    }

    fn admission(&self) -> NodeTask<'_> {
        NodeTask::new("admit", "Making room in the cluster").hidden().run(async |new, name| {
            let members = self.admit(new.machines.get(name)?).await?;
            members.map_or(Ok(()), |members| new.etcd_members.put(name, members))
        })
    }

    fn vote(&self) -> NodeTask<'_> {
        NodeTask::new("vote", "Waiting for etcd to catch up").waits().run(async |new, name| {
            let members = Members::survey(&self.existing.cluster, None).await?;
            probe::unless_crashing(
                &[&new.machines.get(name)?.node],
                new.crash_scope,
                members.promote(name),
            )
            .await
        })
    }

    fn components(&self, is_resumed: bool) -> NodeTask<'_> {
        NodeTask::new("components", "Starting the control plane").run(async move |new, name| {
            let machine = new.machines.get(name)?;
            match is_resumed {
                true => control_plane::rewrite_and_release(machine, &components::ALL).await?,
                false => control_plane::release(machine, &components::ALL).await?,
            }
            balancer::reload(&self.existing.cluster, new.spec).await
        })
    }

    async fn copy_loaded_images(&self, new: &NewNodes<'_>) -> Result<()> {
        let nodes: Vec<_> = new.all()?.iter().map(|machine| machine.node.clone()).collect();
        let source = &self.existing.control_plane().await?.node;
        let env = self.existing.env;
        image::load::follow(&env.engine, source, &nodes, &env.quiet_progress()).await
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
        let existing = &self.existing;
        let api_version = &existing.control_plane().await?.version;
        let version = &machine.version;
        let role = machine.spec.role;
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

fn ingress_image<'a>() -> NodeTask<'a> {
    ingress::load_task().run(async |new: &NewNodes<'_>, name| {
        ingress::load_image(new.env, new.spec, &[new.machines.get(name)?]).await
    })
}

/// A control plane's components wait until its member of etcd can vote.
fn kubelets<'a>() -> NodeTask<'a> {
    NodeTask::new("kubelet", "Starting kubelets").part_of(JOINING).run(async |new, name| {
        control_plane::run_kubeadm_init(new.machines.get(name)?, &components::ALL).await
    })
}
