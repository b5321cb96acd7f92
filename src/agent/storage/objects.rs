//! The objects that the provisioner makes, and how it reads them and its volumes back.

use k8s_openapi::api::core::v1::{PersistentVolume, Pod};
use kube::ResourceExt;
use serde_json::json;

use crate::base::error::Result;
use crate::base::script::script;
use crate::render::volumes::{Directory, NODE, PROVISIONED_BY, PROVISIONER, Place, Root};

/// Under this name, local-path-provisioner leaves our volumes alone.
pub const COMPLEMENT: &str = "kindrs.io/local-path";
const VOLUME: &str = "local.path.provisioner/volume";
const PLACEHOLDER: &str = "kindrs-placeholder";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    Create,
    Remove,
}

impl Job {
    pub fn word(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Remove => "remove",
        }
    }
}

pub fn owner(volume: &PersistentVolume) -> Option<&str> {
    volume.annotations().get(PROVISIONED_BY).map(String::as_str)
}

/// local-path-provisioner ignores data sources, and would give a copy an empty volume. It skips a claim
/// whose volume's name is taken.
pub fn placeholder(name: &str) -> Result<PersistentVolume> {
    typed(&json!({
        "metadata": { "name": name },
        "spec": {
            "storageClassName": PLACEHOLDER,
            "accessModes": ["ReadWriteOnce"],
            "capacity": { "storage": "1" },
            "csi": { "driver": PLACEHOLDER, "volumeHandle": name },
        },
    }))
}

pub fn is_placeholder(volume: &PersistentVolume) -> bool {
    volume.spec.iter().any(|spec| spec.storage_class_name.as_deref() == Some(PLACEHOLDER))
}

impl Place {
    /// Returns where a volume's data is, or `None` unless one of the two provisioners made it.
    pub fn of(volume: &PersistentVolume) -> Option<Self> {
        owner(volume).filter(|name| [PROVISIONER, COMPLEMENT].contains(name))?;
        let spec = volume.spec.as_ref()?;
        let local = spec.local.as_ref().map(|source| &source.path);
        let path = local.or(spec.host_path.as_ref().map(|source| &source.path))?;
        // The provisioner of older official images notes no node.
        let by_affinity = || {
            let term =
                spec.node_affinity.as_ref()?.required.as_ref()?.node_selector_terms.first()?;
            term.match_expressions.as_ref()?.first()?.values.as_ref()?.first()
        };
        Some(Self {
            volume: volume.name_any(),
            node: volume.annotations().get(NODE).or_else(by_affinity)?.clone(),
            directory: path.parse().ok()?,
        })
    }

    pub fn helper_name(&self, job: Job) -> String {
        format!("{}-{}", job.word(), self.volume)
    }

    /// The pod runs the node's own programs, so any image will do.
    pub fn helper_pod(
        &self,
        job: Job,
        source: Option<&Directory>,
        owner: &str,
        image: &str,
    ) -> Result<Pod> {
        let is_shared =
            source.into_iter().chain([&self.directory]).any(|it| it.root == Root::Shared);
        // Only from above can it see whether the shared volume is there.
        let root = if is_shared { "/var" } else { Root::Local.path() };
        let mounts = [
            ("root", root, root),
            ("usr", "/usr", "/usr"),
            ("lib", "/usr/lib", "/lib"),
            ("lib64", "/usr/lib64", "/lib64"),
        ];
        let annotations = json!({ VOLUME: self.volume, PROVISIONED_BY: owner });
        typed(&json!({
            "metadata": { "name": self.helper_name(job), "annotations": annotations },
            "spec": {
                "nodeName": self.node,
                "restartPolicy": "OnFailure",
                // It uses no network, and this spares it the setting up of one.
                "hostNetwork": true,
                "automountServiceAccountToken": false,
                // A full or tainted node must still be able to free its space.
                "priorityClassName": "system-node-critical",
                "tolerations": [{ "operator": "Exists" }],
                "containers": [{
                    "name": "helper",
                    "image": image,
                    "imagePullPolicy": "IfNotPresent",
                    "command": script!("volume-job"),
                    "args": [source.map(Directory::path).unwrap_or_default(), job.word(), self.directory.path()],
                    "env": [{ "name": "PATH", "value": "/usr/bin" }],
                    "securityContext": { "runAsUser": 0 },
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "volumeMounts": mounts.map(|(name, _, path)| json!({ "name": name, "mountPath": path, "readOnly": name != "root" })),
                }],
                "volumes": mounts.map(|(name, path, _)| json!({ "name": name, "hostPath": { "path": path, "type": "DirectoryOrCreate" } })),
            },
        }))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Helper {
    pub owner: String,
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
        let owner =
            pod.annotations().get(PROVISIONED_BY).map_or(PROVISIONER, String::as_str).into();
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
            owner,
            job: [Job::Create, Job::Remove].into_iter().find(|known| known.word() == job)?,
            place: Place { volume, node: spec.node_name?, directory: directory.parse().ok()? },
            progress,
        })
    }
}

/// Converts JSON through text, as kube does: each other way would add half a megabyte to the program.
pub fn typed<T: serde::de::DeserializeOwned>(object: &serde_json::Value) -> Result<T> {
    Ok(serde_json::from_str(&object.to_string())?)
}
