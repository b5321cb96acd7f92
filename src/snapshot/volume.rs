//! A snapshot's files, reached through a container that lasts no longer than this process.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Seek};
use std::time::Duration;

use bytes::Bytes;
use futures::Stream;
use futures::future::try_join_all;
use tokio::io::AsyncWrite;
use tokio_util::io::ReaderStream;

use super::manifest::Checksum;
use crate::base::deadline;
use crate::base::error::{Result, WrapErr};
use crate::base::script::script;
use crate::engine::{Bind, ContainerSpec, Engine, Privileges};
use crate::etcd::Directories;
use crate::node::{Command, Helper, Node};
use crate::render::lines;
use crate::render::paths::PREPARED;
use crate::state::labels;

/// The engine's own copying drops the attributes by which overlay layers hide files.
const TAR: [&str; 4] = ["tar", "--numeric-owner", "--xattrs", "--xattrs-include=*"];

pub struct SnapshotVolume {
    node: Node,
    helper: Helper,
}

fn path(file: &str) -> String {
    format!("/snapshot/{file}")
}

/// Returns a path's name in the archive of a node's `/var`, or `None` if it lies elsewhere.
pub(super) fn member(path: &str) -> Option<String> {
    path.strip_prefix("/var/").map(|rest| format!("./{rest}"))
}

/// Returns the names of etcd's database and log in the archive of `/var`, or `None` if the database
/// lies elsewhere.
pub(super) fn etcd_members(directories: &Directories) -> Option<Vec<String>> {
    Some([member(&directories.database())?].into_iter().chain(member(&directories.log)).collect())
}

fn excluding(paths: &[&str]) -> Vec<String> {
    let members = paths.iter().filter_map(|path| member(path));
    let options = members.map(|member| format!("--exclude={member}"));
    ["--anchored".to_owned()].into_iter().chain(options).collect()
}

pub(super) fn streamed(file: File) -> ReaderStream<tokio::fs::File> {
    ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 18)
}

/// Writes to an unnamed file, so that no keys outlive this process.
pub(super) async fn spool(
    write: impl AsyncFnOnce(&mut tokio::fs::File) -> Result<()>,
) -> Result<File> {
    let mut file = tokio::fs::File::from_std(tempfile::tempfile()?);
    write(&mut file).await?;
    let mut file = file.into_std().await;
    file.rewind()?;
    Ok(file)
}

fn limit() -> Duration {
    deadline::secs(3600)
}

impl SnapshotVolume {
    /// Starts the helper container. `files` is the snapshot's volume, and `others` are those of
    /// nodes, which may link into `prepared`.
    pub(super) async fn open(
        engine: &Engine,
        cluster: &str,
        image: &str,
        files: &str,
        others: &[&str],
        prepared: BTreeSet<Bind>,
    ) -> Result<Self> {
        let bind =
            |volume: &str, container| Bind { host: volume.into(), container, options: vec![] };
        let others = others.iter().map(|volume| bind(volume, format!("/volumes/{volume}")));
        let spec = ContainerSpec {
            name: format!("{cluster}_snapshot-{:08x}", rand::random::<u32>()),
            image: image.to_owned(),
            labels: [(labels::HELPER.to_owned(), cluster.to_owned())].into(),
            entrypoint: Some(vec!["cat".into()]),
            privileges: Privileges::Files,
            binds: others.chain(prepared).chain([bind(files, "/snapshot".into())]).collect(),
            ..ContainerSpec::default()
        };
        let helper = Helper::start(engine, &spec).await?;
        Ok(Self { node: helper.node.reusing_execs(), helper })
    }

    /// Removes the container, and passes on the result of the work in it.
    pub async fn close<T>(self, result: Result<T>) -> Result<T> {
        self.helper.close(result).await
    }

    fn command<const N: usize>(&self, args: [&str; N]) -> Command {
        self.node.command(args).deadline(limit())
    }

    pub(super) async fn put(
        &self,
        file: &str,
        content: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        self.write(&path(file), content).await
    }

    async fn write(
        &self,
        path: &str,
        content: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        self.command(["cp", "/dev/stdin", path]).stdin_stream(content).run().await.map(drop)
    }

    /// Gives a file of a node's `/var` another content, if the node's `volume` has that file.
    pub(super) async fn overwrite(&self, volume: &str, file: &str, content: File) -> Result<()> {
        let Some(member) = member(file) else { return Ok(()) };
        let path = format!("/volumes/{volume}/{member}");
        if self.command(["test", "-e", &path]).output().await?.code != 0 {
            return Ok(());
        }
        self.write(&path, streamed(content)).await
    }

