//! Reading all that goes into a step.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use digest_io::IoWrapper;
use serde_json::Value;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::host::{Host, Missing};
use super::{chart, manifests, sources};
use crate::base::error::{self, Hint, Result, WrapErr, ensure, eyre, unless_interrupted};
use crate::base::os;
use crate::config::ClusterSpec;
use crate::config::setup::*;
use crate::engine::Image;
use crate::image;
use crate::pipeline::Task;
use crate::plan::setup::{Inputs, ObjectId};
use crate::provision::{Env, images};

/// The most files that one input path may hold.
const MAX_FILES: usize = 100_000;

pub(super) struct Reading {
    pub inputs: Inputs,
    /// The objects in the step's manifests.
    pub objects: Vec<Value>,
}

/// Refuses a setup that cannot work, before anything is made.
pub async fn survey(env: &Env, setup: &Setup) -> Result<Vec<Inputs>> {
    if setup.steps.is_empty() {
        return Ok(Vec::new());
    }
    let host = Host::new(env, setup);
    let survey = async || {
        if setup.steps.iter().any(|step| matches!(step.action, Action::Chart(_))) {
            chart::require_helm(&host).await?;
        }
        let mut all = Vec::new();
        let mut follows_command = false;
        for step in &setup.steps {
            all.push(match read(env, &host, step).await {
                Ok(reading) => reading.inputs,
                Err(error) if follows_command && !error::is::<Missing>(&error) => Inputs::default(),
                Err(error) => return Err(error.wrap_err(step.to_string())),
            });
            follows_command |= matches!(step.action, Action::Run(_));
        }
        Ok(all)
    };
    env.once(Task::new("inputs", "Reading the setup's inputs").within(3600), survey).await
}

/// Returns what tells apart a spec's node images, which are pulled or built if need be.
pub async fn node_images(env: &Env, spec: &ClusterSpec) -> Result<Vec<String>> {
    let ensure = async || {
        let mut ids = Vec::new();
        for name in spec.nodes.iter().map(|node| node.image.as_deref()).collect::<BTreeSet<_>>() {
            let name = image::ensure_node(&env.engine, name, &spec.extras, &env.progress()).await?;
            ids.push(image::identity(
                &name,
                &find_image(env, &name).await?,
                &env.engine.facts().arch,
            ));
        }
        Ok(ids)
    };
    env.once(images::task(), ensure).await
}

pub(super) async fn read(env: &Env, host: &Host<'_>, step: &SetupStep) -> Result<Reading> {
    let mut parts = vec![serde_json::to_string(&step.action)?];
    let mut paths = Vec::new();
    let mut objects = Vec::new();
    let mut unknown = None;
    match &step.action {
        Action::Images(sources) => {
            for source in sources {
                match source {
                    ImageSource::Engine(name) => parts.push(find_image(env, name).await?.id),
                    ImageSource::Archive(path) => paths.push(path),
                }
            }
        }
        Action::Manifests(sources) => {
            for source in sources {
                for (name, text) in sources::texts(host, source)
                    .await
                    .wrap_err_with(|| format!("cannot read {source}"))?
                {
                    objects.extend(
                        manifests::parse(&text).wrap_err_with(|| format!("cannot read {name}"))?,
                    );
                    parts.push(hex::encode(Sha256::digest(text)));
                }
            }
            if objects.is_empty() {
                return Err(eyre!("there is no object in it").hint("fill it, or drop the step"));
            }
        }
        Action::Chart(chart) => {
            match &chart.source {
                ChartSource::Path(path) => paths.push(path),
                _ if is_pinned(chart) => {}
                _ => unknown = Some("its chart has no exact version"),
            }
            paths.extend(chart.values.iter().filter_map(|values| match values {
                Values::File(path) => Some(path),
                Values::Inline(_) => None,
            }));
        }
        Action::Wait(_) => {}
        Action::Run(Run { program, inputs, env: names, .. }) => {
            if let Program::File(path) = program {
                paths.push(path);
            }
            paths.extend(inputs.iter().flatten());
            unknown = inputs.is_none().then_some("it declares no `inputs`");
            // An empty variable is not an unset one.
            let value =
                |name| std::env::var_os(name).map(|value| hex::encode(value.as_encoded_bytes()));
            parts.extend(names.iter().map(|name| format!("{:?}", value(name))));
        }
    }
    let mut modes = Sha256::new();
    for HostPath { written, full } in paths {
        let full = full.clone();
        let digest = async { tokio::task::spawn_blocking(move || digest_of(&full)).await? };
        let digest = unless_interrupted(&env.executor.interrupt, digest).await;
        let digests = digest.wrap_err_with(|| format!("cannot read {written}"))?;
        parts.push(digests.content);
        modes.update(digests.modes);
    }
    let mut digest = hex::encode(Sha256::digest(parts.join("\n")));
    // Only a command can tell a file's mode.
    if let Action::Run(_) = step.action {
        digest = format!("{digest}-{}", hex::encode(&modes.finalize()[..8]));
    }
    let is_one_off = |one: &&Value| one["kind"] == "Pod" && one["spec"]["restartPolicy"] == "Never";
    let id = |object| ObjectId::of(object, "default");
    let inputs = Inputs {
        digest: Some(digest),
        unknown,
        objects: objects.iter().map(id).collect(),
        one_off_pods: objects.iter().filter(is_one_off).map(|pod| id(pod).name).collect(),
    };
    Ok(Reading { inputs, objects })
}

