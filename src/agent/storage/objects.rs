//! The helper pods and volumes that the provisioner makes, and how it reads them back.

use clap::ValueEnum;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::directory::{Directory, Job, ROOT};
use crate::error::Result;

pub const PROVISIONER: &str = "rancher.io/local-path";
/// Keeps a volume that is deleted before its claim until its directory is gone.
pub const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const NODE: &str = "local.path.provisioner/selected-node";
const VOLUME: &str = "local.path.provisioner/volume";

/// Where a volume's data is.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub volume: String,
    pub node: String,
    pub directory: Directory,
}

impl Place {
    /// `None` for a volume that this provisioner did not make.
    pub fn of(volume: &PersistentVolume) -> Option<Self> {
        volume.annotations().get(PROVISIONED_BY).filter(|name| *name == PROVISIONER)?;
        Some(Self {
            volume: volume.name_any(),
            node: volume.annotations().get(NODE)?.clone(),
            directory: Directory::at(&volume.spec.as_ref()?.host_path.as_ref()?.path)?,
        })
    }

    pub fn helper_name(&self, job: Job) -> String {
        format!("{}-{}", job.word(), self.volume)
    }

    pub fn helper_pod(&self, job: Job, image: &str) -> Result<Pod> {
        Ok(serde_json::from_value(json!({
            "metadata": { "name": self.helper_name(job), "annotations": { VOLUME: self.volume } },
            "spec": {
                "nodeName": self.node,
                "restartPolicy": "OnFailure",
                // It uses no network, and this spares it the setting up of one.
                "hostNetwork": true,
                "automountServiceAccountToken": false,
                "serviceAccountName": "local-path-provisioner",
                // A full or tainted node must still be able to free its space.
                "priorityClassName": "system-node-critical",
                "tolerations": [{ "operator": "Exists" }],
                "containers": [{
                    "name": "helper",
                    "image": image,
                    "imagePullPolicy": "Never",
                    "args": ["agent", "volume", job.word(), self.directory.name()],
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "volumeMounts": [{ "name": "root", "mountPath": ROOT }],
                }],
                "volumes": [
                    { "name": "root", "hostPath": { "path": ROOT, "type": "DirectoryOrCreate" } },
                ],
            },
        }))?)
    }

    /// `hostname` is the node's label of that name, which may differ from the node's own.
    pub fn volume_for(
        &self,
        claim: &PersistentVolumeClaim,
        class: &StorageClass,
        hostname: &str,
    ) -> Result<PersistentVolume> {
        let wanted = claim.spec.clone().unwrap_or_default();
        let on_node =
            json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": [hostname] });
        Ok(serde_json::from_value(json!({
            "metadata": {
                "name": self.volume,
                "annotations": { PROVISIONED_BY: PROVISIONER, NODE: self.node },
                "finalizers": [FINALIZER],
            },
            "spec": {
                "claimRef": claim.object_ref(&()),
                "storageClassName": class.name_any(),
                "persistentVolumeReclaimPolicy": class.reclaim_policy,
                "accessModes": wanted.access_modes,
                "capacity": wanted.resources.and_then(|resources| resources.requests),
                "hostPath": { "path": self.directory.path(), "type": "DirectoryOrCreate" },
                "nodeAffinity": {
                    "required": { "nodeSelectorTerms": [{ "matchExpressions": [on_node] }] },
                },
            },
        }))?)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Helper {
    pub job: Job,
    pub place: Place,
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Working,
    /// The kubelet keeps trying, after this failure.
    Struggling(String),
    /// The kubelet refused or evicted the pod, and will not try again.
    Failed(String),
    Done,
}

impl Helper {
    pub fn view(pod: Pod) -> Option<Self> {
        let volume = pod.annotations().get(VOLUME)?.clone();
        let (spec, status) = (pod.spec?, pod.status.unwrap_or_default());
        let [.., job, directory] = spec.containers.first()?.args.as_deref()? else { return None };
        let container = status.container_statuses.into_iter().flatten().next().unwrap_or_default();
        let last_words = container.last_state.and_then(|state| state.terminated?.message);
        let complaint = last_words.or(container.state.and_then(|state| state.waiting?.message));
        let progress = match status.phase.as_deref() {
            Some("Succeeded") => Progress::Done,
            Some("Failed") => Progress::Failed(status.message.unwrap_or_default()),
            _ => complaint.map_or(Progress::Working, Progress::Struggling),
        };
        Some(Self {
            job: Job::from_str(job, false).ok()?,
            place: Place { volume, node: spec.node_name?, directory: directory.parse().ok()? },
            progress,
        })
    }
}
