//! Decides the next step for every claim, volume and helper pod.

use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Resource, ResourceExt};

use super::job::Job;
use super::objects::{Helper, Progress};
use crate::plan::volumes::{awaited_volume, bound_volume, demand};
use crate::render::volumes::{FINALIZER, Place, Root};

#[derive(Default)]
pub struct Observed {
    /// The provisioner's node. It is known to work, so it does the jobs that any node could do.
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
        if self.volume(&awaited_volume(claim)?).is_some() {
            return None;
        }
        let (class, place) = match demand(claim, &self.classes, &self.node)? {
            Ok(demand) => demand,
            Err(reason) => return Some(warn(claim, Job::Create, reason)),
        };
        let Some(helper) = self.helper(Job::Create, &place.volume) else {
            return Some(Step::Prepare(claim, place));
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
            // A setup has made the volume without it, or the claim has gone.
            (Progress::Struggling(_), Job::Create) => has_volume || !self.is_wanted(name),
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
