//! Undoing what steps have left that a setup no longer has.

use std::time::Duration;

use serde_json::Value;

use super::installer::Installer;
use super::{chart, inputs, manifests};
use crate::base::deadline;
use crate::base::error::{Result, WrapErr};
use crate::base::wait::{self, Check};
use crate::config::setup::Action;
use crate::kube::{escape, retry_for};
use crate::plan::available::text;
use crate::plan::setup::{self, Created, Inputs, ObjectId, Release};

/// An object or a release that an earlier step has made.
#[derive(PartialEq)]
pub struct Leftover {
    item: Item,
    /// Whether a volume's data would go with it.
    pub holds_volumes: bool,
}

#[derive(PartialEq)]
enum Item {
    Object(Created),
    Release(Release),
}

impl std::fmt::Display for Leftover {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.item {
            Item::Object(object) => object.id.fmt(f),
            Item::Release(Release { namespace, name }) => write!(f, "release {namespace}/{name}"),
        }
    }
}

impl Installer<'_> {
    /// Makes a step due again if one that was changed or dropped has overridden its objects.
    pub async fn redo_overridden(&mut self, inputs: &[Inputs]) -> Result<()> {
        if !self.ledger.has_suspects() {
            return Ok(());
        }
        for (index, step) in self.setup.steps.iter().enumerate() {
            let (objects, namespace) = match &step.action {
                Action::Wait(_) => continue,
                _ if !self.ledger.has_had(index, &inputs[index]) => break,
                Action::Images(_) | Action::Run(_) => continue,
                Action::Manifests(_) => {
                    (inputs::read(self.existing.env, &self.host, step).await?.objects, "default")
                }
                Action::Chart(one) => {
                    (chart::objects(&self.host, &Release::of(one)).await?, &*one.namespace)
                }
            };
            let is_suspect = |object: &&Value| {
                let id = ObjectId::of(object, namespace);
                let is_in = |later: &Inputs| later.objects.contains(&id);
                self.ledger.is_suspect(&id) && !inputs[index + 1..].iter().any(is_in)
            };
            let suspects: Vec<_> = objects.iter().filter(is_suspect).collect();
            if manifests::any_differs(self.existing.api().await?, &suspects, namespace).await? {
                self.ledger.redo_from(index);
                break;
            }
        }
        Ok(())
    }

    /// Returns the leftovers in removal order, and forgets any that are gone already.
    pub async fn leftovers(&mut self, inputs: &[Inputs]) -> Result<Vec<Leftover>> {
        let actions = self.setup.steps.iter().map(|step| &step.action);
        let (objects, releases) = setup::dropped(&self.ledger.details, actions, inputs);
        let mut found = Vec::new();
        for item in
            releases.into_iter().map(Item::Release).chain(objects.into_iter().map(Item::Object))
        {
            match self.contents(&item).await? {
                Some(ids) => {
                    found.push(Leftover { holds_volumes: self.holds_volumes(&ids).await?, item })
                }
                None => self.forget(&item),
            }
        }
        Ok(found)
    }

    /// Returns an item's objects, or `None` if it is gone or is no longer the one that a step made.
    async fn contents(&self, item: &Item) -> Result<Option<Vec<ObjectId>>> {
        match item {
            Item::Object(object) => {
                let is_helms = |live: &Value| {
                    live["metadata"]["annotations"]["meta.helm.sh/release-name"].is_string()
                };
                let live = self.find(object).await?.filter(|live| !is_helms(live));
                Ok(live.map(|_| vec![object.id.clone()]))
            }
            Item::Release(release) => {
                let objects = chart::installed(&self.host, release).await?;
                let id = |object| ObjectId::of(object, &release.namespace);
                Ok(objects.as_ref().map(|objects| objects.iter().map(id).collect()))
            }
        }
    }

    async fn find(&self, Created { path, uid, .. }: &Created) -> Result<Option<Value>> {
        let live = self.existing.api().await?.fetch(path).await?;
        Ok(live.filter(|live| text(&live["metadata"]["uid"]) == uid))
    }

    async fn holds_volumes(&self, ids: &[ObjectId]) -> Result<bool> {
        for id in ids.iter().filter(|id| id.group.is_empty()) {
            let holds = match id.kind.as_str() {
                "PersistentVolume" | "PersistentVolumeClaim" => true,
                "Namespace" => {
                    let claims =
                        format!("/api/v1/namespaces/{}/persistentvolumeclaims", escape(&id.name));
                    !self.existing.api().await?.fetch_all(&claims).await?.is_empty()
                }
                _ => false,
            };
            if holds {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Removes the leftovers, and waits until they are gone.
    pub async fn remove(&mut self, leftovers: &[Leftover]) -> Result<()> {
        for leftover in leftovers {
            let removed = match &leftover.item {
                Item::Release(release) => chart::uninstall(&self.host, release).await,
                Item::Object(object) => {
                    let api = self.existing.api().await?;
                    let delete = async || api.delete_at(&object.path, &object.uid).await;
                    retry_for(deadline::secs(60), delete).await
                }
            };
            removed.wrap_err_with(|| format!("cannot remove the {leftover}"))?;
        }
        // Only now, as a claim stays for as long as a pod has it.
        for leftover in leftovers {
            if let Item::Object(object) = &leftover.item {
                let check = async || {
                    Ok(match self.find(object).await? {
                        Some(live) => Check::NotYet(format!(
                            "its finalizers are {}",
                            live["metadata"]["finalizers"]
                        )),
                        None => Check::Done(()),
                    })
                };
                let what = format!("the {leftover} to go");
                wait::until(&what, deadline::secs(300), Duration::from_millis(200), check).await?;
            }
            self.forget(&leftover.item);
        }
        Ok(())
    }

    fn forget(&mut self, item: &Item) {
        let details = &mut self.ledger.details;
        match item {
            Item::Object(object) => details.created.retain(|other| other != object),
            Item::Release(release) => details.releases.retain(|other| other != release),
        }
    }
}
