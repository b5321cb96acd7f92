//! One command at a time changes a cluster. The lock is a container's name, so it holds for every
//! client of the engine, and it is freed even when its holder is killed.

use std::time::{Duration, Instant};

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::labels;
use crate::base::deadline;
use crate::base::error::{self, Hint, Report, Result, eyre};
use crate::engine::{Container, ContainerSpec, Engine, Held, NameInUse, State};

const BRIEF: Duration = Duration::from_secs(3);

pub struct Lock {
    held: Held,
    watch: JoinHandle<()>,
    released: CancellationToken,
}

/// Another command holds the lock of this cluster.
#[derive(Debug, thiserror::Error)]
#[error("another kindrs command is changing cluster {0:?}")]
struct Taken(String);

fn container_name(cluster: &str) -> String {
    format!("{cluster}_lock")
}

fn taken(cluster: &str) -> Report {
    Report::new(Taken(cluster.to_owned())).hint("try again when it has ended")
}

impl Lock {
    /// `image` is any node image that the engine has. `on_loss` is called if the lock ends before it is
    /// released, after which another command may take it.
    pub async fn acquire(
        engine: &Engine,
        cluster: &str,
        image: &str,
        on_loss: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        Self::take(engine, cluster, image, Duration::ZERO, on_loss).await
    }

    /// Takes the lock for work that mostly ends before the container need start.
    pub async fn briefly(engine: &Engine, cluster: &str, image: &str) -> Result<Self> {
        Self::take(engine, cluster, image, BRIEF, || ()).await
    }

    /// Takes the lock for deleting, which has to work where no container can be made, as on a full disk.
    pub async fn if_possible(engine: &Engine, cluster: &str, image: &str) -> Result<Option<Self>> {
        match Self::briefly(engine, cluster, image).await {
            Ok(lock) => Ok(Some(lock)),
            Err(error) if Self::is_refusal(&error) => Err(error),
            Err(_) => Self::ensure_free(engine, cluster).await.map(|()| None),
        }
    }

    /// Whether this error says that another command holds the lock.
    pub fn is_refusal(error: &Report) -> bool {
        error::is::<Taken>(error)
    }

    pub async fn is_held(engine: &Engine, cluster: &str) -> Result<bool> {
        match Self::ensure_free(engine, cluster).await {
            Err(error) if Self::is_refusal(&error) => Ok(true),
            other => other.map(|()| false),
        }
    }

    /// Unlike `is_held`, this answers at once, and counts a lock whose holder has died.
    #[cfg(target_os = "linux")]
    pub async fn exists(engine: &Engine, cluster: &str) -> Result<bool> {
        Ok(engine.find(&container_name(cluster)).await?.is_some())
    }

    async fn take(
        engine: &Engine,
        cluster: &str,
        image: &str,
        delay: Duration,
        on_loss: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let spec = ContainerSpec {
            name: container_name(cluster),
            image: image.to_owned(),
            labels: [(labels::HELPER.to_owned(), cluster.to_owned())].into(),
            entrypoint: Some(vec!["cat".into()]),
            ..ContainerSpec::default()
        };
        let held = match engine.hold(&spec).await {
            Err(error) if error::is::<NameInUse>(&error) => {
                Self::ensure_free(engine, cluster).await?;
                engine.hold(&spec).await.map_err(|_| taken(cluster))?
            }
            held => held?,
        };
        let released = CancellationToken::new();
        let watch = watch(engine.clone(), held.clone(), delay, released.clone(), on_loss);
        Ok(Self { held, watch: tokio::spawn(watch), released })
    }

    /// Fails if a command holds the lock, and clears one whose holder died before it had started.
    pub async fn ensure_free(engine: &Engine, cluster: &str) -> Result<()> {
        let began = Instant::now();
        while let Some(lock) = engine.find(&container_name(cluster)).await? {
            // A killed holder's container takes a moment to notice.
            let patience = deadline::secs(match lock.state {
                // It is deleting the cluster, and then goes.
                _ if lock.labels.contains_key(labels::REAPER) => 30,
                State::Created => 10,
                _ => 2,
            });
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
        drop(self.watch.await);
        drop(self.held.release().await);
    }
}

/// Starts the container after `delay`, and calls `on_loss` if it ends before it is released.
async fn watch(
    engine: Engine,
    held: Held,
    delay: Duration,
    released: CancellationToken,
    on_loss: impl FnOnce(),
) {
    // The name is the lock, so work need not wait for the start.
    if tokio::time::timeout(delay, released.cancelled()).await.is_ok() {
        return;
    }
    // An image in which `cat` does not run fails that work with a better message.
    let Ok(exists) = held.start().await else { return };
    let ended = async {
        if exists {
            held.ended.cancelled().await;
        }
        // An engine may close the output of a container that runs on.
        while engine.inspect(&held.id).await.is_ok_and(|lock| lock.state == State::Running) {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        on_loss();
    };
    released.run_until_cancelled(ended).await;
}
