//! One command at a time changes a cluster. The lock is a container's name, so it holds for every
//! client of the engine, and it is freed even when its holder is killed.

use std::time::{Duration, Instant};

use tokio::task::JoinHandle;

use super::labels;
use crate::deadline;
use crate::engine::{ContainerSpec, Engine, Held, NameInUse, State};
use crate::error::{Hint, Report, Result, eyre};

pub struct Lock {
    held: Held,
    start: JoinHandle<()>,
}

fn container_name(cluster: &str) -> String {
    format!("{cluster}_lock")
}

fn taken(cluster: &str) -> Report {
    eyre!("another kindrs command is changing cluster {cluster:?}")
        .hint("try again when it has ended")
}

impl Lock {
    /// `image` is any node image that the engine has.
    pub async fn acquire(engine: &Engine, cluster: &str, image: &str) -> Result<Self> {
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
        let (engine, id) = (engine.clone(), held.id.clone());
        Ok(Self { held, start: tokio::spawn(async move { drop(engine.start(&id).await) }) })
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

    /// If this fails, the lock still ends with the process.
    pub async fn release(self) {
        drop(self.start.await);
        drop(self.held.release().await);
    }
}
