//! The container in which images are assembled.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;

use tokio::io::{AsyncRead, AsyncSeekExt};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::embedded;
use crate::base::deadline;
use crate::base::error::{Result, WrapErr};
use crate::engine::{Bind, ContainerSpec, Engine, Privileges};
use crate::node::Node;

/// A volume, so that the inputs stay out of the image.
const STAGE: &str = "stage";
const CHUNK: usize = 1 << 20;

/// A program or library of the host, and its name below the stage.
pub struct Staged {
    pub name: String,
    pub source: PathBuf,
}

impl Staged {
    pub fn program(source: PathBuf) -> Self {
        Self { name: format!("bin/{}", source.file_name().unwrap_or_default().display()), source }
    }
}

pub struct BuildContainer {
    node: Node,
    removed: bool,
}

impl BuildContainer {
    /// Starts a container of `image` whose stage holds `files` and all of `images/`.
    pub async fn open(
        engine: &Engine,
        name: &str,
        image: &str,
        files: Vec<Staged>,
    ) -> Result<Self> {
        let spec = ContainerSpec {
            name: name.into(),
            image: image.into(),
            entrypoint: Some(vec!["sleep".into(), deadline::secs(3600).as_secs().to_string()]),
            // containerd mounts what it unpacks.
            privileges: Privileges::Node,
            // A lone path is an anonymous volume that a commit does not declare in the image.
            binds: vec![Bind { host: format!("/{STAGE}"), ..Bind::default() }],
            ..ContainerSpec::default()
        };
        engine.remove(name).await?;
        let id = engine.create_container(&spec).await?;
        let container = Self { node: Node::new(engine.clone(), id, name), removed: false };
        engine.start(container.id()).await?;

        let (reader, writer) = tokio::io::duplex(CHUNK);
        let mut writer = SyncIoBridge::new(writer);
        let writing = tokio::task::spawn_blocking(move || {
            write_stage(BufWriter::with_capacity(CHUNK, &mut writer), &files)
                .and(writer.shutdown().map_err(Into::into))
        });
        engine.upload(container.id(), "/", chunks(reader)).await?;
        writing.await??;
        Ok(container)
    }

    pub fn id(&self) -> &str {
        self.node.id()
    }

    /// Runs a script of `images/build`, and returns its output as a file that has no name.
    pub async fn run(&self, script: &str, argument: &str) -> Result<tokio::fs::File> {
        let command = self.node.command([&format!("/{STAGE}/build/{script}"), argument]);
        let mut output = tokio::fs::File::from_std(tempfile::tempfile()?);
        command.deadline(deadline::secs(900)).stream_to(&mut output).await?;
        output.rewind().await?;
        Ok(output)
    }

    pub async fn close(mut self) -> Result<()> {
        let result = self.node.engine().remove(self.id()).await;
        self.removed = true;
        result
    }
}

impl Drop for BuildContainer {
    /// Covers a cancelled build. The caller's runtime may be ending, so this brings its own.
    fn drop(&mut self) {
        if self.removed {
            return;
        }
        let id = self.id().to_owned();
        let remove = move || -> Result<()> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async { Engine::connect().await?.remove(&id).await })
        };
        // After a failure here, the next build removes it.
        std::thread::spawn(remove).join().ok();
    }
}

pub fn chunks<R: AsyncRead>(reader: R) -> ReaderStream<R> {
    ReaderStream::with_capacity(reader, CHUNK)
}

fn write_stage(writer: impl Write, files: &[Staged]) -> Result<()> {
    let mut archive = tar::Builder::new(writer);
    let mut add = |name: &str, executable, size, content: &mut dyn Read| -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_mode(if executable { 0o755 } else { 0o644 });
        header.set_size(size);
        archive.append_data(&mut header, format!("{STAGE}/{name}"), content)
    };
    for &(name, mut bytes) in embedded::FILES {
        // Packaging does not keep modes everywhere.
        add(name, bytes.starts_with(b"#!"), bytes.len() as u64, &mut bytes)?;
    }
    for Staged { name, source } in files {
        File::open(source)
            .and_then(|mut file| add(name, true, file.metadata()?.len(), &mut file))
            .wrap_err_with(|| format!("cannot copy {}", source.display()))?;
    }
    Ok(archive.into_inner()?.flush()?)
}
