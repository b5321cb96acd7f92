//! The things that a command can do to a cluster.

use std::fmt;

use crate::config::edits::Edit;
use crate::config::{ClusterSpec, Extras};
use crate::state::{Group, containers_of};

/// One action in a plan. Nodes are named by their containers.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Look at the cluster again and plan anew. The steps after this one are a forecast.
    Observe,
    Warn(String),

    /// Removes the containers of a cluster that never served.
    RemoveRemains(Vec<String>),
    CreateCluster(Box<ClusterSpec>),
    /// Runs what is left of a `create`.
    FinishCreation,
    /// Records that these nodes are part of the cluster.
    MarkFinished(Vec<String>),

    /// Sets the containers aside, and starts new ones from a snapshot.
    Restore,
    /// Removes the containers that were set aside.
    CommitRestore,
    /// Removes the containers that this run made, and leaves the previous ones stopped.
    UndoRestore {
        run: String,
    },

    Start(Vec<String>),
    Stop(Vec<String>),
    /// Refuses nodes that would lose etcd's data by stopping.
    CheckDurable(Vec<String>),
    /// Waits for any API server. It gets longer if nodes have just started.
    AwaitApi {
        after_start: bool,
    },
    AwaitUsable(Vec<String>),

    /// Gives a node or the load balancer the container that `spec` asks for, and stores `spec`.
    Replace {
        spec: Box<ClusterSpec>,
        name: String,
    },
    KeepReplacement(String),
    /// Leaves the old container stopped.
    UndoReplacement(String),

    /// Gives nodes the labels, taints and files of `spec`, and stores it.
    Commit {
        spec: Box<ClusterSpec>,
        changes: Vec<Change>,
    },
    /// Applies and stores the top-level fields of `spec`, some of which need more than files.
    Reconfigure {
        spec: Box<ClusterSpec>,
        changes: Vec<Change>,
    },
    StartRegistries {
        extras: Box<Extras>,
        stopped: Vec<String>,
    },

    /// Creates the container without starting it.
    CreateBalancer(String),
    RemoveBalancer(String),
    PointAtBalancer,
    /// Tells an API server of the etcd nodes in `spec`.
    PointApiServer {
        spec: Box<ClusterSpec>,
        name: String,
    },

    /// Stores `spec`, and brings these new nodes of it into the cluster.
    Join {
        spec: Box<ClusterSpec>,
        names: Vec<String>,
    },
    /// Runs what is left of the join of a node that has registered.
    FinishJoin(String),
    /// Lets a control plane take the pods of the nodes that go, or ends that.
    SetSchedulable {
        name: String,
        schedulable: bool,
    },
    Drain {
        names: Vec<String>,
        pods: Pods,
    },
    Uncordon,
    /// Looks again whether etcd can spare these members, as one may have failed since the plan was made.
    CheckQuorum(Vec<String>),
    /// Refuses nodes that hold the data of a claim.
    CheckVolumes(Vec<String>),
    Remove {
        names: Vec<String>,
        why: Removal,
    },
    /// Takes back a node whose removal had only begun.
    Reinstate(String),
    /// Takes a node that has no container out of etcd, the API and the spec.
    Forget {
        name: String,
        group: Group,
        volumes: Volumes,
    },

    Upgrade(UpgradeStep),
}

/// A difference between a cluster and a config.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub title: String,
    pub edits: Vec<Edit>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pods {
    /// Every pod is evicted, as the nodes go for good.
    All,
    /// Only pods with a controller are evicted, as the nodes come back. A pod that no controller
    /// would make again stays, and restarts there.
    Replaceable,
}

/// What may become of the volumes on nodes that go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Volumes {
    Keep,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    /// This command was asked to remove the node.
    Asked,
    /// An earlier command began the removal, and got too far to go back.
    Resumed,
    /// The node never ran a pod, or this command has failed to add it.
    Unfinished,
}

