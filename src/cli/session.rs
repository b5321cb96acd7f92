//! What every command has at hand.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;

use futures::future::BoxFuture;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::args::Name;
use super::persona::Persona;
use crate::cluster::Request;
use crate::engine::Engine;
use crate::error::{Result, WrapErr, eyre};
use crate::image;
use crate::pipeline::{Events, Executor};
use crate::state::Cluster;

pub struct Session {
    pub persona: Persona,
    pub events: Events,
}

pub struct Subject {
    pub engine: Engine,
    pub executor: Executor,
    pub name: String,
}

impl Subject {
    pub fn request<'a>(&'a self, kubeconfig: Option<&'a Path>) -> Request<'a> {
        let Self { engine, executor, name } = self;
        Request { engine, executor, name, kubeconfig, drain_limit: None }
    }
}

impl Session {
    pub fn new(persona: Persona, events: Events) -> Self {
        Self { persona, events }
    }

    pub async fn engine(&self) -> Result<Engine> {
        if let Ok(provider) = std::env::var("KIND_EXPERIMENTAL_PROVIDER")
            && !matches!(provider.as_str(), "" | "docker")
        {
            self.events.warn(format!(
                "KIND_EXPERIMENTAL_PROVIDER={provider} is ignored: kindrs speaks only Docker's API, \
                 to the engine that DOCKER_HOST or the Docker context names"
            ));
        }
        Engine::connect().await
    }

    /// From here on, SIGINT and SIGTERM end the plan in good order instead of killing the process.
    pub fn executor(&self) -> Result<Executor> {
        let interrupt = CancellationToken::new();
        let (signal, token, events) = (signal()?, interrupt.clone(), self.events.clone());
        tokio::spawn(async move {
            signal.await;
            events.notice("Interrupted; cleaning up ...");
            token.cancel();
        });
        Ok(Executor::new(self.events.clone(), interrupt))
    }

    /// For a command on an existing cluster. Without `--name`, a node's own label says which is meant.
    pub async fn subject(&self, name: &Name, nodes: &[String]) -> Result<Subject> {
        let engine = self.engine().await?;
        let owner = match (name.given(), nodes.first()) {
            (None, Some(node)) => Cluster::of_member(&engine, node).await?,
            _ => None,
        };
        Ok(Subject {
            engine,
            executor: self.executor()?,
            name: owner.unwrap_or_else(|| name.get()),
        })
    }

    /// Drops `work` on SIGINT or SIGTERM, so that its temporary files go.
    pub async fn interruptible<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            result = work => result,
            () = signal()? => Err(eyre!("interrupted")),
        }
    }

    /// Image progress outside a plan, as plain lines.
    pub fn image_progress(&self) -> image::Progress {
        let events = self.events.clone();
        Arc::new(move |report| match report {
            image::Report::Notice(text) => events.notice(text),
            image::Report::Status(text) => events.notice(format!(" • {text}")),
        })
    }
}

#[cfg(unix)]
fn signal() -> Result<BoxFuture<'static, ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(Box::pin(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }))
}

#[cfg(not(unix))]
fn signal() -> Result<BoxFuture<'static, ()>> {
    Ok(Box::pin(async { drop(tokio::signal::ctrl_c().await) }))
}

/// Writes a result to stdout. A reader that has had enough, such as `head`, is no error.
pub fn print(text: impl Display) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match write!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.wrap_err("cannot write to stdout"),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(format_args!("{}\n", serde_json::to_string_pretty(value)?))
}
