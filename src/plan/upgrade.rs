//! An upgrade, in kubeadm's order: every control plane's components, then node by node the kubelet.
//! What is due follows from what the nodes run, so the same command goes on after an interrupt.

use semver::Version;

use super::planner::Planner;
use super::recover;
use super::step::{KubeadmCommand, Pods, Step, UpgradeStep};
use crate::base::error::{Hint, Result, eyre};
use crate::config::Role;
use crate::render::kubeadm::{self, Facts};
use crate::state::{Group, Observed, ObservedNode};

/// How many minor versions a kubelet may be behind the API server.
pub const KUBELET_SKEW: u64 = 3;

/// The node image to move to.
#[derive(Clone, Debug)]
pub struct Target {
    pub image: String,
    pub image_id: String,
    pub version: Version,
    pub etcd_tag: Option<String>,
}

impl Target {
    /// Returns what a control plane records once kubeadm has taken it there.
    pub fn stamp(&self) -> String {
        format!("{} {}", self.version, self.etcd_tag.as_deref().unwrap_or_default())
    }

    fn components_are_due(&self, node: &ObservedNode) -> bool {
        let files = &node.files;
        let has_other_etcd = files
            .etcd_tag
            .as_ref()
            .zip(self.etcd_tag.as_ref())
            .is_some_and(|(old, new)| old != new);
        node.group == Group::ControlPlane
            && (self.is_ahead_of(node)
                || files.upgraded.as_ref().map_or(has_other_etcd, |stamp| *stamp != self.stamp()))
    }

    fn is_ahead_of(&self, node: &ObservedNode) -> bool {
        node.files.components.iter().any(|version| *version != self.version)
    }
}

pub fn plan(p: &mut Planner<'_>, target: &Target) -> Result<()> {
    recover::ensure_served(&p.now)?;
    check(&p.now, target)?;
    // Every node has to take part, and an earlier try may have left one stopped.
    recover::prepare(p, |_| true, &[])?;
    if p.is_forecast() {
        return Ok(());
    }
    if let Some(lost) = p.now.nodes.iter().find(|node| node.is_missing() && node.group.is_server())
    {
        let name = &lost.name;
        return Err(eyre!("{name} is missing, and an upgrade restarts the other members of etcd")
            .hint(format!(
                "first run `kindrs delete node {name}`, or `kindrs apply` to replace it"
            )));
    }
    let is_old = |node: &ObservedNode| {
        node.group.is_node() && !node.is_missing() && node.image_id != target.image_id
    };
    let old = p.now.names(is_old);
    let planes = p.now.names(|node| target.components_are_due(node));
    let due = p.now.names(|node| is_old(node) || target.components_are_due(node));
    if due.is_empty() {
        if p.now.upgrading().is_some() {
            p.push(Step::Upgrade(UpgradeStep::Finish));
        }
        return Ok(());
    }

    let everyone = p.now.names(|node| node.group.is_node() && !node.is_missing());
    p.push(Step::AwaitUsable(everyone));
    p.on(
        p.now.names(|node| node.group.is_server() && due.contains(&node.name)),
        Step::CheckDurable,
    );
    p.push(Step::Upgrade(UpgradeStep::Prepare(due)));
    let none_is_ahead = planes.len() == p.now.group(Group::ControlPlane).count();
    let mut command =
        if none_is_ahead { KubeadmCommand::Apply } else { KubeadmCommand::UploadAndNode };
    for name in planes {
        p.push(Step::Upgrade(UpgradeStep::Components { name, command }));
        p.settle();
        command = KubeadmCommand::Node;
    }
    p.push(Step::Upgrade(UpgradeStep::Addons { old_node: old.first().cloned() }));
    for name in old {
        let mut spec = p.now.spec()?;
        spec.nodes
            .iter_mut()
            .filter(|node| node.name == name)
            .for_each(|node| node.image = Some(target.image.clone()));
        p.push(Step::Drain { names: vec![name.clone()], pods: Pods::Replaceable });
        p.push(Step::Upgrade(UpgradeStep::Node { spec: spec.into(), name }));
        p.settle();
        p.push(Step::Uncordon);
    }
    p.push(Step::Upgrade(UpgradeStep::Finish));
    Ok(())
}

/// Fails unless every component has arrived, whatever kubeadm has reported.
pub fn verify(now: &Observed, target: &Target) -> Result<()> {
    match now.nodes.iter().find(|node| target.is_ahead_of(node)) {
        Some(node) => {
            Err(eyre!("{} still has components that are not at v{}", node.name, target.version)
                .hint("look for a patch that sets their image or `kubernetesVersion`"))
        }
        None => Ok(()),
    }
}