#[derive(Clone, Debug, PartialEq)]
pub enum UpgradeStep {
    /// Gives nodes the new kubeadm, images and configs.
    Prepare(Vec<String>),
    Components {
        name: String,
        command: KubeadmCommand,
    },
    /// Upgrades the add-ons that differ between the new image and the image of `old_node`.
    Addons {
        old_node: Option<String>,
    },
    /// Upgrades the kubelet by giving the node a new container.
    Node {
        spec: Box<ClusterSpec>,
        name: String,
    },
    Finish,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KubeadmCommand {
    /// Upload the new config, then `kubeadm upgrade apply`.
    Apply,
    /// Upload the config, then `kubeadm upgrade node`. A control plane that is ahead need not have
    /// uploaded it.
    UploadAndNode,
    Node,
}

impl Step {
    /// Returns the nodes whose data it destroys, and which no earlier command was told to remove.
    pub fn destroys_data_of(&self) -> &[String] {
        match self {
            Self::Remove { names, why: Removal::Asked } => names,
            _ => &[],
        }
    }

    pub fn changes_something(&self) -> bool {
        !matches!(
            self,
            Self::Observe
                | Self::Warn(_)
                | Self::CheckDurable(_)
                | Self::CheckQuorum(_)
                | Self::CheckVolumes(_)
                | Self::AwaitApi { .. }
                | Self::AwaitUsable(_)
        )
    }

    /// Returns the containers that it starts, which may get other addresses than they had.
    pub fn starts(&self) -> &[String] {
        match self {
            Self::Start(names) | Self::Join { names, .. } => names,
            Self::Replace { name, .. } | Self::Upgrade(UpgradeStep::Node { name, .. }) => {
                std::slice::from_ref(name)
            }
            _ => &[],
        }
    }

    /// Returns whether it ends pods that are meant to come back.
    pub fn interrupts_pods(&self) -> bool {
        matches!(
            self,
            Self::Stop(_)
                | Self::Replace { .. }
                | Self::Drain { pods: Pods::Replaceable, .. }
                | Self::Upgrade(UpgradeStep::Node { .. })
        )
    }

    /// Returns whether the cluster may be unusable for a while after it.
    pub(super) fn disturbs(&self) -> bool {
        matches!(
            self,
            Self::Start(_)
                | Self::Replace { .. }
                | Self::KeepReplacement(_)
                | Self::Reconfigure { .. }
                | Self::Join { .. }
                | Self::FinishJoin(_)
                | Self::Remove { .. }
                | Self::Reinstate(_)
                | Self::Forget { .. }
                | Self::Upgrade(UpgradeStep::Components { .. } | UpgradeStep::Node { .. })
        )
    }