    /// Returns the first bytes of a file of etcd's log in this directory of a node's `/var`, if it has one.
    pub(super) async fn start_of_log(
        &self,
        volume: &str,
        directory: &str,
    ) -> Result<Option<Vec<u8>>> {
        let Some(member) = member(directory) else { return Ok(None) };
        let find = ["-name", "*.wal", "-exec", "head", "--bytes=256", "{}", ";", "-quit"];
        let output =
            self.command(["test", "-d", &format!("/volumes/{volume}/{member}")]).output().await?;
        let mut bytes = Vec::new();
        if output.code == 0 {
            self.command(["find", &format!("/volumes/{volume}/{member}")])
                .args(find)
                .stream_to(&mut bytes)
                .await?;
        }
        Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
    }

    /// Writes a file into a directory of a node's `/var`, in place of all there with its extension.
    pub(super) async fn replace_namesakes(
        &self,
        volume: &str,
        directory: &str,
        (name, content): (String, Vec<u8>),
    ) -> Result<()> {
        let Some(member) = member(directory) else { return Ok(()) };
        let directory = format!("/volumes/{volume}/{member}");
        let pattern = format!("*.{}", name.rsplit('.').next().unwrap_or_default());
        self.command(["find", &directory, "-name", &pattern, "-delete"]).run().await?;
        self.write(&format!("{directory}/{name}"), futures::stream::iter([Ok(content.into())]))
            .await
    }

    pub(super) async fn get(
        &self,
        file: &str,
        sink: &mut (impl AsyncWrite + Unpin + Send),
    ) -> Result<()> {
        self.command(["cat", &path(file)]).stream_to(sink).await
    }

    /// Packs a volume into `file`. The paths that are `left_out` begin with `/var`.
    pub(super) async fn pack(&self, volume: &str, file: &str, left_out: &[&str]) -> Result<()> {
        let file = path(file);
        let directory = format!("/volumes/{volume}");
        let pack = self.command(script!("pack-volume")).args([&directory, &file, PREPARED]);
        pack.args(TAR).args(excluding(left_out)).run().await.map(drop)
    }

    /// Replaces all that the volume holds. The paths that are `left_out` begin with `/var`.
    pub(super) async fn unpack(&self, file: &str, volume: &str, left_out: &[&str]) -> Result<()> {
        let file = path(file);
        let directory = format!("/volumes/{volume}");
        self.command(["find", &directory, "-mindepth", "1", "-delete"]).run().await?;
        let args = ["--extract", "--file", &file, "--directory", &directory];
        self.command(TAR).args(args).args(excluding(left_out)).run().await.map(drop)
    }

    /// Returns a tar archive of the `members` that the archive `file` has.
    pub(super) async fn extract(&self, file: &str, members: &[String]) -> Result<File> {
        let extract = self.command(script!("extract-files")).args([path(file)]).args(members);
        spool(async |sink| extract.stream_to(sink).await).await
    }

    /// Returns a tar archive of the `members` that a node's `volume` has.
    pub(super) async fn collect(&self, volume: &str, members: &[String]) -> Result<File> {
        let tar =
            self.command(["tar", "--create", "--sparse", "--sort=name", "--ignore-failed-read"]);
        let tar = tar.args([format!("--directory=/volumes/{volume}")]).args(members);
        spool(async |sink| tar.stream_to(sink).await).await
    }

    /// Returns the first member of the archive `file` that holds one of the `texts`.
    pub(super) async fn find(&self, file: &str, texts: &[String]) -> Result<Option<String>> {
        let input = futures::stream::iter([Ok(lines(texts).into())]);
        let search = self.command(script!("find-texts")).args([path(file)]).stdin_stream(input);
        Ok(search.run().await?.lines().next().map(str::to_owned))
    }

    /// Returns the checksums of the files that exist.
    pub(super) async fn checksums(&self, files: Vec<String>) -> Result<BTreeMap<String, Checksum>> {
        let one = |file: String| async move {
            let output = self.command(script!("checksum")).args([path(&file)]).run().await?;
            let mut words = output.split_whitespace();
            let Some((bytes, sha256)) = words.next().zip(words.next()) else { return Ok(None) };
            let bytes = bytes.parse().wrap_err_with(|| format!("cannot measure {file}"))?;
            Result::<_>::Ok(Some((file, Checksum { bytes, sha256: sha256.to_owned() })))
        };
        Ok(try_join_all(files.into_iter().map(one)).await?.into_iter().flatten().collect())
    }
}
