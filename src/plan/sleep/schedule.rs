//! What is due for a cluster, from its timers and from what has happened.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::config::{Timer, Timers};
use crate::state::watcher::Sleep;

/// A CronJob's Job exists this long after its time.
const JOB_APPEARS: SignedDuration = SignedDuration::from_secs(5);
/// A deep sleep that is shorter than this costs more than it saves.
const SHORTEST_DEEP_SLEEP: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug)]
pub struct Schedule {
    timers: Timers,
    /// When a client last used the cluster.
    pub last_use: Timestamp,
    /// When it was last seen at work, or will begin to.
    last_work: Timestamp,
    /// The sleep that the user has asked for. It returns to that after a CronJob.
    pub ordered: Sleep,
    pub next_job: Option<Timestamp>,
}

impl Schedule {
    pub fn new(timers: Timers, last_use: Timestamp, now: Timestamp) -> Self {
        Self { timers, last_use, last_work: now, ordered: Sleep::Awake, next_job: None }
    }

    pub fn note_use(&mut self, now: Timestamp) {
        self.last_use = now;
        self.ordered = Sleep::Awake;
    }

    pub fn note_work(&mut self, time: Timestamp) {
        self.last_work = self.last_work.max(time);
    }

    fn has_run_out(&self, timer: Timer, since: Timestamp, now: Timestamp) -> bool {
        let delay = self.timers.get(timer).and_then(|delay| delay.try_into().ok());
        delay.is_some_and(|delay: SignedDuration| now.duration_since(since) >= delay)
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.has_run_out(Timer::Ttl, self.last_use, now)
    }

    /// Returns when a cluster in this state has to begin waking for a CronJob.
    fn alarm(&self, state: Sleep) -> Option<Timestamp> {
        let lead = match state {
            Sleep::Awake => return None,
            Sleep::Light => 3,
            Sleep::Deep => 60,
        };
        Some(self.next_job? - SignedDuration::from_secs(lead))
    }

    /// Returns the time of the CronJob for which the cluster has to wake now.
    pub fn job_due(&self, state: Sleep, now: Timestamp) -> Option<Timestamp> {
        self.next_job.filter(|_| self.alarm(state).is_some_and(|alarm| alarm <= now))
    }

    /// Returns how deeply the cluster should sleep by now, if it is still idle.
    pub fn wanted(&self, now: Timestamp) -> Sleep {
        let since = self.last_use.max(self.last_work);
        let is_due = |timer, sleep| {
            self.has_run_out(timer, since, now)
                || (self.ordered == sleep && now.duration_since(self.last_work) >= JOB_APPEARS)
        };
        let is_job_near =
            self.next_job.is_some_and(|job| job.duration_since(now).abs() < SHORTEST_DEEP_SLEEP);
        match is_due(Timer::DeepSleepAfter, Sleep::Deep) {
            true if !is_job_near => Sleep::Deep,
            true => Sleep::Light,
            false if is_due(Timer::SleepAfter, Sleep::Light) => Sleep::Light,
            false => Sleep::Awake,
        }
    }

    /// Returns how long until the next look, if one is needed. It is short even in a sleep, since the
    /// clock of timers stands while the host is suspended.
    pub fn pause(&self, state: Sleep, now: Timestamp) -> Option<Duration> {
        let shortest = Timer::ALL.into_iter().filter_map(|timer| self.timers.get(timer)).min();
        let is_interrupted = state < self.ordered;
        let shortest = shortest.or(is_interrupted.then_some(Duration::from_secs(10)));
        let until_alarm = self.alarm(state).map(|alarm| alarm.duration_since(now));
        let until_alarm = until_alarm.map(|time| time.try_into().unwrap_or_default());
        let pause = shortest.map(|delay| delay / 5).into_iter().chain(until_alarm).min()?;
        Some(pause.min(Duration::from_secs(20)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(secs: i64) -> Timestamp {
        Timestamp::from_second(secs).unwrap()
    }

    fn schedule(delays: [&str; 3]) -> Schedule {
        let mut timers = Timers::default();
        for (timer, delay) in Timer::ALL.into_iter().zip(delays) {
            timers.set(timer, delay.parse().unwrap(), false);
        }
        Schedule::new(timers, at(0), at(0))
    }

    #[test]
    fn work_puts_off_sleep_and_only_use_puts_off_the_end() {
        let mut schedule = schedule(["1m", "10m", "1h"]);
        schedule.note_work(at(100));
        let wanted = [159, 160, 700].map(|secs| schedule.wanted(at(secs)));
        assert_eq!(wanted, [Sleep::Awake, Sleep::Light, Sleep::Deep]);
        assert!(!schedule.has_expired(at(3599)) && schedule.has_expired(at(3600)));
        schedule.note_use(at(3599));
        assert!(!schedule.has_expired(at(3600)) && schedule.wanted(at(3600)) == Sleep::Awake);
    }

    #[test]
    fn a_sleep_that_was_ordered_goes_on_after_a_job_but_not_after_a_use() {
        let mut schedule = schedule(["false"; 3]);
        assert_eq!(schedule.pause(Sleep::Awake, at(0)), None);
        schedule.ordered = Sleep::Deep;
        schedule.next_job = Some(at(1000));
        assert_eq!(schedule.pause(Sleep::Deep, at(0)), Some(Duration::from_secs(20)));
        assert_eq!(schedule.pause(Sleep::Deep, at(935)), Some(Duration::from_secs(5)));
        assert_eq!(schedule.job_due(Sleep::Light, at(940)), None);
        assert_eq!(schedule.job_due(Sleep::Deep, at(940)), Some(at(1000)));
        schedule.note_work(at(1000));
        assert_eq!(schedule.wanted(at(1004)), Sleep::Awake);
        schedule.next_job = Some(at(1060));
        assert_eq!(schedule.wanted(at(1005)), Sleep::Light);
        schedule.next_job = Some(at(5000));
        assert_eq!(schedule.wanted(at(1005)), Sleep::Deep);
        schedule.note_use(at(1005));
        assert_eq!(schedule.wanted(at(2000)), Sleep::Awake);
    }
}
