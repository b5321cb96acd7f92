//! Carries out a plan through the API. Any step may be repeated, as watches lag behind writes.

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::objects::{Job, Progress, placeholder, typed};
use super::plan::{Step, Warning};
use crate::base::error::{Result, WrapErr, bail, combine, ensure};
use crate::plan::volumes::{SELECTED_NODE, STORAGE_NAMESPACE, bound_volume};
use crate::render::volumes::{Directory, FINALIZER, PROVISIONED_BY, Place};

const STEPS_AT_ONCE: usize = 8;
/// The API server refuses an event with a note of more than 1024 bytes.
const NOTE_LIMIT: usize = 1000;

pub struct Provisioner {
    client: Client,
    name: &'static str,
    nodes: Api<Node>,
    volumes: Api<PersistentVolume>,
    helpers: Api<Pod>,
    events: Recorder,
    helper_image: String,
    /// The warnings of the last plan, which are not repeated while they hold.
    warned: Vec<Warning>,
}

impl Provisioner {
    pub fn new(client: Client, name: &'static str, helper_image: String) -> Self {
        Self {
            nodes: Api::all(client.clone()),
            volumes: Api::all(client.clone()),
            helpers: Api::namespaced(client.clone(), STORAGE_NAMESPACE),
            events: Recorder::new(client.clone(), name.into()),
            name,
            client,
            helper_image,
            warned: Vec::new(),
        }
    }

    pub async fn take(&mut self, steps: Vec<Step<'_>>) -> Result<()> {
        let work: Vec<_> = steps.iter().map(|step| self.step(step)).collect();
        let outcomes: Vec<_> = stream::iter(work).buffered(STEPS_AT_ONCE).collect().await;
        self.warned.clear();
        let mut errors = Vec::new();
        for (step, outcome) in steps.into_iter().zip(outcomes) {
            match (step, outcome) {
                (_, Err(error)) => errors.push(error),
                (Step::Warn(warning), Ok(())) => self.warned.push(warning),
                _ => {}
            }
        }
        combine(errors)
    }

    async fn step(&self, step: &Step<'_>) -> Result<()> {
        match step {
            Step::Prepare(claim, place, source) => match self.nodes.get_opt(&place.node).await? {
                Some(_) => self.start_helper(Job::Create, place, source.as_ref()).await,
                None if claim.annotations().get(SELECTED_NODE) == Some(&place.node) => {
                    self.reschedule(claim).await
                }
                None => bail!("{} needs the node {}, which is gone", claim.name_any(), place.node),
            },
            Step::Reserve(name) => self.create_volume(&placeholder(name)?).await,
            Step::Grow(claim, size) => self.grow(claim, size).await,
            Step::CreateVolume(claim, class, place) => {
                let node = self.nodes.get(&place.node).await?;
                let mut volume = place.volume_for(claim, class, &node);
                volume["metadata"]["annotations"][PROVISIONED_BY] = self.name.into();
                self.create_volume(&typed(&volume)?).await
            }
            Step::Reclaim(volume, place) => {
                match (self.nodes.get_opt(&place.node).await?, volume) {
                    (Some(_), _) => self.start_helper(Job::Remove, place, None).await,
                    // The directory went with its node.
                    (None, Some(volume)) => self.delete_volume(volume).await,
                    (None, None) => self.delete_helper(Job::Create, place).await,
                }
            }
            Step::DeleteVolume(volume) => self.delete_volume(volume).await,
            Step::DeleteHelper(helper) => {
                self.delete_helper(helper.job, &helper.place).await?;
                // An error makes the caller pause, or a node that refuses pods would get a flood.
                let failed = matches!(helper.progress, Progress::Failed(_));
                ensure!(!failed, "the node {} did not run a helper pod", helper.place.node);
                Ok(())
            }
            Step::Warn(warning) if self.warned.contains(warning) => Ok(()),
            Step::Warn(warning) => self.warn(warning).await,
        }
    }

