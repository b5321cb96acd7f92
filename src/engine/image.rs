//! The engine's images.

use std::collections::BTreeMap;
use std::io;

use bollard::models::ContainerConfig;
use bollard::query_parameters as query;
use bytes::Bytes;
use futures::{Stream, TryStreamExt};

use super::request::{call, call_within, found, url_safe};
use super::{ByteStream, ContainerSpec, Engine, stream};
use crate::base::deadline;
use crate::base::error::Result;

#[derive(Clone, Debug, Default)]
pub struct Image {
    /// The config's digest; with the containerd store, the index's or the manifest's.
    pub id: String,
    pub tags: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    /// Digests of the uncompressed layers, lowest first.
    pub layers: Vec<String>,
    pub bytes: u64,
    /// Whether a registry may have it.
    pub has_digest: bool,
}

/// What an image that we make says beyond its files. No value may hold a space or a quote.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ImageSettings {
    pub env: Vec<(String, String)>,
    pub entrypoint: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub stop_signal: Option<String>,
}

impl ImageSettings {
    /// Returns the settings as Dockerfile instructions, the one form that all engines take.
    fn instructions(&self) -> Vec<String> {
        let env = self.env.iter().map(|(name, value)| format!("ENV {name}={value}"));
        let entrypoint = (!self.entrypoint.is_empty())
            .then(|| format!("ENTRYPOINT {}", serde_json::json!(self.entrypoint)));
        let labels = self.labels.iter().map(|(key, value)| format!("LABEL {key}={value}"));
        let signal = self.stop_signal.iter().map(|signal| format!("STOPSIGNAL {signal}"));
        env.chain(entrypoint).chain(labels).chain(signal).collect()
    }
}

impl Engine {
    pub async fn inspect_image(&self, reference: &str) -> Result<Option<Image>> {
        let request = self.docker.inspect_image(url_safe(reference)?);
        let details = found(call(&format!("inspect image {reference}"), request).await)?;
        Ok(details.map(|details| {
            let config = details.config.unwrap_or_default();
            Image {
                id: details.id.unwrap_or_default(),
                tags: details.repo_tags.unwrap_or_default(),
                labels: config.labels.into_iter().flatten().collect(),
                entrypoint: config.entrypoint.unwrap_or_default(),
                cmd: config.cmd.unwrap_or_default(),
                layers: details.root_fs.and_then(|root| root.layers).unwrap_or_default(),
                bytes: details.size.and_then(|size| size.try_into().ok()).unwrap_or(0),
                has_digest: details.repo_digests.is_some_and(|digests| !digests.is_empty()),
            }
        }))
    }

    /// Lists the images, without their entrypoints, commands, layers and sizes.
    pub async fn list_images(&self) -> Result<Vec<Image>> {
        let request = self.docker.list_images(None::<query::ListImagesOptions>);
        let image = |summary: bollard::models::ImageSummary| Image {
            id: summary.id,
            tags: summary.repo_tags.into_iter().filter(|tag| tag != "<none>:<none>").collect(),
            labels: summary.labels.into_iter().collect(),
            ..Image::default()
        };
        Ok(call("list images", request).await?.into_iter().map(image).collect())
    }

    /// Makes a one-layer image from a tar stream.
    pub async fn import_rootfs(
        &self,
        tar: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
        tag: &str,
        settings: &ImageSettings,
    ) -> Result<()> {
        // The client joins instructions with line breaks, which Podman takes only in a commit.
        let needs_commit = self.facts().podman && *settings != ImageSettings::default();
        let options = query::CreateImageOptions {
            from_src: Some("-".into()),
            // Podman ignores a tag that is given apart.
            repo: Some(tag.into()),
            changes: if needs_commit { Vec::new() } else { settings.instructions() },
            ..Default::default()
        };
        let answer =
            self.docker.create_image(Some(options), Some(bollard::body_try_stream(tar)), None);
        let done = answer.try_for_each(|_| std::future::ready(Ok(())));
        call_within(deadline::secs(1800), &format!("import image {tag}"), done).await?;
        if !needs_commit {
            return Ok(());
        }
        let entrypoint = Some(vec!["none".into()]);
        let id = self
            .create_container(&ContainerSpec {
                image: tag.into(),
                entrypoint,
                ..Default::default()
            })
            .await?;
        self.commit(&id, tag, settings).await.and(self.remove(&id).await)
    }

    /// Loads an archive as `docker save` writes them. Returns the IDs of its images that have no
    /// name.
    pub async fn load(
        &self,
        tar: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<Vec<String>> {
        let options = query::ImportImageOptions { quiet: true, ..Default::default() };
        let answer = self.docker.import_image(options, bollard::body_try_stream(tar), None);
        let said = answer.map_ok(|line| line.stream.unwrap_or_default()).try_collect();
        let said: String = call_within(deadline::secs(1800), "load an image", said).await?;
        let ids = said.lines().filter_map(|line| line.strip_prefix("Loaded image ID: "));
        Ok(ids.map(str::to_owned).collect())
    }

    /// Makes an image of a container's file system, without its volumes.
    pub async fn commit(&self, container: &str, tag: &str, settings: &ImageSettings) -> Result<()> {
        let (repo, version) = split_tag(tag);
        let mut settings = settings.clone();
        let mut config = ContainerConfig::default();
        // Podman ignores a config, and Docker 20.10 refuses this one instruction.
        if !self.facts().podman {
            config.stop_signal = settings.stop_signal.take();
        }
        let options = query::CommitContainerOptions {
            container: Some(container.into()),
            repo: Some(repo.into()),
            tag: Some(version.into()),
            pause: true,
            changes: Some(settings.instructions().join("\n")),
            ..Default::default()
        };
        let request = self.docker.commit_container(options, config);
        call_within(deadline::secs(1800), &format!("commit image {tag}"), request).await.map(drop)
    }

    pub async fn tag_image(&self, image: &str, tag: &str) -> Result<()> {
        let (repo, version) = split_tag(tag);
        let options = query::TagImageOptions { repo: Some(repo.into()), tag: Some(version.into()) };
        call(&format!("tag {tag}"), self.docker.tag_image(url_safe(image)?, Some(options))).await
    }

    /// Removes a name, and the image with its last name. An absent one is fine.
    pub async fn remove_image(&self, reference: &str) -> Result<()> {
        let options = None::<query::RemoveImageOptions>;
        let request = self.docker.remove_image(url_safe(reference)?, options, None);
        found(call(&format!("remove image {reference}"), request).await).map(drop)
    }

    /// Returns the archive that `docker save` writes. A name without a tag stands for all its tags.
    pub async fn save(&self, references: &[String]) -> Result<ByteStream> {
        let names: Vec<&str> = references.iter().map(String::as_str).collect();
        stream::open(format!("export {}", names.join(", ")), self.docker.export_images(&names))
            .await
    }
}

/// Returns the repository, and the digest or else the tag.
pub(super) fn split_tag(reference: &str) -> (&str, &str) {
    if let Some((name, digest)) = reference.split_once('@') {
        return (split_tag(name).0, digest);
    }
    reference
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((reference, "latest"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_not_a_tag_and_a_digest_wins() {
        assert_eq!(split_tag("host:5000/app"), ("host:5000/app", "latest"));
        assert_eq!(split_tag("host:5000/app:v1"), ("host:5000/app", "v1"));
        assert_eq!(split_tag("app:v1@sha256:ab"), ("app", "sha256:ab"));
    }
}
