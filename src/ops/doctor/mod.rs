//! Whether an engine and its host can run a cluster.

mod checks;
mod finding;
mod host;
mod overlay;
mod swarm;
#[cfg(test)]
mod tests;

use std::path::Path;

use futures::future::try_join_all;
use tokio_util::sync::CancellationToken;

use self::checks::Observed;
pub use self::finding::{Finding, Verdict};
use self::host::Host;
use super::engines;
use crate::base::error::{Hint, Result, combine, eyre};
use crate::config::ClusterSpec;
use crate::engine::Engine;
use crate::kubeconfig;
use crate::pipeline::Events;
use crate::speedups::cache;

async fn quick_checks(engine: &Engine, spec: &ClusterSpec) -> Result<Vec<Finding>> {
    let occupants = engine.occupants().await?;
    let host = Host::observe(engine, spec);
    Ok(checks::all(&Observed { spec, facts: engine.facts(), occupants: &occupants, host: &host }))
}

/// Checks each engine for its part of the cluster, and then whether they can work together.
async fn on_each(
    own: &Engine,
    spec: &ClusterSpec,
    check: impl AsyncFn(&Engine, &ClusterSpec) -> Result<Vec<Finding>>,
) -> Result<Vec<Finding>> {
    if !spec.spans_engines() {
        return check(own, spec).await;
    }
    let mut spec = spec.clone();
    spec.place();
    let engines = try_join_all(spec.engines.iter().map(|engine| own.peer(engine))).await?;
    let mut findings = Vec::new();
    let mut seen = Vec::new();
    for (listed, engine) in spec.engines.iter().zip(&engines) {
        let about = |finding| Finding { engine: Some(listed.name.clone()), ..finding };
        findings.extend(check(engine, &spec.part_on(listed)).await?.into_iter().map(about));
        seen.push(swarm::Seen { spec: listed, facts: engine.facts(), host: engine.remote_host() });
    }
    findings.push(swarm::check(own.facts(), &seen));
    Ok(findings)
}

async fn examine_engines(
    own: &Engine,
    mut spec: ClusterSpec,
    interrupt: &CancellationToken,
) -> Result<Vec<Finding>> {
    let answers = engines::survey(own, &mut spec).await;
    let failures = answers.iter().filter_map(|answer| answer.as_ref().err());
    let mut findings: Vec<_> = failures.map(|error| Finding::of_error("engine", error)).collect();
    spec.place();
    spec.engines.retain(|engine| !engine.id.is_empty());
    if spec.engines.is_empty() && !findings.is_empty() {
        return Ok(findings);
    }
    let check = async |engine: &Engine, part: &ClusterSpec| {
        let mut findings = quick_checks(engine, part).await?;
        findings.push(describe_cache(engine).await?);
        Ok(findings)
    };
    let all_answer = findings.is_empty();
    findings.extend(on_each(own, &spec, check).await?);
    // The manager may be among those that do not answer.
    findings.retain(|finding| all_answer || finding.check != "swarm");
    if findings.iter().any(|finding| finding.check == "swarm" && finding.status == Verdict::Ok) {
        findings.push(Box::pin(overlay::check(own, &spec, interrupt)).await);
    }
    Ok(findings)
}

/// Runs all checks. `interrupt` cuts the overlay test short, which still cleans up.
pub async fn examine(
    engine: Result<Engine>,
    spec: ClusterSpec,
    kubeconfig: Option<&Path>,
    interrupt: &CancellationToken,
) -> Vec<Finding> {
    let checked = async { examine_engines(&engine?, spec, interrupt).await };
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
    report(on_each(engine, spec, quick_checks).await?, events)
}

/// Checks only mounts and devices, as an existing cluster holds its ports and memory already.
pub(super) async fn check_change(own: &Engine, spec: &ClusterSpec, events: &Events) -> Result<()> {
    let check = async |engine: &Engine, part: &ClusterSpec| {
        let mut findings = checks::mounts(host::absent_sources(engine, part).as_ref());
        findings.extend(checks::devices(part, engine.facts()));
        Ok(findings)
    };
    report(on_each(own, spec, check).await?, events)
}

fn report(findings: Vec<Finding>, events: &Events) -> Result<()> {
    let mut errors = Vec::new();
    for finding in findings {
        let message = finding.text();
        let fix = finding.fix.unwrap_or_default();
        match finding.status {
            Verdict::Warning => events.warn(format!("{message}; {fix}")),
            Verdict::Error => errors.push(eyre!(message).hint(fix)),
            Verdict::Ok | Verdict::Skipped => {}
        }
    }
    combine(errors)
}
