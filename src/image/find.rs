//! Getting an image onto the engine by the cheapest way: it is there, it is pulled, or it is built.

use std::time::Duration;

use indicatif::HumanBytes;

use super::build::{self, Recipe, Standing};
use super::{Progress, Report, fetch};
use crate::base::deadline;
use crate::base::error::{Hint, Result, combine, eyre, message};
use crate::config::{Extras, KubernetesVersion};
use crate::engine::{Engine, PullFailure};

/// No digest of it is published. Its tag names the commit that it was built from.
const OFFICIAL_HAPROXY: &str = "docker.io/kindest/haproxy:v20260131-7181c60a";
const OFFICIAL_REGISTRY: &str = "docker.io/library/registry:2";
const PULL_ATTEMPTS: u32 = 4;
const PULL_HINT: &str = "check the image's name and the engine's network, or make an image with `kindrs build node-image`";

/// Returns the reference of a node image that the engine now has. A name is never swapped for another.
pub async fn ensure_node(
    engine: &Engine,
    name: Option<&str>,
    extras: &Extras,
    progress: &Progress,
) -> Result<String> {
    let Some(name) = name else {
        return ensure_minor(engine, KubernetesVersion::DEFAULT, extras, progress).await;
    };
    let image = engine.inspect_image(name).await?;
    if let Some(minor) = KubernetesVersion::left_open_by(name).filter(|_| image.is_none()) {
        return ensure_minor(engine, minor, extras, progress).await;
    }
    match (Recipe::for_node_image(name), image.as_ref().map(Standing::of)) {
        (Some(recipe), None) => {
            build::ensure(engine, &recipe, "the engine does not have it", progress).await?;
        }
        (Some(recipe), Some(Standing::Stale)) => {
            build::ensure(engine, &recipe, "another version of kindrs built it", progress).await?;
        }
        (None, None) => {
            return obtain(engine, name, extras, Duration::MAX, progress).await.hint(PULL_HINT);
        }
        (_, Some(_)) => {}
    }
    Ok(name.to_owned())
}

async fn ensure_minor(
    engine: &Engine,
    version: KubernetesVersion,
    extras: &Extras,
    progress: &Progress,
) -> Result<String> {
    let unpinned = version.unpinned();
    let newest = version.official().next().unwrap_or(&unpinned);
    // A copy that came from an archive has its tag, but not the digest.
    let names = version.official().flat_map(|name| [name, without_digest(name)]);
    let names: Vec<_> = names.chain([newest]).collect();
    let recipe = version.packaged().map(Recipe::Node);
    ensure_default(engine, recipe.as_ref(), &names, extras, progress).await
}

/// Returns the reference of a load balancer image that the engine now has.
pub async fn ensure_haproxy(
    engine: &Engine,
    extras: &Extras,
    progress: &Progress,
) -> Result<String> {
    let recipe = Recipe::Server(build::HAPROXY);
    ensure_default(engine, Some(&recipe), &[OFFICIAL_HAPROXY], extras, progress).await
}

/// Returns the reference of a registry image that the engine now has.
pub async fn ensure_registry(
    engine: &Engine,
    extras: &Extras,
    progress: &Progress,
) -> Result<String> {
    let recipe = Recipe::Server(build::REGISTRY);
    ensure_default(engine, Some(&recipe), &[OFFICIAL_REGISTRY], extras, progress).await
}

/// Returns the reference of a Traefik image that the engine now has.
pub async fn ensure_traefik(
    engine: &Engine,
    extras: &Extras,
    progress: &Progress,
) -> Result<String> {
    let official = format!("docker.io/library/traefik:v{}", build::TRAEFIK.version);
    ensure_default(engine, Some(&Recipe::Server(build::TRAEFIK)), &[&official], extras, progress)
        .await
}

/// Finds, pulls or builds an image. Any `official` name that the engine has will do, but only the
/// first is pulled.
async fn ensure_default(
    engine: &Engine,
    recipe: Option<&Recipe>,
    official: &[&str],
    extras: &Extras,
    progress: &Progress,
) -> Result<String> {
    if let Some(recipe) = recipe
        && recipe.is_built(engine).await?
    {
        return Ok(recipe.tag());
    }
    for name in official {
        if engine.inspect_image(name).await?.is_some() {
            return Ok((*name).to_owned());
        }
    }
    let official = official.first().ok_or_else(|| eyre!("there is no official image"))?;
    let Some(recipe) = recipe else {
        return obtain(engine, official, extras, Duration::MAX, progress).await.hint(PULL_HINT);
    };
    // Behind a firewall that drops packets, the engine would keep trying for minutes.
    let failure = match obtain(engine, official, extras, deadline::secs(15), progress).await {
        Ok(image) => return Ok(image),
        Err(error) => message(&error),
    };
    let built =
        build::ensure(engine, recipe, "the official image cannot be pulled", progress).await;
    built.map_err(|error| error.hint(format!("or let the engine reach a registry ({failure})")))?;
    Ok(recipe.tag())
}

/// Pulls as the config says, or else as the engine would. Returns what to create containers from.
async fn obtain(
    engine: &Engine,
    name: &str,
    extras: &Extras,
    patience: Duration,
    progress: &Progress,
) -> Result<String> {
    let mut errors = Vec::new();
    if let Some(image) = fetch::fetched(engine, name).await? {
        return Ok(image);
    }
    if fetch::applies(extras, name) {
        // It has time limits of its own.
        match fetch::fetch(engine, extras, name, progress).await {
            Ok(image) => return Ok(image),
            Err(error) => errors.push(error),
        }
    }
    if let Err(error) = pull(engine, name, patience, progress).await {
        errors.push(error);
        combine(errors)?;
    }
    Ok(name.to_owned())
}

pub(super) async fn pull(
    engine: &Engine,
    name: &str,
    patience: Duration,
    progress: &Progress,
) -> Result<()> {
    let short = without_digest(name);
    let mut attempt = 1;
    loop {
        progress(Report::Status(format!("pulling {short}")));
        let report = |done, total| {
            let done = HumanBytes(done);
            let total = HumanBytes(total);
            progress(Report::Status(format!("pulling {short}: {done} of {total}")));
        };
        match engine.pull(name, patience, report).await {
            Err(error) if error.kind == PullFailure::Transient && attempt < PULL_ATTEMPTS => {
                tokio::time::sleep(Duration::from_secs(attempt.into())).await;
                attempt += 1;
            }
            other => return other.map_err(|error| eyre!(error)),
        }
    }
}

fn without_digest(name: &str) -> &str {
    name.split_once('@').map_or(name, |(short, _)| short)
}
