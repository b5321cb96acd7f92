//! Finishing a create that was cut short. The same sequence runs again, and keeps the containers that have
//! started and the credentials that they hold.

use super::cluster::{launch_balancer, start_kubelet};
use super::optional::add_optional_addons;
use super::sequence::Sequence;
use crate::base::error::Result;
use crate::config::{ClusterSpec, Role};
use crate::node::Files;
use crate::provision::control_plane::rewrite_and_release;
use crate::provision::credentials::Authorities;
use crate::provision::images::Siblings;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::new_nodes::NewNodes;
use crate::provision::probe::{self, CrashScope};
use crate::provision::{Env, configs, kubelet};
use crate::render::components::{API_SERVER, CONTROLLERS};
use crate::render::paths::{BOOTSTRAP, KUBELET_CONFIG};
use crate::state::{HostSettings, Member, remove_members};

pub struct Unfinished {
    pub spec: ClusterSpec,
    pub host: HostSettings,
    /// The containers that the earlier command has started.
    kept: Vec<Member>,
}

impl Unfinished {
    /// Removes the containers that never started, as they may be half filled.
    pub async fn take_over(env: &Env) -> Result<Self> {
        let cluster = env.cluster().await?;
        cluster.ensure_finishable()?;
        let spec = cluster.stored().await?;
        let host = HostSettings::of(&cluster.control_plane()?.container);
        let (blank, kept): (Vec<_>, _) =
            cluster.members.into_iter().partition(Member::never_started);
        remove_members(&blank).await?;
        Ok(Self { spec, host, kept })
    }

    pub fn siblings(&self) -> Siblings<'_> {
        Siblings { spec: &self.spec, members: &self.kept }
    }

    pub fn sequence(&self) -> Sequence<'_> {
        let mut sequence = Sequence::new(&self.spec);
        add_optional_addons(&mut sequence, true);
        // Pods have had reason to restart.
        sequence.crash_scope = CrashScope::Units;
        let Sequence { work, last, base, .. } = &mut sequence;
        work.skip(base.lock);
        work.replace(base.containers, async |new, name| self.start(new, name).await);
        work.replace(base.boot, async |new, name| self.boot(new, name).await);
        work.replace(base.balancer, async |new, name| match self.kept(name) {
            Some(member) => member.start().await,
            None => launch_balancer(new, name).await,
        });
        work.replace(base.authorities, async |new, _| {
            Authorities::read(new.first()?).await.map(|all| new.authorities.put(all))
        });
        work.replace(base.configure, configure);
        work.replace(base.etcd, start_server);
        work.replace(base.workers, async |new, name| {
            self.start(new, name).await?;
            self.boot(new, name).await
        });
        work.replace(base.kubelets, async |new, name| {
            configure(new, name).await?;
            start_kubelet(new, name).await?;
            kubelet::release(new.machines.get(name)?).await
        });
        work.replace(base.controllers, start_controllers);
        last.replace(base.standbys, start_controllers);
        sequence
    }

    fn kept(&self, name: &str) -> Option<&Member> {
        self.kept.iter().find(|member| member.name() == name)
    }

    async fn start(&self, new: &NewNodes<'_>, name: &str) -> Result<()> {
        let Some(member) = self.kept(name) else { return new.launch(name).await };
        new.machines.put(name, KubeadmNode::read(new.spec, &member.node).await?)?;
        member.start().await
    }

    async fn boot(&self, new: &NewNodes<'_>, name: &str) -> Result<()> {
        match self.kept(name).filter(|member| member.is_up()) {
            // The engine may have rotated the line that marks an old boot out of its log.
            Some(member) => new.preloaded.put(name, probe::images(&member.node).await?),
            None => new.boot(name).await,
        }
    }
}

/// A node that has its credentials gets only new configs, as its address may have changed.
async fn configure(new: &NewNodes<'_>, name: &str) -> Result<()> {
    let machine = new.machines.get(name)?;
    if machine.node.read(BOOTSTRAP).await?.is_none() {
        return new.configure(name).await;
    }
    let (_, rendered) = new.render(machine).await?;
    machine.node.write(&configs::with_configs(Files::new(), rendered)).await
}

async fn start_server(new: &NewNodes<'_>, name: &str) -> Result<()> {
    let machine = new.machines.get(name)?;
    // The kubelet's config is the last thing that `kubeadm init` writes.
    if machine.node.read(KUBELET_CONFIG).await?.is_none() {
        return start_kubelet(new, name).await;
    }
    if machine.spec.role != Role::ControlPlane || name == new.first_name()? {
        return Ok(());
    }
    rewrite_and_release(machine, &[API_SERVER]).await
}

async fn start_controllers(new: &NewNodes<'_>, name: &str) -> Result<()> {
    rewrite_and_release(new.machines.get(name)?, &CONTROLLERS).await
}
