//! Whether an engine and its host can run a cluster.

mod checks;
mod host;
#[cfg(test)]
mod tests;

use std::path::Path;

use serde::Serialize;

use self::checks::Observed;
use self::host::Host;
use crate::config::ClusterSpec;
use crate::engine::Engine;
use crate::error::{Hint, Report, Result, combine, eyre, hints, message};
use crate::pipeline::Events;
use crate::{cache, kubeconfig};

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Verdict,
    pub message: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// It cannot be seen from here.
    Skipped,
    Warning,
    /// Creation is certain to fail.
    Error,
}

impl Finding {
    fn new(check: &'static str, status: Verdict, message: impl Into<String>) -> Self {
        Self { check, status, message: message.into(), fix: None }
    }

    fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    fn of_error(check: &'static str, error: &Report) -> Self {
        let fix = hints(error).into_iter().next();
        Self { fix, ..Self::new(check, Verdict::Error, message(error)) }
    }
}

async fn quick_checks(engine: &Engine, spec: &ClusterSpec) -> Result<Vec<Finding>> {
    let occupants = engine.occupants().await?;
    let host = Host::observe(engine, spec);
    Ok(checks::all(&Observed { spec, facts: engine.facts(), occupants: &occupants, host: &host }))
}

pub async fn examine(
    engine: Result<Engine>,
    spec: &ClusterSpec,
    kubeconfig: Option<&Path>,
) -> Vec<Finding> {
    let checked = async {
        let engine = engine?;
        let mut findings = quick_checks(&engine, spec).await?;
        findings.push(describe_cache(&engine).await?);
        Ok(findings)
    };
    let mut findings = checked.await.unwrap_or_else(|e| vec![Finding::of_error("engine", &e)]);
    findings.push(match (kubeconfig::check(kubeconfig), kubeconfig::exposed(kubeconfig)) {
        (Err(error), _) => {
            let finding = Finding::of_error("kubeconfig", &error);
            let other = || Some("name a file that you can write to with --kubeconfig".to_owned());
            Finding { fix: finding.fix.or_else(other), ..finding }
        }
        (_, Some(path)) => {
            let text = format!("other users can read {}", path.display());
            Finding::new("kubeconfig", Verdict::Warning, text)
                .fix(format!("chmod 600 {}", path.display()))
        }
        _ => Finding::new("kubeconfig", Verdict::Ok, "it can be written, and is private"),
    });
    findings
}

async fn describe_cache(engine: &Engine) -> Result<Finding> {
    let describe = |entry: &cache::Entry| match entry.kind {
        cache::Kind::Seed => format!("a seed for {}", entry.image),
        cache::Kind::Prepared if entry.in_use => format!("{} (in use)", entry.image),
        cache::Kind::Prepared => entry.image.clone(),
    };
    let entries = cache::entries(engine, &engine.occupants().await?).await?;
    let text = match &entries.iter().map(describe).collect::<Vec<_>>()[..] {
        [] => "it is empty".to_owned(),
        images => format!("it has {}", images.join(", ")),
    };
    Ok(Finding::new("cache", Verdict::Ok, text))
}

/// Shows the warnings, and fails on the errors.
pub(super) async fn preflight(engine: &Engine, spec: &ClusterSpec, events: &Events) -> Result<()> {
    report(quick_checks(engine, spec).await?, events)
}

/// For a cluster that exists, and so holds its own ports and memory already.
pub(super) fn check_change(engine: &Engine, spec: &ClusterSpec, events: &Events) -> Result<()> {
    let mut findings = checks::mounts(host::absent_sources(engine, spec).as_ref());
    findings.extend(checks::devices(spec, engine.facts()));
    report(findings, events)
}

fn report(findings: Vec<Finding>, events: &Events) -> Result<()> {
    let mut errors = Vec::new();
    for Finding { status, message, fix, .. } in findings {
        let fix = fix.unwrap_or_default();
        match status {
            Verdict::Warning => events.warn(format!("{message}; {fix}")),
            Verdict::Error => errors.push(eyre!(message).hint(fix)),
            Verdict::Ok | Verdict::Skipped => {}
        }
    }
    combine(errors)
}
