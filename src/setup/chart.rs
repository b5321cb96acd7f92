//! Installing a chart with the real helm.

use std::ffi::OsString;

use serde_json::Value;
use tokio::process::Command;

use super::host::{Host, Missing};
use super::manifests;
use crate::base::error::{self, Hint, Result, eyre};
use crate::base::{deadline, secrets, yaml};
use crate::config::setup::{Chart, ChartSource, Values};
use crate::health::diagnosis::{Budget, details};
use crate::kube::Api;
use crate::plan::available::{Subject, condition, namespace_of, text, title};
use crate::plan::setup::Release;

pub(super) async fn require_helm(host: &Host<'_>) -> Result<()> {
    let mut version = host.command("helm");
    version.arg("version");
    match host.output(version, Budget::new(deadline::secs(60))).await {
        Err(error) if error::is::<Missing>(&error) => {
            Err(error.hint("a `chart` step needs helm 3 or later in PATH; see https://helm.sh"))
        }
        other => other.map(drop),
    }
}

fn helm(host: &Host<'_>, namespace: &str, verb: &[&str]) -> Command {
    let mut command = host.command("helm");
    command.args(verb).arg(format!("--namespace={namespace}"));
    command
}

async fn ask(host: &Host<'_>, release: &Release, verb: &[&str]) -> Result<String> {
    let mut command = helm(host, &release.namespace, verb);
    command.args(["--", &release.name]);
    manifests::text(host.output(command, Budget::new(deadline::secs(330))).await?)
}

/// Returns a release's objects, or `None` if it is not installed.
pub(super) async fn installed(host: &Host<'_>, release: &Release) -> Result<Option<Vec<Value>>> {
    match ask(host, release, &["get", "manifest"]).await {
        Err(error) if error::message(&error).contains("release: not found") => Ok(None),
        text => manifests::parse(&text?).map(Some),
    }
}

pub(super) async fn objects(host: &Host<'_>, release: &Release) -> Result<Vec<Value>> {
    Ok(installed(host, release).await?.unwrap_or_default())
}

/// Returns the hooks that start pods.
async fn working_hooks(host: &Host<'_>, release: &Release) -> Result<Vec<Value>> {
    let mut hooks = yaml::manifests(&ask(host, release, &["get", "hooks"]).await?)?;
    hooks.retain(|hook| ["Job", "Pod"].contains(&text(&hook["kind"])));
    Ok(hooks)
}

fn occasions(hook: &Value) -> &str {
    text(&hook["metadata"]["annotations"]["helm.sh/hook"])
}

/// Returns whether its hooks or its objects start pods that do their work once. Its tests do not run.
pub(super) async fn has_jobs(host: &Host<'_>, chart: &Chart) -> Result<bool> {
    let release = Release::of(chart);
    let hooks = working_hooks(host, &release).await?;
    let is_job = |object: &Value| object["kind"] == "Job";
    Ok(hooks.iter().any(|hook| occasions(hook).contains("install"))
        || objects(host, &release).await?.iter().any(is_job))
}

/// Describes the release's hooks that have begun and not succeeded.
async fn unfinished_hooks(host: &Host<'_>, api: &Api, release: &Release) -> Result<String> {
    let mut all = String::new();
    let hooks = working_hooks(host, release).await?;
    for mut hook in hooks.into_iter().filter(|hook| !occasions(hook).starts_with("test")) {
        let namespace = namespace_of(&hook, &release.namespace).to_owned();
        hook["metadata"]["namespace"] = namespace.as_str().into();
        let Some(live) = api.namesake(&hook).await? else { continue };
        if live["status"]["phase"] != "Succeeded" && condition(&live, "Complete").is_none() {
            let title =
                title(text(&live["kind"]), Some(&namespace), text(&live["metadata"]["name"]));
            all += &format!(
                "\nIts hook, the {title}, has not succeeded.{}",
                details(api, &live).await?
            );
        }
    }
    Ok(all)
}

pub(super) async fn uninstall(host: &Host<'_>, release: &Release) -> Result<()> {
    ask(host, release, &["uninstall", "--wait"]).await.map(drop)
}

/// Returns what there is to wait for. helm's own wait is slower, and never ends for a Service of type
/// LoadBalancer that gets no address.
pub(super) async fn install(
    host: &Host<'_>,
    api: &Api,
    chart: &Chart,
    is_first: bool,
    budget: Budget,
) -> Result<Vec<Subject>> {
    let Chart { name, source, version, namespace, values } = chart;
    let verb = ["upgrade", "--install", "--create-namespace", "--reset-values"];
    let mut install = helm(host, namespace, &verb);
    // helm 4 would stop at a field that a later step has overridden.
    if !is_first && applies_on_server(host, &Release::of(chart)).await? {
        install.arg("--force-conflicts");
    }
    // The timeout is for helm's hooks. helm then says which one it was waiting for.
    install.arg(format!("--timeout={}s", budget.left().mul_f64(0.95).as_secs().max(1)));
    install.args(version.iter().map(|version| format!("--version={version}")));
    // helm splits these names at commas, and takes some for URLs.
    let copies = tempfile::tempdir()?;
    for (index, values) in values.iter().enumerate() {
        let copy = copies.path().join(format!("values-{}.yaml", index + 1));
        match values {
            Values::File(path) => std::fs::copy(&path.full, &copy).map(drop)?,
            Values::Inline(values) => std::fs::write(&copy, values.to_string())?,
        }
        install.arg("--values").arg(copy);
    }
    let source: OsString = match source {
        ChartSource::Path(path) => path.full.clone().into(),
        ChartSource::Url(url) => url.into(),
        ChartSource::Repository { url, chart } => {
            // helm prefers a directory of that name to the repository.
            install.arg(format!("--repo={url}")).current_dir(copies.path());
            chart.into()
        }
    };
    install.args(["--", name]).arg(source);
    let release = &Release::of(chart);
    if let Err(error) = host.output(install, budget).await {
        let hooks =
            deadline::within(deadline::secs(20), "its hooks", unfinished_hooks(host, api, release));
        // helm may have failed before it made a release.
        return Err(match hooks.await.unwrap_or_default() {
            hooks if hooks.is_empty() => error,
            hooks => eyre!("{}{}", error::message(&error), secrets::hide(&hooks)),
        });
    }
    Ok(Subject::all_in(&objects(host, release).await?, namespace))
}

async fn applies_on_server(host: &Host<'_>, release: &Release) -> Result<bool> {
    match ask(host, release, &["get", "metadata", "--output=json"]).await {
        Ok(about) => Ok(serde_json::from_str::<Value>(&about)?["applyMethod"] == "ssa"),
        // There is no release, or helm is older than that command.
        Err(_) => Ok(false),
    }
}