/// Refuses a version that Kubernetes' skew policy or etcd does not allow.
fn check(now: &Observed, target: &Target) -> Result<()> {
    let spec = now.spec()?;
    let members = now.nodes.iter().filter(|node| node.files.etcd_tag.is_some()).count();
    let facts = Facts {
        etcd_tag: target.etcd_tag.clone(),
        ..Facts::placeholder(&spec, target.version.clone())
    };
    for node in &spec.nodes {
        let Some(ObservedNode { files, .. }) = now.node(&node.name) else { continue };
        if let Some((from, to)) = files.etcd_tag.as_ref().zip(target.etcd_tag.as_ref()) {
            check_etcd(&node.name, from, to, members)?;
        }
        for version in files.version.iter().chain(&files.components) {
            check_skew(&node.name, node.role, version, &target.version)?;
        }
        kubeadm::render(&spec, node, &facts)?;
    }
    Ok(())
}

/// Refuses an unsafe change of etcd's version. Tags that are not versions pass.
fn check_etcd(name: &str, from: &str, to: &str, members: usize) -> Result<()> {
    let (Ok(old), Ok(new)) = (Version::parse(from), Version::parse(to)) else { return Ok(()) };
    let refusal = |why: &str| eyre!("{name} runs etcd {from}, which {why}");
    if (new.major, new.minor) < (old.major, old.minor) {
        Err(refusal(&format!("cannot go back to {to}"))
            .hint("choose an image of the same family as the cluster's"))
    } else if new.major > old.major || new.minor > old.minor + 1 {
        Err(refusal(&format!("cannot skip a minor version on its way to {to}")).hint(format!(
            "first upgrade to an image with etcd {}.{}",
            old.major,
            old.minor + 1
        )))
    } else if (old.minor, new.minor) == (5, 6) && old.patch < 20 && members > 1 {
        // Such a member forgets that a learner was promoted, and 3.6 then refuses to start.
        Err(refusal(&format!("cannot safely go to {to} in a cluster of several members"))
            .hint("first upgrade to an image with etcd 3.5.26 or later"))
    } else {
        Ok(())
    }
}

/// What etcd's move to its next minor version needs, from a patch below the one that its guide asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precaution {
    /// 3.6 takes the members from the database file, which 3.5 keeps right only from 3.5.26 on.
    CheckMembers,
    /// Only 3.6.11 and later are known to work beside 3.7, so all members have to change at once.
    SwapTogether,
}

pub fn etcd_precaution(from: &str, to: &str) -> Option<Precaution> {
    let old = Version::parse(from).ok()?;
    match (old.minor, Version::parse(to).ok()?.minor) {
        (5, 6) if old.patch < 26 => Some(Precaution::CheckMembers),
        (6, 7) if old.patch < 11 => Some(Precaution::SwapTogether),
        _ => None,
    }
}

fn check_skew(name: &str, role: Role, from: &Version, to: &Version) -> Result<()> {
    let reach = from.minor + if role == Role::ControlPlane { 1 } else { KUBELET_SKEW };
    if to < from {
        Err(eyre!("{name} is at v{from}, and Kubernetes cannot go back to v{to}")
            .hint("create a new cluster for an older version"))
    } else if to.minor > reach {
        Err(eyre!("{name} is at v{from}, too far behind v{to}")
            .hint(format!("upgrade to 1.{} first", from.minor + 1)))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn etcd_moves_one_minor_version_and_only_from_a_patch_that_is_safe() {
        let allowed = |from, to, members| check_etcd("n", from, to, members).is_ok();
        assert!(allowed("3.5.21-0", "3.6.5-0", 3));
        assert!(allowed("3.5.16-0", "3.6.5-0", 1));
        assert!(allowed("3.5.21-0", "3.5.16-0", 3));
        assert!(!allowed("3.5.16-0", "3.6.5-0", 3));
        assert!(!allowed("3.5.21-0", "3.7.0-0", 1));
        assert!(!allowed("3.6.5-0", "3.5.21-0", 1));
    }

    #[test]
    fn a_patch_below_etcds_floor_goes_on_with_a_precaution() {
        for (from, to, expected) in [
            ("3.5.25-0", "3.6.5-0", Some(Precaution::CheckMembers)),
            ("3.5.26-0", "3.6.5-0", None),
            ("3.5.21-0", "3.5.30-0", None),
            ("3.6.8-0", "3.7.0-0", Some(Precaution::SwapTogether)),
            ("3.6.11-0", "3.7.0-0", None),
        ] {
            assert!(check_etcd("n", from, to, 3).is_ok());
            assert_eq!(etcd_precaution(from, to), expected, "{from} to {to}");
        }
    }

    #[test]
    fn a_control_plane_moves_one_minor_version_and_never_back() {
        let allowed = |role, from: &str, to: &str| {
            check_skew("n", role, &from.parse().unwrap(), &to.parse().unwrap()).is_ok()
        };
        assert!(allowed(Role::ControlPlane, "1.33.4", "1.34.3"));
        assert!(allowed(Role::ControlPlane, "1.34.3", "1.34.3"));
        assert!(!allowed(Role::ControlPlane, "1.32.3", "1.34.3"));
        assert!(!allowed(Role::ControlPlane, "1.34.3", "1.34.2"));
        assert!(allowed(Role::Worker, "1.31.0", "1.34.3"));
        assert!(!allowed(Role::Worker, "1.30.0", "1.34.3"));
    }
}
