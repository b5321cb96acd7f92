//! What every command has at hand.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::args::{self, DEFAULT_NAME, Name};
use super::interrupt::Interrupts;
use super::persona::Persona;
use crate::base::error::{Hint, Result, WrapErr, eyre};
use crate::config::{self, Loaded, Nearest, Overrides};
use crate::engine::Engine;
use crate::image;
use crate::ops::Request;
use crate::pipeline::{Events, Executor};
use crate::state::Cluster;

const NO_DIRECTORY: &str = "cannot tell whether the working directory has its own cluster";
const NAME_IT: &str = "name the cluster with --name, and any config with --config";

pub struct Session {
    pub persona: Persona,
    pub events: Events,
    pub interrupts: Arc<Interrupts>,
    nearest: OnceLock<Option<Nearest>>,
}

pub struct Subject {
    pub engine: Engine,
    pub executor: Executor,
    pub name: String,
    /// The full names of the nodes that the user has named.
    pub nodes: Vec<String>,
}

impl Subject {
    pub fn new(engine: Engine, executor: Executor, name: String) -> Self {
        Self { engine, executor, name, nodes: Vec::new() }
    }

    async fn with_nodes(self, nodes: &[String]) -> Result<Self> {
        Ok(Self { nodes: self.full_names(nodes).await?, ..self })
    }

    pub async fn full_names(&self, nodes: &[String]) -> Result<Vec<String>> {
        if nodes.is_empty() {
            return Ok(Vec::new());
        }
        Ok(Cluster::open_reachable(&self.engine, &self.name).await?.full_names(nodes))
    }

    pub fn request<'a>(&'a self, kubeconfig: Option<&'a Path>) -> Request<'a> {
        let Self { engine, executor, name, .. } = self;
        Request::new(engine, executor, name, kubeconfig)
    }
}

impl Session {
    fn search(&self) -> Result<Option<Nearest>> {
        match self.persona {
            // Scripts for kind count on its defaults.
            Persona::Kind => Ok(None),
            Persona::Kindrs => {
                config::nearest(&std::env::current_dir().wrap_err(NO_DIRECTORY).hint(NAME_IT)?)
            }
        }
    }

    /// Returns the config that gives the working directory its own cluster, and says once what it found.
    fn nearest(&self) -> Result<Option<&Nearest>> {
        if let Some(known) = self.nearest.get() {
            return Ok(known.as_ref());
        }
        let found = self.search()?;
        match &found {
            Some(Nearest::Own { file, .. }) => {
                self.events.notice(format!("Using {}.", file.display()))
            }
            Some(Nearest::Foreign(file)) => {
                self.events.warn(format!("ignoring {}, which another user owns", file.display()))
            }
            None => {}
        }
        Ok(self.nearest.get_or_init(|| found).as_ref())
    }

    /// Returns the config that `--config` names, or else the directory's. An empty path means none.
    pub fn config_path(&self, given: &Option<PathBuf>) -> Result<Option<PathBuf>> {
        if given.is_some() {
            return Ok(args::non_empty(given).map(Into::into));
        }
        Ok(match self.nearest()? {
            Some(Nearest::Own { file, .. }) => Some(file.clone()),
            _ => None,
        })
    }

    /// Like `config_path`, for changing a cluster. The directory's config serves no cluster but its own.
    pub fn config_path_for(&self, name: &Name, given: &Option<PathBuf>) -> Result<Option<PathBuf>> {
        if let (Some(named), None) = (name.given(), given)
            && let Some(Nearest::Own { file, cluster }) = self.search()?
            && cluster != named
        {
            let file = file.display();
            self.events
                .notice(format!("Ignoring {file}, which is for {cluster:?}, not {named:?}."));
            return Ok(None);
        }
        self.config_path(given)
    }

    /// Returns the cluster that the user has named, or else the directory's own.
    pub fn chosen_name(&self, name: &Name) -> Result<Option<String>> {
        name.given().map_or_else(|| self.own_name(), |given| Ok(Some(given)))
    }

    pub fn own_name(&self) -> Result<Option<String>> {
        Ok(match self.nearest()? {
            Some(Nearest::Own { cluster, .. }) => Some(cluster.clone()),
            _ => None,
        })
    }

