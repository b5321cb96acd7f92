//! The nodes of a running cluster, as a step that changes it needs them.

use futures::future::{join_all, try_join_all};
use tokio::sync::OnceCell;

use super::Env;
use super::kubeadm_node::KubeadmNode;
use crate::base::deadline;
use crate::base::error::{Result, eyre};
use crate::config::{ClusterSpec, Role};
use crate::kube::Api;
use crate::state::{Cluster, HostSettings, Member};

pub struct Existing<'a> {
    pub env: &'a Env,
    pub cluster: Cluster,
    pub spec: ClusterSpec,
    /// The nodes that the step acts on.
    targets: &'a [String],
    machines: Vec<KubeadmNode>,
    /// An index into `machines`.
    best: OnceCell<usize>,
}

impl<'a> Existing<'a> {
    pub async fn read(env: &'a Env, targets: &'a [String]) -> Result<Self> {
        let cluster = env.cluster().await?;
        let spec = cluster.spec().await?;
        Self::under(env, cluster, spec, targets).await
    }

    /// Returns the nodes as they are to be under another spec than the stored one.
    pub async fn under(
        env: &'a Env,
        cluster: Cluster,
        spec: ClusterSpec,
        targets: &'a [String],
    ) -> Result<Self> {
        let read = async |member: &Member| match KubeadmNode::read(&spec, &member.node).await {
            // It must be possible to remove a node that is broken, or whose image is no node image.
            Err(_)
                if member.never_started() || targets.iter().any(|name| name == member.name()) =>
            {
                Ok(None)
            }
            other => other.map(Some),
        };
        let nodes = cluster.nodes().filter(|member| spec.node(member.name()).is_some());
        let machines = try_join_all(nodes.map(read)).await?.into_iter().flatten().collect();
        Ok(Self { env, cluster, spec, targets, machines, best: OnceCell::new() })
    }

    pub fn find(&self, name: &str) -> Option<&KubeadmNode> {
        self.machines.iter().find(|machine| machine.name() == name)
    }

    pub fn machine(&self, name: &str) -> Result<&KubeadmNode> {
        self.find(name).ok_or_else(|| eyre!("cannot read the Kubernetes version of {name}"))
    }

    pub fn machines(&self) -> &[KubeadmNode] {
        &self.machines
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.cluster.member(name).is_some_and(Member::is_running)
    }

    pub fn running(&self) -> impl Iterator<Item = &KubeadmNode> {
        self.machines.iter().filter(|machine| self.is_running(machine.name()))
    }

    pub fn running_control_planes(&self) -> Vec<&KubeadmNode> {
        self.running().filter(|machine| machine.spec.role == Role::ControlPlane).collect()
    }

    /// Returns the targets that have one of these roles.
    pub fn targets_with(&self, roles: &[Role]) -> Vec<&'a str> {
        let has_one =
            |name: &&str| self.spec.node(name).is_some_and(|node| roles.contains(&node.role));
        self.targets.iter().map(String::as_str).filter(has_one).collect()
    }

    /// Returns what the nodes were given, for those that join them.
    pub fn host(&self) -> Result<HostSettings> {
        Ok(HostSettings::of(&self.cluster.control_plane()?.container))
    }

    /// Returns the control plane to make changes through, preferring one that works and is no target.
    pub async fn control_plane(&self) -> Result<&KubeadmNode> {
        let choose = async || {
            let can_serve = |(_, machine): &(usize, &KubeadmNode)| {
                machine.spec.role == Role::ControlPlane && self.is_running(machine.name())
            };
            let candidates: Vec<_> = self.machines.iter().enumerate().filter(can_serve).collect();
            let rank = async |&(index, machine): &(usize, &KubeadmNode)| {
                let works = candidates.len() == 1 || works(machine).await;
                (!works, self.targets.iter().any(|name| name == machine.name()), index)
            };
            let best = join_all(candidates.iter().map(rank)).await.into_iter().min();
            best.map(|(.., index)| index).ok_or_else(|| eyre!("no control plane is running"))
        };
        Ok(&self.machines[*self.best.get_or_try_init(choose).await?])
    }

    pub async fn api(&self) -> Result<&Api> {
        self.control_plane().await?.api().await
    }
}

async fn works(control_plane: &KubeadmNode) -> bool {
    let checks = async { control_plane.api().await?.failing_checks().await };
    deadline::within(deadline::secs(5), "the API", checks)
        .await
        .is_ok_and(|failing| failing.is_empty())
}
