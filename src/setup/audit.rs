//! Following a setup's steps, to see whether a copy of the cluster would have all their results.

use std::collections::BTreeSet;

use futures::future::try_join_all;

use super::installer::Installer;
use super::{chart, tags};
use crate::base::error::{Result, WrapErr, bail, eyre, message, unless_interrupted};
use crate::base::script::script;
use crate::config::setup::{Action, SetupStep};
use crate::plan::available::Kind;
use crate::plan::setup::{Inputs, PodActivity, Writer};

impl Installer<'_> {
    /// Runs the first steps of a new cluster's setup. Returns their inputs, or why a cache cannot stand
    /// for them.
    pub async fn run_for_cache(
        &mut self,
        count: usize,
        announce: impl Fn(&SetupStep) -> Result<()>,
    ) -> Result<std::result::Result<Vec<Inputs>, String>> {
        let setup = self.setup;
        let mut seen = Vec::new();
        let mut activity = self.look().await;
        let own = activity.as_ref().map(PodActivity::uids).unwrap_or_default();
        for (index, step) in setup.steps[..count].iter().enumerate() {
            seen.extend(self.run(index..index + 1, &announce).await?);
            if let Ok(before) = &activity {
                let after = self.look_after(step, &seen[index], before, &own).await;
                activity = after.wrap_err_with(|| format!("during {step}"));
            }
        }
        let interrupt = &self.existing.env.executor.interrupt.clone();
        let finish = async {
            if let Some(why) = activity?.unfinished_pod() {
                bail!(why);
            }
            self.ledger.details.pulled = tags::pulled(&self.existing).await?;
            tags::check(&self.existing, &self.ledger.details.pulled).await?;
            self.store().await
        };
        match unless_interrupted(interrupt, finish).await {
            Err(error) if interrupt.is_cancelled() => Err(error),
            finished => Ok(finished.map(|()| seen).map_err(|error| message(&error))),
        }
    }

    async fn look_after(
        &self,
        step: &SetupStep,
        inputs: &Inputs,
        before: &PodActivity,
        own: &BTreeSet<String>,
    ) -> Result<PodActivity> {
        let after = self.look().await?;
        let lost = |writer| after.lost_write(before, writer, own);
        let writer = match &step.action {
            Action::Run(_) => Writer::Command,
            // helm is asked only if its answer matters.
            Action::Chart(one)
                if lost(Writer::Jobs).is_some() && chart::has_jobs(&self.host, one).await? =>
            {
                Writer::Jobs
            }
            _ if inputs.objects.iter().any(|id| id.kind == "Job") => Writer::Jobs,
            _ => Writer::Nobody,
        };
        match lost(writer) {
            Some(why) if writer == Writer::Command => {
                bail!(
                    "{why}; mount one there, or drop this step's `inputs` to cache the earlier steps"
                )
            }
            Some(why) => bail!("{why}; mount one there"),
            None => Ok(after),
        }
    }

    async fn look(&self) -> Result<PodActivity> {
        let api = self.existing.api().await?;
        let pods = Kind::Pod.path(None);
        let lists =
            self.existing.running().map(|one| one.node.command(script!("list-writes")).run());
        let (pods, lists) = tokio::try_join!(api.fetch_all(&pods), try_join_all(lists))?;
        let mut activity = PodActivity { pods, ..PodActivity::default() };
        for list in lists {
            activity
                .add(&list)
                .ok_or_else(|| eyre!("cannot read a node's list of changed files"))?;
        }
        Ok(activity)
    }
}
