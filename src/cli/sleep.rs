//! `sleep`, and the flags that have a cluster sleep or expire by itself.

use super::args::Name;
use super::session::Session;
use crate::base::error::Result;
use crate::config::{Delay, Timer, Timers};
use crate::ops::sleep;
use crate::state::watcher::Sleep;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stop all of a cluster's processes until a connection or a command needs them
    Cluster {
        #[command(flatten)]
        name: Name,
        /// Also end the pods and free the memory; waking then takes as long as a start
        #[arg(long)]
        deep: bool,
    },
}

#[derive(clap::Args)]
#[group(skip)]
pub struct TimerFlags {
    /// Sleep whenever the cluster has been idle this long, such as 5m; false turns that off
    #[arg(long, value_name = "DURATION")]
    sleep_after: Option<Delay>,
    /// End the pods and free the memory whenever it has been idle this long; false turns that off
    #[arg(long, value_name = "DURATION")]
    deep_sleep_after: Option<Delay>,
    /// Delete the cluster this long after its last use, such as 8h; false turns that off
    #[arg(long, value_name = "DURATION")]
    ttl: Option<Delay>,
}

impl TimerFlags {
    /// Returns a config's timers with these in their place.
    pub fn over(&self, mut timers: Timers) -> Timers {
        let delays = [self.sleep_after, self.deep_sleep_after, self.ttl];
        for (timer, delay) in Timer::ALL.into_iter().zip(delays) {
            delay.into_iter().for_each(|delay| timers.set(timer, delay, true));
        }
        timers
    }
}

pub async fn run(session: &Session, Command::Cluster { name, deep }: Command) -> Result<()> {
    let subject = session.subject(&name, &[]).await?;
    let depth = if deep { Sleep::Deep } else { Sleep::Light };
    let name = &subject.name;
    session.events.notice(match sleep::sleep(&subject.request(None), depth).await? {
        true => format!("Cluster {name:?} is asleep. Any connection wakes it."),
        false => format!("Nothing to do: cluster {name:?} is already asleep."),
    });
    Ok(())
}
