//! One command at a time changes a cluster. The lock is a container's name, so it holds for every
//! client of the engine, and it is freed even when its holder is killed.

use std::fmt;
use std::time::{Duration, Instant};

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::labels;
use crate::deadline;
use crate::engine::{Container, ContainerSpec, Engine, Held, NameInUse, State};
use crate::error::{Hint, Report, Result, eyre};

pub struct Lock {
    held: Held,
    start: JoinHandle<()>,
    released: CancellationToken,
}

/// Another command holds the lock of this cluster.
#[derive(Debug)]
struct Taken(String);

impl fmt::Display for Taken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "another kindrs command is changing cluster {:?}", self.0)
    }
}

impl std::error::Error for Taken {}

fn container_name(cluster: &str) -> String {
    format!("{cluster}_lock")
}

fn taken(cluster: &str) -> Report {
    Report::new(Taken(cluster.to_owned())).hint("try again when it has ended")
}

impl Lock {
    /// `image` is any node image that the engine has.
    pub async fn acquire(engine: &Engine, cluster: &str, image: &str) -> Result<Self> {
        Self::take(engine, cluster, image, Duration::ZERO).await
    }

    /// For deleting, which mostly ends before the container need start, and which has to work where
    /// none can be made, as on a full disk.
    pub async fn if_possible(engine: &Engine, cluster: &str, image: &str) -> Result<Option<Self>> {
        match Self::take(engine, cluster, image, Duration::from_secs(3)).await {
            Ok(lock) => Ok(Some(lock)),
            Err(error) if error.chain().any(|cause| cause.is::<Taken>()) => Err(error),
            Err(_) => Self::ensure_free(engine, cluster).await.map(|()| None),
        }
    }

    pub async fn is_held(engine: &Engine, cluster: &str) -> Result<bool> {
        match Self::ensure_free(engine, cluster).await {
            Err(error) if error.chain().any(|cause| cause.is::<Taken>()) => Ok(true),
            other => other.map(|()| false),
        }
    }

    async fn take(engine: &Engine, cluster: &str, image: &str, delay: Duration) -> Result<Self> {
        let spec = ContainerSpec {
            name: container_name(cluster),
            image: image.to_owned(),
            labels: [(labels::HELPER.to_owned(), cluster.to_owned())].into(),
            entrypoint: Some(vec!["cat".into()]),
            ..ContainerSpec::default()
        };
        let held = match engine.hold(&spec).await {
            Err(error) if error.chain().any(|cause| cause.is::<NameInUse>()) => {
                Self::ensure_free(engine, cluster).await?;
                engine.hold(&spec).await.map_err(|_| taken(cluster))?
            }
            held => held?,
        };
        // The name is the lock, so work need not wait for the start. An image in which `cat` does not
        // run fails that work with a better message.
        let (engine, id, released) = (engine.clone(), held.id.clone(), CancellationToken::new());
        let wait = tokio::time::timeout(delay, released.clone().cancelled_owned());
        let start = tokio::spawn(async move {
            if wait.await.is_err() {
                drop(engine.start(&id).await);
            }
        });
        Ok(Self { held, start, released })
    }

    /// Fails if a command holds the lock, and clears one whose holder died before it had started.
    pub async fn ensure_free(engine: &Engine, cluster: &str) -> Result<()> {
        let began = Instant::now();
        while let Some(lock) = engine.find(&container_name(cluster)).await? {
            // A killed holder's container takes a moment to notice.
            let patience = deadline::secs(if lock.state == State::Created { 10 } else { 2 });
            match lock.state {
                _ if !lock.labels.contains_key(labels::HELPER) => {
                    return Err(eyre!("{} is not a container of kindrs", lock.name)
                        .hint("rename it, or give the cluster another name"));
                }
                State::Exited | State::Dead | State::Removing => {
                    return engine.remove(&lock.id).await;
                }
                _ if began.elapsed() < patience => {}
                State::Created => return engine.remove(&lock.id).await,
                _ => return Err(taken(cluster)),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    pub fn is_one(container: &Container) -> bool {
        container.labels.get(labels::HELPER).is_some_and(|of| container.name == container_name(of))
    }

    /// If this fails, the lock still ends with the process.
    pub async fn release(self) {
        self.released.cancel();
        drop(self.start.await);
        drop(self.held.release().await);
    }
}
