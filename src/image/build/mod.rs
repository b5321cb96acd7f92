//! Building the images of nodes, the load balancer, the registry and Traefik from packages, with no container registry.

mod agent;
mod cache;
mod conda;
mod container;
mod debian;
mod elf;
mod embedded;
mod host;
mod names;
mod programs;
mod tarball;
mod tool;

use std::path::PathBuf;

use semver::Version;

pub use self::agent::{Agent, offer_this_program};
use self::cache::Cache;
pub use self::cache::{clear_downloads, downloads};
use self::container::{BuildContainer, Staged};
use self::names::Server;
pub(super) use self::names::{HAPROXY, REGISTRY, Recipe, STANDARD_LABEL, Standing, TRAEFIK};
pub use self::names::{is_ours, short_name};
use super::{Progress, Report};
use crate::base::error::{Result, WrapErr};
use crate::engine::{Engine, ImageSettings};

#[derive(Clone, Debug)]
pub struct BuildOptions {
    pub source: Source,
    /// The node image's name, if not `kindrs/node:<version>`.
    pub tag: Option<String>,
    /// A Linux build of kindrs to run in clusters, if not the running program.
    pub agent: Option<PathBuf>,
    /// Another Debian suite to take containerd from.
    pub containerd_suite: Option<String>,
}

/// The source of the Kubernetes programs.
#[derive(Clone, Debug)]
pub enum Source {
    /// conda-forge's packages of this version.
    Packages(Version),
    /// The path or URL of a `kubernetes-server` tarball.
    Tarball(String),
}

/// Builds a node image and returns its name. Builds the load balancer's too, unless it is current.
pub async fn build(engine: &Engine, options: BuildOptions, progress: &Progress) -> Result<String> {
    if let Some(tag) = &options.tag {
        names::check_tag(tag)?;
    }
    let cache = Cache::lock(progress).await?;
    Builder { engine, cache, progress }.node(options).await
}

/// Builds Traefik's image, unless it is current.
pub async fn build_traefik(engine: &Engine, progress: &Progress) -> Result<()> {
    ensure(engine, &Recipe::Server(TRAEFIK), "the engine has no current one", progress).await
}

/// Builds an image unless someone else has by the time that it is our turn.
pub(super) async fn ensure(
    engine: &Engine,
    recipe: &Recipe,
    reason: &str,
    progress: &Progress,
) -> Result<()> {
    let cache = Cache::lock(progress).await?;
    if recipe.is_built(engine).await? {
        return Ok(());
    }
    let tag = recipe.tag();
    progress(Report::Notice(format!("Building {tag} from packages, because {reason}")));
    let builder = Builder { engine, cache, progress };
    let built = match recipe {
        Recipe::Node(version) => {
            let source = Source::Packages(version.clone());
            let options = BuildOptions { source, tag: None, agent: None, containerd_suite: None };
            builder.node(options).await.map(drop)
        }
        Recipe::Server(server) => builder.server_alone(*server).await,
    };
    built.wrap_err_with(|| format!("cannot build {tag}"))
}

/// Returns the names of built images that no container in `used` has, and that this kindrs would
/// build anew.
pub async fn stale(engine: &Engine, used: &[&str]) -> Result<Vec<String>> {
    let base = debian::Base::new(&engine.facts().arch, None)?.tag();
    let mut names = Vec::new();
    let mut bases = Vec::new();
    for image in engine.list_images().await?.iter().filter(|image| !used.contains(&&*image.id)) {
        let tags = image.tags.iter().map(|tag| short_name(tag).to_owned());
        if image.tags.is_empty() && names::is_ours(&image.labels) {
            names.push(image.id.clone());
        } else if Standing::of(image) == Standing::Stale {
            // An image that a user made from ours has our labels too, but not our name.
            names.extend(tags.filter(|tag| Recipe::is_name(tag)));
        } else {
            bases.extend(tags.filter(|tag| tag.starts_with(debian::REPOSITORY) && *tag != base));
        }
    }
    Ok([names, bases].concat())
}

struct Builder<'a> {
    engine: &'a Engine,
    cache: Cache,
    progress: &'a Progress,
}

