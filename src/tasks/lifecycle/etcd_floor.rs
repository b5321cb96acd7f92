//! Taking etcd to its next minor version from a patch that is older than etcd's guide asks for.

use futures::future::{join_all, try_join_all};

use crate::base::error::{Hint, Result, all_ok, eyre};
use crate::base::script::script;
use crate::config::Role;
use crate::etcd::{Database, Directories, Local};
use crate::pipeline::Task;
use crate::plan::upgrade::{Precaution, Target, etcd_precaution};
use crate::provision::existing::Existing;
use crate::provision::kubeadm_node::{API_SECS, KubeadmNode, Stage};

pub(super) fn swap_task<'a>() -> Task<'a> {
    Task::new("etcd", "Upgrading etcd").waits().within(API_SECS + 10)
}

/// Returns the members that need this precaution.
async fn members_needing<'a>(
    precaution: Precaution,
    existing: &'a Existing<'_>,
    target: &Target,
) -> Result<Vec<(&'a KubeadmNode, Local)>> {
    let Some(tag) = &target.etcd_tag else { return Ok(Vec::new()) };
    let mut members = Vec::new();
    for machine in servers(existing) {
        let member = Local::of(&machine.node).await?;
        let needs =
            |member: &Local| etcd_precaution(member.pod.image_tag(), tag) == Some(precaution);
        members.extend(member.filter(needs).map(|member| (machine, member)));
    }
    Ok(members)
}

fn servers<'a>(existing: &'a Existing<'_>) -> Vec<&'a KubeadmNode> {
    existing.running().filter(|machine| machine.spec.role != Role::Worker).collect()
}

/// Refuses while a database file has members that the next version would wrongly believe in.
pub(super) async fn check_members(existing: &Existing<'_>, target: &Target) -> Result<()> {
    for (machine, member) in members_needing(Precaution::CheckMembers, existing, target).await? {
        let mut copy = tokio::fs::File::from_std(tempfile::tempfile()?);
        let path = Directories::of(Some(&member.pod)).database();
        let read = machine
            .node
            .command(script!("read-etcd-database", using "own-processes.sh"))
            .args([path]);
        read.stream_to(&mut copy).await?;
        let records = Database::open(copy.into_std().await)?.members();
        if !member.membership().await?.is_as_stored(&records).await? {
            let name = machine.name();
            return Err(eyre!(
                "etcd's database on {name} has an outdated list of members, which etcd 3.6 would go by"
            )
            .hint("first upgrade to an image with etcd 3.5.26 or later, which repairs the list"));
        }
    }
    Ok(())
}

/// Ends every member before any new one starts. `write_manifest` is a command for their nodes.
pub(super) async fn swap_together(
    existing: &Existing<'_>,
    target: &Target,
    write_manifest: &[String],
) -> Result<()> {
    let servers = servers(existing);
    let is_due = !members_needing(Precaution::SwapTogether, existing, target).await?.is_empty();
    if !is_due || servers.len() == 1 {
        return Ok(());
    }
    existing.env.events().notice(
        "These versions of etcd may not work side by side, so all members change at once, and the API pauses.",
    );
    let end = async |machine: &&KubeadmNode| {
        let swap =
            machine.node.command(script!("swap-etcd", using "own-processes.sh")).args(["--hold"]);
        // A control plane without a member only has its API server ended.
        match machine.spec.role == existing.spec.etcd_role() {
            true => swap.args(write_manifest).run().await,
            false => swap.args(["true"]).run().await,
        }
    };
    let start = async |machine: &&KubeadmNode| {
        machine.node.command(["systemctl", "start", "kubelet"]).run().await?;
        machine.node.command(["systemctl", "stop", "kindrs-swap-etcd.timer"]).output().await
    };
    let swap = async || {
        let ended = all_ok(join_all(servers.iter().map(end)).await);
        let started = all_ok(join_all(servers.iter().map(start)).await);
        all_ok([ended, started])?;
        let planes = existing.running_control_planes();
        try_join_all(planes.iter().map(|plane| plane.await_api(Stage::Ready, true))).await.map(drop)
    };
    existing.env.once(swap_task(), swap).await
}
