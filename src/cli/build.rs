//! `build`.

use std::path::{Path, PathBuf};

use super::cache;
use super::persona::Persona;
use super::session::Session;
use crate::base::error::{Hint, Result, eyre};
use crate::config::KubernetesVersion;
use crate::image::{self, BuildOptions, Source};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build a node image and the haproxy image from Debian and conda-forge packages
    NodeImage(Args),
    /// Build Traefik's image from conda-forge, for an engine that will reach no registry
    IngressImage,
    /// Fill the engine's cache ahead of time, by creating and deleting a cluster
    Cache(cache::Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// A Kubernetes version, or an official server tarball as a file or URL
    #[arg(conflicts_with = "kubernetes_version")]
    source: Option<String>,
    /// The Kubernetes version to take from conda-forge [default: the one that `create cluster` uses]
    #[arg(long, value_name = "VERSION", value_parser = version)]
    kubernetes_version: Option<semver::Version>,
    /// The name of the result [default: kindrs/node:VERSION]
    #[arg(long, value_name = "TAG")]
    image: Option<String>,
    /// A Linux build of kindrs for the engine's architecture, if this one will not run there
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
    /// What SOURCE is [default: guessed]
    #[arg(long = "type", value_enum, requires = "source", value_name = "TYPE")]
    kind: Option<Kind>,
    /// The architecture to build for, which must be the engine's
    #[arg(long)]
    arch: Option<String>,
    /// kind's flag, taken only to say that it does not apply
    #[arg(long, hide = true)]
    base_image: Option<String>,
    /// The Debian suite to take containerd from
    #[arg(long, hide = true)]
    containerd_suite: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Url,
    File,
    Release,
    #[value(hide = true)]
    Ci,
    #[value(hide = true)]
    Source,
}

/// Parses a version. A minor version stands for the patch release that has packages.
fn version(text: &str) -> Result<semver::Version, String> {
    let packaged = text.parse().ok().and_then(KubernetesVersion::packaged);
    packaged.or_else(|| text.trim_start_matches('v').parse().ok()).ok_or_else(|| {
        format!("expected a full version, such as v{}", KubernetesVersion::DEFAULT.likely())
    })
}

/// Guesses in kind's order.
fn source(text: String, kind: Option<Kind>) -> Result<Source> {
    let kind = kind.unwrap_or_else(|| match Path::new(&text) {
        _ if text.starts_with("http://") || text.starts_with("https://") => Kind::Url,
        path if path.is_file() => Kind::File,
        path if path.is_dir() => Kind::Source,
        _ if text.starts_with("ci/") => Kind::Ci,
        _ => Kind::Release,
    });
    match kind {
        Kind::Url | Kind::File => Ok(Source::Tarball(text)),
        Kind::Release => match version(&text) {
            Ok(version) => Ok(Source::Packages(version)),
            Err(expected) => Err(eyre!("{text:?} is no file, URL or version").hint(expected)),
        },
        Kind::Ci | Kind::Source => Err(eyre!(
            "kindrs does not compile Kubernetes or look up its CI builds"
        )
        .hint("pass a kubernetes-server tarball; in a checkout, `make quick-release` makes one")),
    }
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    match command {
        Command::NodeImage(args) => node_image(session, args).await,
        Command::IngressImage => {
            image::build_traefik(&session.engine().await?, &session.image_progress()).await
        }
        Command::Cache(args) => cache::run(session, args).await,
    }
}

async fn node_image(session: &Session, args: Args) -> Result<()> {
    let source = match args.source {
        Some(text) => source(text, args.kind)?,
        None => {
            Source::Packages(args.kubernetes_version.unwrap_or(KubernetesVersion::DEFAULT.likely()))
        }
    };
    if args.base_image.is_some() {
        return Err(eyre!("kindrs builds from packages, not on a base image").hint(
            "drop --base-image, and add what you need in a Dockerfile that starts FROM the result",
        ));
    }
    let engine = session.engine().await?;
    if let Some(arch) = args.arch.filter(|arch| *arch != engine.facts().arch) {
        return Err(eyre!("cannot build for {arch} on an {} engine", engine.facts().arch).hint(
            format!("point DOCKER_HOST at an {arch} engine and name a kindrs for it with --agent"),
        ));
    }
    // Scripts for kind go on to use its default name.
    let tag =
        args.image.or((session.persona == Persona::Kind).then(|| "kindest/node:latest".to_owned()));
    let options =
        BuildOptions { source, tag, agent: args.agent, containerd_suite: args.containerd_suite };
    image::build(&engine, options, &session.image_progress()).await.map(drop)
}