    /// Returns the lines that `apply` shows: one entry for each thing that changes. A step that
    /// only serves others has none.
    pub fn entries(&self) -> Vec<String> {
        let each = |verb: &str, names: &[String], note: &str| {
            names.iter().map(|name| format!("{verb:6} {name}{note}")).collect()
        };
        let one = |verb, name: &str, note| each(verb, &[name.to_owned()], note);
        match self {
            Self::RemoveRemains(names) | Self::Remove { names, why: Removal::Unfinished } => {
                each("remove", names, " (unfinished)")
            }
            Self::Remove { names, why: Removal::Resumed } => {
                each("remove", names, " (half removed)")
            }
            Self::Remove { names, why: Removal::Asked } => each("remove", names, ""),
            Self::CreateCluster(spec) => each(
                "create",
                &containers_of(spec).into_iter().map(|(name, _)| name).collect::<Vec<_>>(),
                "",
            ),
            Self::FinishCreation => one("finish", "creating the cluster", ""),
            Self::CommitRestore => one("finish", "restoring a snapshot", ""),
            Self::UndoRestore { .. } => one("undo", "an unfinished restore", ""),
            Self::Start(names) | Self::StartRegistries { stopped: names, .. } => {
                each("start", names, "")
            }
            Self::KeepReplacement(name) => one("finish", name, " (its new container has started)"),
            Self::UndoReplacement(name) => one("keep", name, " (its new container is unfinished)"),
            Self::Commit { changes, .. } | Self::Reconfigure { changes, .. } => {
                changes.iter().map(Change::to_string).collect()
            }
            Self::CreateBalancer(name) => one("create", name, ""),
            Self::RemoveBalancer(name) => one("remove", name, " (unfinished)"),
            Self::Join { names, .. } => each("create", names, ""),
            Self::FinishJoin(name) => one("finish", name, " (it has joined)"),
            Self::Reinstate(name) => one("keep", name, " (its removal was cut short)"),
            Self::Forget { name, .. } => one("forget", name, " (its container is gone)"),
            _ => Vec::new(),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "update {}", self.title)?;
        self.edits.iter().try_for_each(|edit| write!(f, "\n         {edit}"))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Observe => "look at the cluster again".into(),
            Self::Warn(_) => "warn".into(),
            Self::RemoveRemains(_) => "remove the half-made cluster".into(),
            Self::CreateCluster(_) => "create the cluster".into(),
            Self::FinishCreation => "finish creating the cluster".into(),
            Self::MarkFinished(names) => format!("mark {} as finished", names.join(", ")),
            Self::Restore => "restore the snapshot".into(),
            Self::CommitRestore => "remove the containers from before the restore".into(),
            Self::UndoRestore { .. } => "undo the restore".into(),
            Self::Start(names) => format!("start {}", names.join(", ")),
            Self::Stop(names) => format!("stop {}", names.join(", ")),
            Self::CheckDurable(_) => "check that etcd is on disk".into(),
            Self::AwaitApi { .. } => "wait for the API".into(),
            Self::AwaitUsable(names) => format!("wait until {} are usable", names.join(", ")),
            Self::Replace { name, .. } => format!("replace the container of {name}"),
            Self::KeepReplacement(name) => format!("remove the old container of {name}"),
            Self::UndoReplacement(name) => format!("go back to the old container of {name}"),
            Self::Commit { .. } => "update labels, taints and files".into(),
            Self::Reconfigure { .. } => "update the cluster's settings".into(),
            Self::StartRegistries { .. } => "start the registries".into(),
            Self::CreateBalancer(name) => format!("create {name}"),
            Self::RemoveBalancer(name) => format!("remove {name}"),
            Self::PointAtBalancer => "point nodes and add-ons at the load balancer".into(),
            Self::PointApiServer { name, .. } => format!("tell {name} of etcd's members"),
            Self::Join { names, .. } => format!("add {}", names.join(", ")),
            Self::FinishJoin(name) => format!("finish adding {name}"),
            Self::SetSchedulable { name, schedulable: true } => format!("open {name} to pods"),
            Self::SetSchedulable { name, schedulable: false } => format!("close {name} to pods"),
            Self::Drain { names, .. } => format!("drain {}", names.join(", ")),
            Self::CheckQuorum(names) => format!("check that etcd can spare {}", names.join(", ")),
            Self::CheckVolumes(names) => format!("look for volumes on {}", names.join(", ")),
            Self::Uncordon => "uncordon drained nodes".into(),
            Self::Remove { names, .. } => format!("remove {}", names.join(", ")),
            Self::Reinstate(name) => format!("take {name} back"),
            Self::Forget { name, .. } => format!("forget {name}"),
            Self::Upgrade(UpgradeStep::Prepare(_)) => "load the new components".into(),
            Self::Upgrade(UpgradeStep::Components { name, .. }) => {
                format!("upgrade the components of {name}")
            }
            Self::Upgrade(UpgradeStep::Addons { .. }) => "upgrade the add-ons".into(),
            Self::Upgrade(UpgradeStep::Node { name, .. }) => format!("upgrade {name}"),
            Self::Upgrade(UpgradeStep::Finish) => "end the upgrade".to_owned(),
        };
        f.write_str(&text)
    }
}
