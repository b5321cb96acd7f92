//! Taking a cluster into a sleep and out of it.

use std::time::Instant;

use jiff::Timestamp;

use super::deep::Deep;
use super::light::Light;
use super::site::Site;
use crate::base::error::{Result, message, with_cleanup};
use crate::kube::Api;
use crate::provision::Env;
use crate::state::Lock;
use crate::state::watcher::{Sleep, Watcher};

enum Asleep {
    Light(Light),
    Deep(Deep),
}

pub struct Sleeper<'a> {
    env: &'a Env,
    own: &'a Watcher,
    /// What the watcher's name says. Commands go by that.
    shown: Sleep,
    asleep: Option<Asleep>,
}

pub fn log(text: impl std::fmt::Display) {
    eprintln!("{:.3} {text}", Timestamp::now());
}

impl<'a> Sleeper<'a> {
    pub fn new(env: &'a Env, own: &'a Watcher) -> Self {
        Self { env, own, shown: own.sleep(), asleep: None }
    }

    pub fn state(&self) -> Sleep {
        match self.asleep {
            None => Sleep::Awake,
            Some(Asleep::Light(_)) => Sleep::Light,
            Some(Asleep::Deep(_)) => Sleep::Deep,
        }
    }

    async fn show(&mut self, state: Sleep) -> Result<()> {
        if state != self.shown {
            let name = state.container_name(&self.env.name);
            self.env.engine.rename(&self.own.container.id, &name).await?;
            self.shown = state;
        }
        Ok(())
    }

    /// Puts an awake cluster to sleep. Returns false if a command or a client has come first.
    pub async fn fall_asleep(&mut self, site: &Site, api: Api, depth: Sleep) -> Result<bool> {
        let began = Instant::now();
        // A command takes the lock before it reads this name, so at least one of the two sees the other.
        self.show(depth).await?;
        let enter = async {
            site.count_datagrams(true)?;
            if Lock::exists(&self.env.engine, &self.env.name).await? {
                return Ok(None);
            }
            Ok(match depth {
                Sleep::Deep => Deep::enter(self.env, site).await?.map(Asleep::Deep),
                _ => Some(Asleep::Light(Light::enter(site, api).await?)),
            })
        };
        match Box::pin(enter).await {
            Ok(Some(asleep)) => {
                log(format_args!("Now {}, after {:.2?}.", depth.word(), began.elapsed()));
                self.asleep = Some(asleep);
                Ok(true)
            }
            other => with_cleanup(other.map(|_| false), self.wake(site).await),
        }
    }

    /// The cluster runs again even if parts of this fail, so those are only logged.
    pub async fn wake(&mut self, site: &Site) -> Result<()> {
        let began = Instant::now();
        let left = match self.asleep.take() {
            Some(Asleep::Light(light)) => light.leave(site).await,
            Some(Asleep::Deep(deep)) => Box::pin(deep.leave(self.env, site)).await,
            None if self.shown == Sleep::Awake => return Ok(()),
            // The nodes have looked after themselves.
            None => site.unpause(site.proxies()).await,
        };
        match left {
            Ok(()) => log(format_args!("Awake, after {:.2?}.", began.elapsed())),
            Err(error) => log(format_args!("Awake, but {}", message(&error))),
        }
        site.count_datagrams(false)?;
        self.show(Sleep::Awake).await
    }

    /// Like `wake`, and does not wait for pods to start.
    pub async fn let_go(&mut self, site: &Site) -> Result<()> {
        self.asleep.take_if(|asleep| matches!(asleep, Asleep::Deep(_)));
        self.wake(site).await
    }
}
