//! Decides the next step for every claim, volume and helper pod.

use k8s_openapi::api::core::v1::{
    ObjectReference, PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec,
};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Resource, ResourceExt};

use super::directory::{Directory, Job, Root};
use super::objects::{FINALIZER, Helper, PROVISIONER, Place, Progress};

/// Where the scheduler names the node of a claim's first pod.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

#[derive(Default)]
pub struct Observed {
    /// The provisioner's own. It is known to work, so it does the jobs that any node could do.
    pub node: String,
    pub classes: Vec<StorageClass>,
    pub claims: Vec<PersistentVolumeClaim>,
    pub volumes: Vec<PersistentVolume>,
    pub helpers: Vec<Helper>,
}

pub enum Step<'a> {
    /// Starts the helper that makes the claim's directory.
    Prepare(&'a PersistentVolumeClaim, Place),
    CreateVolume(&'a PersistentVolumeClaim, &'a StorageClass, Place),
    /// Starts the helper that removes a directory, which has a volume unless it was never used.
    Reclaim(Option<&'a PersistentVolume>, Place),
    /// Deletes the object, and leaves the directory as it is.
    DeleteVolume(&'a PersistentVolume),
    DeleteHelper(&'a Helper),
    Warn(Warning),
}

#[derive(Clone, PartialEq)]
pub struct Warning {
    pub about: ObjectReference,
    pub job: Job,
    pub text: String,
}

impl Observed {
    pub fn plan(&self) -> Vec<Step<'_>> {
        let claims = self.claims.iter().filter_map(|claim| self.provision(claim));
        let volumes = self.volumes.iter().filter_map(|volume| self.reclaim(volume));
        let helpers = self.helpers.iter().filter_map(|helper| self.tidy(helper));
        claims.chain(volumes).chain(helpers).collect()
    }

    fn provision<'a>(&'a self, claim: &'a PersistentVolumeClaim) -> Option<Step<'a>> {
        let (spec, volume) = (claim.spec.as_ref()?, awaited_volume(claim)?);
        // The annotation is the older way to name a class, and wins.
        let class = claim.annotations().get("volume.beta.kubernetes.io/storage-class");
        let class = class.or(spec.storage_class_name.as_ref())?;
        let class = self.classes.iter().find(|known| known.name_any() == *class)?;
        if class.provisioner != PROVISIONER || self.volume(&volume).is_some() {
            return None;
        }
        let node = claim.annotations().get(SELECTED_NODE);
        // Until a pod is scheduled, the claim may yet be bound to a volume that somebody else made.
        if node.is_none() && class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer") {
            return None;
        }
        if let Some(reason) = refusal(spec) {
            return Some(warn(claim, Job::Create, reason));
        }
        let is_for_many = spec.access_modes.iter().flatten().any(|mode| mode.ends_with("Many"));
        let (root, node) =
            if is_for_many { (Root::Shared, Some(&self.node)) } else { (Root::Local, node) };
        let Some(node) = node.cloned() else {
            let reason = "a local volume needs a node: use a StorageClass whose \
                          volumeBindingMode is WaitForFirstConsumer";
            return Some(warn(claim, Job::Create, reason));
        };
        let directory = Directory::new(root, &volume, &claim.namespace()?, &claim.name_any());
        let Some(helper) = self.helper(Job::Create, &volume) else {
            return Some(Step::Prepare(claim, Place { volume, node, directory }));
        };
        match &helper.progress {
            Progress::Done => Some(Step::CreateVolume(claim, class, helper.place.clone())),
            _ => trouble(claim, helper),
        }
    }

    fn reclaim<'a>(&'a self, volume: &'a PersistentVolume) -> Option<Step<'a>> {
        let phase = volume.status.as_ref()?.phase.as_deref()?;
        let policy = volume.spec.as_ref()?.persistent_volume_reclaim_policy.as_deref()?;
        let deleted = volume.metadata.deletion_timestamp.is_some();
        if deleted && !volume.finalizers().iter().any(|name| name == FINALIZER) {
            return None;
        }
        let unused = phase == "Released" || (deleted && phase != "Bound");
        if !unused {
            return None;
        }
        let mut place = Place::of(volume)?;
        if place.directory.root == Root::Shared {
            place.node.clone_from(&self.node);
        }
        if policy != "Delete" {
            return deleted.then_some(Step::DeleteVolume(volume));
        }
        match self.helper(Job::Remove, &place.volume) {
            None => Some(Step::Reclaim(Some(volume), place)),
            Some(helper) if helper.progress == Progress::Done => Some(Step::DeleteVolume(volume)),
            Some(helper) => trouble(volume, helper),
        }
    }

    /// A finished helper is the only record of its work, so it stays until that has had its effect.
    fn tidy<'a>(&'a self, helper: &'a Helper) -> Option<Step<'a>> {
        let name = &helper.place.volume;
        let has_volume = self.volume(name).is_some();
        let spent = match (&helper.progress, helper.job) {
            (Progress::Working | Progress::Struggling(_), _) => false,
            // Another takes its place.
            (Progress::Failed(_), _) => true,
            (Progress::Done, Job::Remove) => {
                !has_volume && self.helper(Job::Create, name).is_none()
            }
            (Progress::Done, Job::Create) if has_volume => true,
            (Progress::Done, Job::Create) if self.is_wanted(name) => false,
            // The claim went away while its directory was being made.
            (Progress::Done, Job::Create) => match self.helper(Job::Remove, name) {
                None => return Some(Step::Reclaim(None, helper.place.clone())),
                Some(remover) => remover.progress == Progress::Done,
            },
        };
        spent.then_some(Step::DeleteHelper(helper))
    }

    /// The claim may be seen bound before its volume is seen at all, as their watches are separate.
    fn is_wanted(&self, volume: &str) -> bool {
        self.claims.iter().any(|claim| {
            let awaited = awaited_volume(claim);
            bound_volume(claim).or(awaited.as_deref()) == Some(volume)
        })
    }

    fn volume(&self, name: &str) -> Option<&PersistentVolume> {
        self.volumes.iter().find(|volume| volume.metadata.name.as_deref() == Some(name))
    }

    fn helper(&self, job: Job, volume: &str) -> Option<&Helper> {
        self.helpers.iter().find(|helper| helper.job == job && helper.place.volume == volume)
    }
}

fn bound_volume(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.spec.as_ref()?.volume_name.as_deref()
}

/// The name of the volume to make, if the claim still needs one.
fn awaited_volume(claim: &PersistentVolumeClaim) -> Option<String> {
    let waiting = bound_volume(claim).is_none() && claim.metadata.deletion_timestamp.is_none();
    claim.uid().filter(|_| waiting).map(|uid| format!("pvc-{uid}"))
}

fn refusal(spec: &PersistentVolumeClaimSpec) -> Option<&'static str> {
    if spec.volume_mode.as_deref() == Some("Block") {
        Some("a local volume is a directory: ask for volumeMode Filesystem")
    } else if spec.selector.is_some() {
        Some("a new volume cannot match a selector: remove it, or create the volume yourself")
    } else if spec.data_source.is_some() || spec.data_source_ref.is_some() {
        Some("a local volume starts empty: remove the data source, unless a populator serves it")
    } else {
        None
    }
}

fn trouble<'a>(about: &impl Resource<DynamicType = ()>, helper: &Helper) -> Option<Step<'a>> {
    let (Progress::Struggling(cause) | Progress::Failed(cause)) = &helper.progress else {
        return None;
    };
    let text = format!("the helper pod on {} failed: {}", helper.place.node, cause.trim());
    Some(warn(about, helper.job, &text))
}

fn warn<'a>(about: &impl Resource<DynamicType = ()>, job: Job, text: &str) -> Step<'a> {
    Step::Warn(Warning { about: about.object_ref(&()), job, text: text.to_owned() })
}