fn is_pinned(Chart { source, version, .. }: &Chart) -> bool {
    let is_exact = |version: &str| semver::Version::parse(version.trim_start_matches('v')).is_ok();
    let in_reference = |url: &str| {
        url.contains("@sha256:") || url.rsplit_once(':').is_some_and(|(_, tag)| is_exact(tag))
    };
    version.as_deref().is_some_and(is_exact)
        || matches!(source, ChartSource::Url(url) if in_reference(url))
}

async fn find_image(env: &Env, name: &str) -> Result<Image> {
    let image = env.engine.inspect_image(name).await?;
    let missing = || {
        eyre!("image {name:?} is not present locally")
            .hint(format!("build it, or run `docker pull {name}`"))
    };
    image.ok_or_else(missing)
}

/// The digests of the files at or below a path. Timestamps do not count.
#[derive(Debug, PartialEq)]
struct Digests {
    /// The digest of the names and bytes of the files.
    content: String,
    /// The digest of the names and modes of the files and directories.
    modes: String,
}

fn digest_of(root: &Path) -> Result<Digests> {
    let mut listing = Sha256::new();
    let mut modes = Sha256::new();
    for (count, entry) in
        WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().enumerate()
    {
        ensure!(count < MAX_FILES, "it holds more than {MAX_FILES} files");
        let entry = entry?;
        let path = entry.path();
        let name = path.strip_prefix(root)?.as_os_str().as_encoded_bytes();
        modes.update([name, &[0], &os::mode(&entry.metadata()?).to_be_bytes()].concat());
        if entry.file_type().is_dir() {
            continue;
        }
        ensure!(entry.file_type().is_file(), "{} is not a regular file", path.display());
        let mut content = IoWrapper(Sha256::new());
        File::open(path)
            .and_then(|mut file| std::io::copy(&mut file, &mut content))
            .wrap_err_with(|| path.display().to_string())?;
        listing.update(name);
        listing.update([0]);
        listing.update(content.0.finalize());
    }
    Ok(Digests { content: hex::encode(listing.finalize()), modes: hex::encode(modes.finalize()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trees_digest_follows_its_names_and_bytes_but_not_its_place() {
        let digest = |files: &[(&str, &str)]| {
            let root = tempfile::tempdir().unwrap();
            std::fs::create_dir(root.path().join("sub")).unwrap();
            files
                .iter()
                .for_each(|(name, text)| std::fs::write(root.path().join(name), text).unwrap());
            digest_of(root.path()).unwrap()
        };
        let base = digest(&[("a", "1"), ("sub/b", "2")]);
        assert_eq!(base, digest(&[("sub/b", "2"), ("a", "1")]));
        for other in [&[("a", "1"), ("sub/b", "3")][..], &[("a", "1"), ("b", "2")], &[("a", "12")]]
        {
            assert_ne!(base, digest(other), "{other:?}");
        }
    }

    #[test]
    fn a_mode_counts_apart_from_the_bytes() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let before = digest_of(file.path()).unwrap();
        let mut permissions = file.as_file().metadata().unwrap().permissions();
        permissions.set_readonly(true);
        file.as_file().set_permissions(permissions).unwrap();
        let after = digest_of(file.path()).unwrap();
        assert_eq!(before.content, after.content);
        assert_ne!(before.modes, after.modes);
    }

    #[test]
    fn only_an_exact_version_pins_a_chart() {
        for (url, version, expected) in [
            ("oci://a.test/web", Some("v1.2.3"), true),
            ("oci://a.test/web", Some("^1.2.3"), false),
            ("oci://a.test/web", Some("1.2"), false),
            ("oci://a.test:5000/web", None, false),
            ("oci://a.test/web:1.2.3", None, true),
            ("oci://a.test/web@sha256:ab", None, true),
        ] {
            let chart = Chart {
                source: ChartSource::Url(url.into()),
                version: version.map(Into::into),
                name: String::new(),
                namespace: String::new(),
                values: Vec::new(),
            };
            assert_eq!(is_pinned(&chart), expected, "{url} {version:?}");
        }
    }
}
