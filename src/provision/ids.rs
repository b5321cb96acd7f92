//! Every task, with its name, its words for users and its deadline.

use crate::base::deadline;
use crate::pipeline::{Id, Info};

/// How long an API server or a member of etcd gets to come up.
pub const API_SECS: u64 = 180;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskId {
    // Making nodes.
    Images,
    Cache,
    Network,
    Lock,
    Container,
    Workers,
    Boot,
    Keys,
    MakeAuthorities,
    ReadAuthorities,
    StartBalancer,
    CreateBalancer,
    PodRanges,
    Configure,
    Etcd,
    Seed,
    ApiServing,
    Api,
    KubeletConfig,
    Kubelet,
    Join,
    LoadControllers,
    Scheduler,
    Controllers,
    OtherPlanes,
    OtherApis,
    UploadConfig,
    AddonManifests,
    Addons,
    FirstPods,
    ApiProxy,
    Registry,
    IngressImage,
    OptionalAddons,
    IngressPorts,
    IngressReady,
    EtcdHealthy,
    Ready,
    Standbys,
    Timers,
    Preload,
    ReadObjects,
    WriteObjects,
    Reissue,
    Verify,
    // Joining and leaving.
    LoadedImages,
    Admit,
    Vote,
    Components,
    Drain,
    Resign,
    Remove,
    Reinstate,
    EndpointFiles,
    EndpointObjects,
    EtcdServers,
    // Changing containers and their files.
    Durable,
    EndPods,
    Stop,
    Start,
    AnyApi,
    Replace,
    Commit,
    RestartKubelets,
    RestartWorkers,
    ServerCerts,
    KubeletCerts,
    Reload,
    // Snapshots.
    Copy,
    Vacate,
    Fill,
    Workloads,
    // Setups.
    Inputs,
    LoadImages,
    ApplyManifests,
    InstallChart,
    AwaitCondition,
    RunCommand,
    // Upgrades.
    HandOut,
    UpgradeEtcd,
    UpgradeComponents,
    UpgradeAddons,
    UpgradeKubelet,
}

fn work(name: &'static str, description: &'static str) -> Info {
    Info { name, description, deadline: deadline::secs(180), waits: false }
}

fn wait(name: &'static str, description: &'static str) -> Info {
    Info { waits: true, ..work(name, description) }
}

