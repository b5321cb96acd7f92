//! The helper pods that the provisioner makes, and how it reads them and its volumes back.

use clap::ValueEnum;
use k8s_openapi::api::core::v1::{PersistentVolume, Pod};
use kube::ResourceExt;
use serde_json::json;

use super::job::Job;
use crate::base::error::Result;
use crate::render::volumes::{NODE, PROVISIONED_BY, PROVISIONER, Place, Root};

const VOLUME: &str = "local.path.provisioner/volume";

impl Place {
    /// Returns where a volume's data is, or `None` if this provisioner did not make it.
    pub fn of(volume: &PersistentVolume) -> Option<Self> {
        volume.annotations().get(PROVISIONED_BY).filter(|name| *name == PROVISIONER)?;
        let spec = volume.spec.as_ref()?;
        let local = spec.local.as_ref().map(|source| &source.path);
        let path = local.or(spec.host_path.as_ref().map(|source| &source.path))?;
        Some(Self {
            volume: volume.name_any(),
            node: volume.annotations().get(NODE)?.clone(),
            directory: Some(path).filter(|path| path.starts_with('/'))?.parse().ok()?,
        })
    }

    pub fn helper_name(&self, job: Job) -> String {
        format!("{}-{}", job.word(), self.volume)
    }

    pub fn helper_pod(&self, job: Job, image: &str) -> Result<Pod> {
        let root = match self.directory.root {
            Root::Local => Root::Local.path(),
            // Only from above can it see whether the shared volume is there.
            Root::Shared => "/var",
        };
        typed(&json!({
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
                    "args": ["agent", "volume", job.word(), self.directory.path()],
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "volumeMounts": [{ "name": "root", "mountPath": root }],
                }],
                "volumes": [
                    { "name": "root", "hostPath": { "path": root, "type": "DirectoryOrCreate" } },
                ],
            },
        }))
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
        let spec = pod.spec?;
        let status = pod.status.unwrap_or_default();
        let [.., job, directory] = spec.containers.first()?.args.as_deref()? else { return None };
        let container = status.container_statuses.into_iter().flatten().next().unwrap_or_default();
        let last_message = container.last_state.and_then(|state| state.terminated?.message);
        let state = container.state.unwrap_or_default();
        let complaint = last_message.or(state.waiting.and_then(|waiting| waiting.message));
        let progress = match status.phase.as_deref() {
            Some("Succeeded") => Progress::Done,
            // The phase follows a second later.
            _ if state.terminated.is_some_and(|ended| ended.exit_code == 0) => Progress::Done,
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

/// Converts JSON through text, as kube does: each other way would add half a megabyte to the program.
pub fn typed<T: serde::de::DeserializeOwned>(object: &serde_json::Value) -> Result<T> {
    Ok(serde_json::from_str(&object.to_string())?)
}
