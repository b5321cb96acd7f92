//! Decides the next step for every claim, volume and helper pod.

use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::{Resource, ResourceExt};

use super::objects::{COMPLEMENT, Helper, Job, Progress, is_placeholder, owner};
use crate::plan::volumes::{
    awaited_volume, bound_volume, data_source, demand, is_for_many, local_class, usual_volume,
};
use crate::render::volumes::{Directory, FINALIZER, PROVISIONER, Place, Root};

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq)]
pub enum Claims {
    #[default]
    All,
    /// Those that local-path-provisioner serves, and in its way
    Plain,
    /// Those that it does not serve
    Rest,
}

impl Claims {
    pub fn provisioner(self) -> &'static str {
        if self == Self::Rest { COMPLEMENT } else { PROVISIONER }
    }

    pub fn view(self) -> fn(PersistentVolumeClaim) -> Option<PersistentVolumeClaim> {
        match self {
            Self::All | Self::Rest => Some,
            Self::Plain => |mut claim| {
                claim.spec.as_mut()?.data_source_ref = None;
                (!is_for_many(&claim)).then_some(claim)
            },
        }
    }
}

#[derive(Default)]
pub struct Observed {
    /// The provisioner's node. It is known to work, so it does the jobs that any node could do.
    pub node: String,
    pub duty: Claims,
    /// Whether claims for many nodes are left to us. A user may have set up the other provisioner for them.
    pub shares: bool,
    pub classes: Vec<StorageClass>,
    pub claims: Vec<PersistentVolumeClaim>,
    pub volumes: Vec<PersistentVolume>,
    pub helpers: Vec<Helper>,
}

pub enum Step<'a> {
    /// Starts the helper that makes the claim's directory, empty or as a copy.
    Prepare(&'a PersistentVolumeClaim, Place, Option<Directory>),
    /// Takes a volume's name before the other provisioner does.
    Reserve(String),
    Grow(&'a PersistentVolumeClaim, &'a Quantity),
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
        let growth = self.claims.iter().filter_map(|claim| self.grow(claim));
        self.reserve()
            .into_iter()
            .chain(claims)
            .chain(growth)
            .chain(volumes)
            .chain(helpers)
            .collect()
    }

    fn reserve(&self) -> Vec<Step<'_>> {
        if self.duty != Claims::Rest {
            return Vec::new();
        }
        let is_copy = |claim: &&PersistentVolumeClaim| {
            awaited_volume(claim)
                .and(data_source(claim))
                .and(local_class(claim, &self.classes))
                .is_some()
        };
        let wanted: Vec<_> = self.claims.iter().filter(is_copy).filter_map(usual_volume).collect();
        let missing = wanted.iter().filter(|name| self.volume(name).is_none());
        let spent = self.volumes.iter().filter(|volume| {
            is_placeholder(volume)
                && volume.metadata.deletion_timestamp.is_none()
                && !wanted.contains(&volume.name_any())
        });
        missing.cloned().map(Step::Reserve).chain(spent.map(Step::DeleteVolume)).collect()
    }

    /// Sizes are not enforced, so only the numbers change.
    fn grow<'a>(&'a self, claim: &'a PersistentVolumeClaim) -> Option<Step<'a>> {
        let wanted = claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?;
        let present = claim.status.as_ref()?.capacity.as_ref()?.get("storage")?;
        // A volume that was made for another claim may well be larger.
        let own = bound_volume(claim)?.starts_with(&usual_volume(claim)?);
        Place::of(self.volume(bound_volume(claim)?)?)?;
        (own && wanted != present && self.duty != Claims::Plain)
            .then_some(Step::Grow(claim, wanted))
    }

    /// Returns the place of the claim that is to be copied.
    fn source(&self, claim: &PersistentVolumeClaim, name: &str) -> Result<Place, String> {
        let is_named = |it: &&PersistentVolumeClaim| {
            it.namespace() == claim.namespace() && it.name_any() == name
        };
        let source =
            self.claims.iter().find(is_named).ok_or(format!("there is no claim {name} to copy"))?;
        let volume = bound_volume(source).and_then(|name| self.volume(name));
        let volume =
            volume.ok_or(format!("{name} has no volume to copy yet: start a pod that uses it"))?;
        Place::of(volume)
            .ok_or(format!("{name} is no directory of this provisioner: copy its files with a pod"))
    }

    fn provision<'a>(&'a self, claim: &'a PersistentVolumeClaim) -> Option<Step<'a>> {
        let is_special = data_source(claim).is_some() || (self.shares && is_for_many(claim));
        if self.volume(&awaited_volume(claim)?).is_some()
            || (self.duty == Claims::Rest && !is_special)
        {
            return None;
        }
        let (class, mut place) = match demand(claim, &self.classes, &self.node)? {
            Ok(demand) => demand,
            Err(reason) => return Some(warn(claim, Job::Create, reason)),
        };
        let Some(helper) = self.helper(Job::Create, &place.volume) else {
            let source = match data_source(claim).map(|it| self.source(claim, &it.name)).transpose()
            {
                Ok(source) => source,
                Err(reason) => return Some(warn(claim, Job::Create, &reason)),
            };
            // The scheduler then chooses again, by the volume.
            if let Some(source) = source.as_ref().filter(|it| it.directory.root == Root::Local) {
                place.node.clone_from(&source.node);
            }
            return Some(Step::Prepare(claim, place, source.map(|it| it.directory)));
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
        if !unused || owner(volume) != Some(self.duty.provisioner()) {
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
