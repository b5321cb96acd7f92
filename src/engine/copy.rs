//! Copying files into and out of a container, running or not.

use std::io;

use bollard::models::ChangeType;
use bollard::query_parameters as query;
use bytes::Bytes;
use futures::Stream;

use super::container::short;
use super::request::{call, call_within, found, refused_with, url_safe};
use super::{ByteStream, Engine, stream};
use crate::base::deadline;
use crate::base::error::Result;

impl Engine {
    /// Unpacks a tar stream in a directory. This reaches volumes, but not tmpfs mounts.
    pub async fn upload(
        &self,
        id: &str,
        directory: &str,
        tar: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        self.extract(id, directory, tar, true).await
    }

    /// Unpacks a tar stream like [`Self::upload`], but lets files and directories replace each
    /// other.
    pub async fn upload_over(
        &self,
        id: &str,
        directory: &str,
        tar: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        self.extract(id, directory, tar, false).await
    }

    async fn extract(
        &self,
        id: &str,
        directory: &str,
        tar: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
        keeps_types: bool,
    ) -> Result<()> {
        let options = query::UploadToContainerOptions {
            path: directory.into(),
            no_overwrite_dir_non_dir: Some(keeps_types.to_string()),
            ..Default::default()
        };
        let body = bollard::body_try_stream(tar);
        let request = self.docker.upload_to_container(url_safe(id)?, Some(options), body);
        call_within(deadline::secs(1800), &format!("copy into container {}", short(id)), request)
            .await
    }

    /// Returns a tar stream whose top entry has the last name in `path`, or `None` if there is no
    /// such path.
    pub async fn download(&self, id: &str, path: &str) -> Result<Option<ByteStream>> {
        let options = query::DownloadFromContainerOptions { path: path.into() };
        let answer = self.docker.download_from_container(url_safe(id)?, Some(options));
        match stream::open(format!("copy {path} from container {}", short(id)), answer).await {
            // A missing container has the same status as a missing file.
            Err(error) if refused_with(&error, &["no such container"]) => Err(error),
            other => found(other),
        }
    }

    /// Returns the paths outside its mounts that a container has changed, added and removed, in
    /// that order.
    pub async fn changes(&self, id: &str) -> Result<[Vec<String>; 3]> {
        let request = self.docker.container_changes(url_safe(id)?);
        let what = format!("list the changed files of container {}", short(id));
        let all = call_within(deadline::secs(600), &what, request).await?.unwrap_or_default();
        let paths = |kind| all.iter().filter(move |it| it.kind == kind).map(|it| it.path.clone());
        Ok([ChangeType::_0, ChangeType::_1, ChangeType::_2].map(|kind| paths(kind).collect()))
    }

    /// Returns where the symbolic link at `path` leads in the end, as an absolute path.
    pub async fn link_target(&self, id: &str, path: &str) -> Result<String> {
        let options = query::ContainerArchiveInfoOptions { path: path.into() };
        let request = self.docker.get_container_archive_info(url_safe(id)?, Some(options));
        Ok(call(&format!("follow {path} in container {}", short(id)), request).await?.link_target)
    }
}