    /// Returns the cluster for a command that may harm it, and so never guesses.
    pub fn name(&self, name: &Name) -> Result<String> {
        match (self.chosen_name(name)?, self.nearest.get()) {
            (Some(chosen), _) => Ok(chosen),
            (None, Some(Some(Nearest::Foreign(_)))) => {
                Err(eyre!("this directory's cluster is another user's").hint(NAME_IT))
            }
            (None, _) => Ok(DEFAULT_NAME.to_owned()),
        }
    }

    /// Reads the config that `--config` or the directory gives, and shows its warnings.
    pub fn load_config(&self, given: &Option<PathBuf>, overrides: &Overrides) -> Result<Loaded> {
        let loaded = config::load(self.config_path(given)?.as_deref(), overrides)?;
        loaded.warnings.iter().for_each(|warning| self.events.warn(warning));
        Ok(loaded)
    }

    pub fn new(persona: Persona, events: Events) -> Self {
        Self { persona, events, interrupts: Arc::default(), nearest: OnceLock::new() }
    }

    pub async fn engine(&self) -> Result<Engine> {
        self.interrupts.listen(&self.events)?;
        if let Ok(provider) = std::env::var("KIND_EXPERIMENTAL_PROVIDER")
            && !matches!(provider.as_str(), "" | "docker" | "podman")
        {
            self.events.warn(format!(
                "KIND_EXPERIMENTAL_PROVIDER={provider} is ignored: kindrs speaks only Docker's API, \
                 to the engine that DOCKER_HOST or the Docker context names"
            ));
        }
        Engine::connect().await
    }

    /// Returns an executor. From here on, an interrupt ends plans in good order instead of dropping
    /// the command.
    pub fn executor(&self) -> Executor {
        Executor::new(self.events.clone(), self.interrupts.defer())
    }

    /// Finds the cluster for a command that stops, removes or disrupts something. Without `--name`,
    /// a node's own label says which cluster is meant.
    pub async fn subject(&self, name: &Name, nodes: &[String]) -> Result<Subject> {
        let engine = self.engine().await?;
        let name = owner(&engine, name, nodes).await?.map_or_else(|| self.name(name), Ok)?;
        Subject::new(engine, self.executor(), name).with_nodes(nodes).await
    }

    /// Finds the cluster for a command that only adds or starts something, and so may take the only
    /// cluster there is.
    pub async fn likely_subject(&self, name: &Name, nodes: &[String]) -> Result<Subject> {
        let engine = self.engine().await?;
        let name = self.likely_owner(&engine, name, nodes).await?;
        Subject::new(engine, self.executor(), name).with_nodes(nodes).await
    }

    /// Returns the cluster of these nodes, for a command that only reads or adds.
    pub async fn likely_owner(
        &self,
        engine: &Engine,
        name: &Name,
        nodes: &[String],
    ) -> Result<String> {
        match owner(engine, name, nodes).await? {
            Some(owner) => Ok(owner),
            None => self.likely_name(engine, name).await,
        }
    }

    /// Returns the cluster for a command that only reads or adds.
    pub async fn likely_name(&self, engine: &Engine, name: &Name) -> Result<String> {
        let Some(only) = self.only_cluster(engine, name).await? else {
            return Ok(self.chosen_name(name)?.unwrap_or_else(|| DEFAULT_NAME.to_owned()));
        };
        self.events.notice(format!("Using {only:?}, the only cluster."));
        Ok(only)
    }

    /// Returns the engine's only cluster, if the user named none and it does not have the default
    /// name.
    pub async fn only_cluster(&self, engine: &Engine, name: &Name) -> Result<Option<String>> {
        // Scripts for kind count on its default.
        if self.chosen_name(name)?.is_some() || self.persona == Persona::Kind {
            return Ok(None);
        }
        Ok(match &Cluster::names(engine).await?[..] {
            [only] if only != DEFAULT_NAME => Some(only.clone()),
            _ => None,
        })
    }

    /// Prints image progress outside a plan, as plain lines.
    pub fn image_progress(&self) -> image::Progress {
        let events = self.events.clone();
        Arc::new(move |report| match report {
            image::Report::Notice(text) => events.notice(text),
            image::Report::Status(text) => events.notice(format!(" • {text}")),
        })
    }
}

/// Returns the cluster that has the first of these nodes, unless the user has named a cluster.
async fn owner(engine: &Engine, name: &Name, nodes: &[String]) -> Result<Option<String>> {
    match (name.given(), nodes.first()) {
        (None, Some(node)) => Cluster::of_member(engine, node).await,
        _ => Ok(None),
    }
}