    async fn create_volume(&self, volume: &PersistentVolume) -> Result<()> {
        let created = self.volumes.create(&PostParams::default(), volume).await;
        log_write(created, format!("create the volume {}", volume.name_any()))
    }

    /// The claim comes last, as it tells that there is something to do.
    async fn grow(&self, claim: &PersistentVolumeClaim, size: &Quantity) -> Result<()> {
        let patch = |part: &str| Patch::Merge(json!({ part: { "capacity": { "storage": size } } }));
        let params = PatchParams::default();
        let volume = bound_volume(claim).unwrap_or_default();
        let patched = self.volumes.patch(volume, &params, &patch("spec")).await;
        log_write(patched, format!("grow the volume {volume}"))?;
        let name = claim.name_any();
        let patched = self.claims(claim).patch_status(&name, &params, &patch("status")).await;
        log_write(patched, format!("grow the claim {name}"))
    }

    fn claims(&self, beside: &PersistentVolumeClaim) -> Api<PersistentVolumeClaim> {
        Api::namespaced(self.client.clone(), &beside.namespace().unwrap_or_default())
    }

    async fn start_helper(
        &self,
        job: Job,
        place: &Place,
        source: Option<&Directory>,
    ) -> Result<()> {
        let pod = place.helper_pod(job, source, self.name, &self.helper_image)?;
        let created = self.helpers.create(&PostParams::default(), &pod).await;
        log_write(created, format!("start the pod {} on {}", pod.name_any(), place.node))
    }

    async fn delete_helper(&self, job: Job, place: &Place) -> Result<()> {
        let name = place.helper_name(job);
        let deleted = self.helpers.delete(&name, &DeleteParams::default()).await;
        log_write(deleted, format!("delete the pod {name}"))
    }

    /// Deletes the volume, then removes its finalizer, so it never exists without one.
    async fn delete_volume(&self, volume: &PersistentVolume) -> Result<()> {
        let name = volume.name_any();
        let deleted = self.volumes.delete(&name, &DeleteParams::default()).await;
        log_write(deleted, format!("delete the volume {name}"))?;
        let patch = json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [FINALIZER] } });
        let patched =
            self.volumes.patch(&name, &PatchParams::default(), &Patch::Strategic(patch)).await;
        log_write(patched, format!("let go of the volume {name}"))
    }

    /// Asks the scheduler to choose again, because the node that it chose is gone.
    async fn reschedule(&self, claim: &PersistentVolumeClaim) -> Result<()> {
        let namespace = claim.namespace().unwrap_or_default();
        let name = claim.name_any();
        let patch = json!({ "metadata": { "annotations": { SELECTED_NODE: null } } });
        let patched =
            self.claims(claim).patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await;
        log_write(patched, format!("hand the claim {namespace}/{name} back to the scheduler"))
    }

    async fn warn(&self, Warning { about, job, text }: &Warning) -> Result<()> {
        let reason = match job {
            Job::Create => "ProvisioningFailed",
            Job::Remove => "VolumeFailedDelete",
        };
        let event = Event {
            type_: EventType::Warning,
            reason: reason.into(),
            note: Some(text[..text.floor_char_boundary(NOTE_LIMIT)].to_owned()),
            action: job.word().into(),
            secondary: None,
        };
        let name = about.name.as_deref().unwrap_or_default();
        log_write(self.events.publish(&event, about).await, format!("warn about {name}: {text}"))
    }
}

/// Logs a write. One that an earlier round has already made is no failure.
fn log_write<T>(outcome: kube::Result<T>, action: String) -> Result<()> {
    match outcome {
        Ok(_) => eprintln!("done: {action}"),
        Err(kube::Error::Api(status)) if status.is_already_exists() || status.is_not_found() => {}
        Err(error) => return Err(error).wrap_err(format!("cannot {action}")),
    }
    Ok(())
}