impl Id for TaskId {
    fn info(self) -> Info {
        match self {
            Self::Images => work("images", "Ensuring images").within(3600),
            Self::Cache => work("cache", "Checking the cache"),
            Self::Network => work("network", "Ensuring the network"),
            Self::Lock => work("lock", "Claiming the name"),
            Self::Container => work("container", "Starting containers").within(3600),
            Self::Workers => work("workers", "Booting workers").within(3600),
            Self::Boot => wait("boot", "Booting nodes"),
            Self::Keys => work("keys", "Generating keys"),
            Self::MakeAuthorities => work("authorities", "Making the CAs"),
            Self::ReadAuthorities => work("authorities", "Reading the CAs"),
            Self::StartBalancer => work("load-balancer", "Starting the load balancer"),
            Self::CreateBalancer => work("load-balancer", "Making the load balancer").within(3600),
            Self::PodRanges => work("pod-ranges", "Dividing the pod subnet"),
            Self::Configure => work("configure", "Writing configuration"),
            Self::Etcd => work("etcd", "Starting etcd"),
            Self::Seed => wait("seed", "Looking for a seed"),
            Self::ApiServing => {
                wait("api-serving", "Starting the API server").within(API_SECS + 10)
            }
            Self::Api => wait("api", "Waiting for the API").within(API_SECS + 10),
            Self::KubeletConfig => work("kubelet-config", "Configuring workers"),
            Self::Kubelet => work("kubelet", "Starting workers"),
            Self::Join => wait("join", "Joining nodes").unbounded(),
            Self::Controllers => work("controllers", "Starting controllers"),
            Self::LoadControllers => wait("load-controllers", "Loading controllers").unbounded(),
            Self::Scheduler => wait("scheduler", "Starting the scheduler").within(API_SECS + 10),
            Self::OtherPlanes => work("other-planes", "Starting the other API servers"),
            Self::OtherApis => {
                wait("other-apis", "Waiting for those API servers").within(API_SECS + 10)
            }
            Self::UploadConfig => work("upload-config", "Storing kubeadm's state"),
            Self::AddonManifests => work("addon-manifests", "Preparing add-ons"),
            Self::Addons => work("addons", "Installing add-ons"),
            Self::FirstPods => wait("first-pods", "Starting the first pods").within(API_SECS + 60),
            Self::ApiProxy => work("api-proxy", "Loading the nodes' API proxy").within(3600),
            Self::Registry => work("registry", "Starting the registry").within(3600),
            Self::IngressImage => work("ingress-image", "Loading Traefik").within(3600),
            Self::OptionalAddons => work("optional-addons", "Installing optional add-ons"),
            Self::IngressPorts => work("ingress-ports", "Opening ports for Ingresses").within(3600),
            Self::IngressReady => wait("ingress", "Waiting for Traefik").unbounded(),
            Self::LoadedImages => work("loaded-images", "Copying the loaded images").within(3600),
            Self::EtcdHealthy => wait("etcd-healthy", "Waiting for etcd").within(API_SECS + 10),
            Self::Ready => wait("ready", "Waiting until the cluster is usable").unbounded(),
            Self::Standbys => work("standbys", "Starting standby controllers"),
            Self::Timers => work("timers", "Restoring precise timers"),
            Self::Preload => wait("preload", "Loading the setup's images").within(3600),
            Self::ReadObjects => work("read-objects", "Reading the saved objects").within(900),
            Self::WriteObjects => wait("write-objects", "Writing the saved objects").within(900),
            Self::Reissue => wait("reissue", "Checking the Secrets' tokens").within(900),
            Self::Verify => wait("verify", "Checking the snapshot").within(3600),
            Self::Admit => work("admit", "Making room in the cluster"),
            Self::Vote => wait("vote", "Waiting for etcd to catch up"),
            Self::Components => work("components", "Starting the control plane"),
            Self::Drain => wait("drain", "Draining").unbounded(),
            Self::Resign => work("resign", "Leaving the control plane"),
            Self::Remove => work("remove", "Removing nodes"),
            Self::Reinstate => work("reinstate", "Taking the node back"),
            Self::EndpointFiles => work("endpoint-files", "Pointing nodes at the API"),
            Self::EndpointObjects => work("endpoint-objects", "Pointing add-ons at the API"),
            Self::EtcdServers => wait("etcd-servers", "Telling the API server of etcd's members")
                .within(API_SECS + 10),
            Self::Durable => work("durable", "Checking that etcd is on disk"),
            Self::EndPods => wait("end-pods", "Ending pods").unbounded(),
            Self::Stop => wait("stop", "Stopping containers"),
            Self::Start => work("start", "Starting containers"),
            Self::AnyApi => wait("any-api", "Waiting for an API server").within(API_SECS + 10),
            Self::Replace => work("replace", "Replacing the container").unbounded(),
            Self::Commit => work("commit", "Updating labels, taints and files").within(600),
            Self::RestartKubelets => work("kubelet", "Restarting kubelets"),
            Self::RestartWorkers => work("restart", "Restarting workers"),
            Self::ServerCerts => work("control-plane-certs", "Renewing control plane certificates"),
            Self::KubeletCerts => work("kubelet-certs", "Renewing kubelet certificates"),
            Self::Reload => work("reload", "Restarting kubelets and controllers"),
            Self::Copy => wait("copy", "Copying the nodes, which pause meanwhile").within(3600),
            Self::Vacate => wait("vacate", "Stopping the current containers"),
            Self::Fill => work("container", "Restoring containers").within(3600),
            Self::Workloads => wait("workloads", "Waiting for the workloads").unbounded(),
            Self::Inputs => work("inputs", "Reading the setup's inputs").within(3600),
            Self::LoadImages => wait("load-images", "Loading images").unbounded(),
            Self::ApplyManifests => work("manifests", "Applying manifests").unbounded(),
            Self::InstallChart => work("chart", "Installing a chart").unbounded(),
            Self::AwaitCondition => wait("wait", "Waiting for a condition").unbounded(),
            Self::RunCommand => work("run", "Running a command").unbounded(),
            Self::HandOut => work("hand-out", "Loading the new components").within(1800),
            Self::UpgradeEtcd => wait("etcd", "Upgrading etcd").within(API_SECS + 10),
            Self::UpgradeComponents => {
                wait("kubeadm-upgrade", "Upgrading the control plane").within(1800)
            }
            Self::UpgradeAddons => work("addons", "Upgrading add-ons"),
            Self::UpgradeKubelet => work("kubelet-config", "Configuring the kubelet"),
        }
    }
}
