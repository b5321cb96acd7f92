//! Getting an image onto the engine by the cheapest way: it is there, it is pulled, or it is built.

use std::time::Duration;

use indicatif::HumanBytes;

use super::build::{self, Recipe, Standing};
use super::{DEFAULT_KUBERNETES, Progress, Report, fetch};
use crate::config::Extras;
use crate::deadline;
use crate::engine::{Engine, PullFailure};
use crate::error::{Hint, Result, combine, eyre, message};

/// The digest of `kindest/node` at [`DEFAULT_KUBERNETES`].
const OFFICIAL_NODE_DIGEST: &str =
    "sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48";
const OFFICIAL_HAPROXY: &str = "docker.io/kindest/haproxy:v20260131-7181c60a";
const OFFICIAL_REGISTRY: &str = "docker.io/library/registry:2";
const PULL_ATTEMPTS: u32 = 4;

/// Returns the reference of a node image that the engine now has. A name is never swapped for another.
pub async fn ensure_node(
    engine: &Engine,
    name: Option<&str>,
    extras: &Extras,
    progress: &Progress,
) -> Result<String> {
    let Some(name) = name else {
        let tagged = format!("kindest/node:{DEFAULT_KUBERNETES}");
        let pinned = format!("{tagged}@{OFFICIAL_NODE_DIGEST}");
        let recipe = Recipe::Node(build::default_version()?);
        // A copy that came from an archive has its tag, but not the digest.
        return ensure_default(engine, &recipe, &pinned, Some(&tagged), extras, progress).await;
    };
    let image = engine.inspect_image(name).await?;
    match (Recipe::for_node_image(name), image.as_ref().map(Standing::of)) {
        (Some(recipe), None) => {
            build::ensure(engine, &recipe, "the engine does not have it", progress).await?;
        }
        (Some(recipe), Some(Standing::Stale)) => {
            build::ensure(engine, &recipe, "another version of kindrs built it", progress).await?;
        }
        (None, None) => {
            return obtain(engine, name, extras, Duration::MAX, progress).await.hint(
                "check the image's name and the engine's network, or make an image with `kindrs build node-image`",
            );
        }
        (_, Some(_)) => {}
    }
    Ok(name.to_owned())
}

/// Returns the reference of a load balancer image that the engine now has.
pub async fn ensure_haproxy(
    engine: &Engine,
    extras: &Extras,
    progress: &Progress,
) -> Result<String> {
    let recipe = Recipe::Server(build::HAPROXY);
    ensure_default(engine, &recipe, OFFICIAL_HAPROXY, None, extras, progress).await
}

/// Returns the reference of a registry image that the engine now has.
pub async fn ensure_registry(
    engine: &Engine,
    extras: &Extras,
    progress: &Progress,
) -> Result<String> {
    let recipe = Recipe::Server(build::REGISTRY);
    ensure_default(engine, &recipe, OFFICIAL_REGISTRY, None, extras, progress).await
}

async fn ensure_default(
    engine: &Engine,
    recipe: &Recipe,
    official: &str,
    alias: Option<&str>,
    extras: &Extras,
    progress: &Progress,
) -> Result<String> {
    if recipe.is_built(engine).await? {
        return Ok(recipe.tag());
    }
    for name in std::iter::once(official).chain(alias) {
        if engine.inspect_image(name).await?.is_some() {
            return Ok(name.to_owned());
        }
    }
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

async fn pull(engine: &Engine, name: &str, patience: Duration, progress: &Progress) -> Result<()> {
    let short = name.split_once('@').map_or(name, |(short, _)| short);
    let mut attempt = 1;
    loop {
        progress(Report::Status(format!("pulling {short}")));
        let report = |done, total| {
            let (done, total) = (HumanBytes(done), HumanBytes(total));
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