impl Builder<'_> {
    fn status(&self, text: &str) {
        (self.progress)(Report::Status(text.to_owned()));
    }

    async fn node(&self, options: BuildOptions) -> Result<String> {
        let arch = &self.engine.facts().arch;
        let base = debian::Base::new(arch, options.containerd_suite.as_deref())?;
        let name = match (&options.tag, &options.source) {
            (Some(tag), _) => tag.clone(),
            (None, Source::Packages(version)) => Recipe::Node(version.clone()).tag(),
            (None, Source::Tarball(_)) => "kindrs/node".to_owned(),
        };
        self.check_host(&base, &format!("{name} {}", Recipe::Server(HAPROXY).tag())).await?;
        let agent = Agent::find(options.agent.as_deref(), arch).await?;
        let mut staged = agent.staged();

        // Kubernetes is fetched first, as that is where a user's mistake shows.
        let scratch = self.cache.scratch()?;
        let (version, kubernetes) = match &options.source {
            Source::Packages(version) => {
                self.status(&format!("fetching Kubernetes v{version}"));
                let programs = conda::kubernetes(&self.cache, version, arch).await?;
                (version.clone(), programs)
            }
            Source::Tarball(location) => {
                self.status("reading the tarball");
                tarball::unpack(location, scratch.path(), arch).await?
            }
        };
        self.status("fetching CoreDNS");
        let coredns = conda::program(&self.cache, "coredns", conda::COREDNS_VERSION, arch).await?;
        staged.extend(kubernetes.into_iter().chain(coredns).map(Staged::program));

        let tag = options.tag.unwrap_or_else(|| Recipe::Node(version.clone()).tag());
        let standard =
            matches!(options.source, Source::Packages(_)) && options.containerd_suite.is_none();
        let container = self.open_container(&base, staged).await?;
        let built = async {
            if !Recipe::Server(HAPROXY).is_built(self.engine).await? {
                self.server(HAPROXY, &container).await?;
            }
            self.status("assembling the node and its preloaded images");
            container.run("node.sh", &format!("v{version}")).await?;
            self.status(&format!("saving {tag}"));
            let settings = node_settings(standard);
            self.replace(&tag, self.engine.commit(container.id(), &tag, &settings)).await
        };
        let built = built.await;
        built.and(container.close().await).map(|()| tag)
    }

    async fn server_alone(&self, server: Server) -> Result<()> {
        let arch = &self.engine.facts().arch;
        let mut staged = Vec::new();
        let base = debian::Base::new(arch, None)?;
        self.check_host(&base, &Recipe::Server(server).tag()).await?;
        // Debian has no package of it.
        if server == TRAEFIK {
            self.status("fetching Traefik");
            let programs = conda::program(&self.cache, server.name, server.version, arch).await?;
            staged.extend(programs.into_iter().map(Staged::program));
        }
        let container = self.open_container(&base, staged).await?;
        let built = self.server(server, &container).await;
        built.and(container.close().await)
    }

    async fn server(&self, server: Server, container: &BuildContainer) -> Result<()> {
        let tag = Recipe::Server(server).tag();
        self.status(&format!("assembling {tag}"));
        let tar = container.run(&format!("{}.sh", server.name), server.version).await?;
        let settings = settings(server.entrypoint, true);
        let tar = container::chunks(tar);
        self.replace(&tag, self.engine.import_rootfs(tar, &tag, &settings)).await
    }

    /// Fails before any download if the Debian layer is missing and cannot be made here.
    async fn check_host(&self, base: &debian::Base, images: &str) -> Result<()> {
        if base.is_in(&self.cache) || self.engine.inspect_image(&base.tag()).await?.is_some() {
            return Ok(());
        }
        host::check(images, &self.engine.facts().arch)
    }

    async fn open_container(
        &self,
        base: &debian::Base,
        staged: Vec<Staged>,
    ) -> Result<BuildContainer> {
        let tag = base.tag();
        if self.engine.inspect_image(&tag).await?.is_none() {
            self.status("installing Debian packages");
            let rootfs = tokio::fs::File::open(base.rootfs(&self.cache).await?).await?;
            self.status("importing the Debian packages");
            self.engine
                .import_rootfs(container::chunks(rootfs), &tag, &ImageSettings::default())
                .await?;
        }
        self.status("copying files to the engine");
        BuildContainer::open(self.engine, &self.cache.container_name(), &tag, staged).await
    }

    /// Runs `make`, which moves `tag`, and removes the image of ours that this leaves nameless.
    async fn replace(&self, tag: &str, make: impl Future<Output = Result<()>>) -> Result<()> {
        let old = self.engine.inspect_image(tag).await?;
        make.await?;
        if let Some(old) = old.filter(|old| names::is_ours(&old.labels))
            && self.engine.inspect_image(&old.id).await?.is_some_and(|old| old.tags.is_empty())
        {
            // The engine refuses while a cluster still uses it, which is as it should be.
            self.engine.remove_image(&old.id).await.ok();
        }
        Ok(())
    }
}

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

fn settings(entrypoint: &[&str], standard: bool) -> ImageSettings {
    ImageSettings {
        env: vec![("PATH".into(), PATH.into())],
        entrypoint: entrypoint.iter().map(ToString::to_string).collect(),
        labels: names::labels(standard),
        stop_signal: None,
    }
}

fn node_settings(standard: bool) -> ImageSettings {
    let mut settings = settings(&["/usr/local/bin/entrypoint", "/sbin/init"], standard);
    settings.env.push(("container".into(), "docker".into()));
    // This halts systemd.
    settings.stop_signal = Some("SIGRTMIN+3".into());
    settings
}
