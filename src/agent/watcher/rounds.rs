//! The watcher's loop. It does one thing at a time, so a wake never overtakes a sleep.

use std::fs::File;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use futures::{FutureExt, TryStreamExt};
use jiff::Timestamp;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::site::Site;
use super::sleeper::{Sleeper, log};
use crate::base::deadline;
use crate::base::error::{Result, bail, ensure, eyre, message};
use crate::engine::{Engine, Happening};
use crate::kube::Api;
use crate::ops::{Request, delete};
use crate::pipeline::{Event, Events, Executor};
use crate::plan::available::Kind;
use crate::plan::sleep::schedule::Schedule;
use crate::plan::sleep::{cron, work};
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::state::watcher::{LAST_USE, PORT, READY, Sleep, Watcher};
use crate::state::{Cluster, Lock, labels};

/// How long `kindrs sleep` waits for clients to leave.
const CLIENTS_LEAVE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(2);

/// What has happened since the last round. Each holds one notification.
#[derive(Default)]
struct Signs {
    used: Arc<Notify>,
    changed: Notify,
}

struct Rounds<'a> {
    env: &'a Env,
    own: &'a Watcher,
    signs: &'a Signs,
    site: Site,
    /// Whether the containers have changed since `site` was read.
    is_stale: bool,
    sleeper: Sleeper<'a>,
    schedule: Schedule,
}

/// A failure ends the program. The nodes then wake by themselves, and the engine starts it again.
pub async fn run(name: &str, terminated: impl Future<Output = ()>) -> Result<()> {
    let engine = Engine::connect().await?;
    let own =
        &Watcher::find(&engine, name).await?.ok_or_else(|| eyre!("this is another engine"))?;
    let events = Events::new(|event| {
        if let Event::Warning(text) = event {
            log(text)
        }
    });
    let env = &Request::new(&engine, &Executor::new(events, Default::default()), name, None).env();
    let signs = Arc::new(Signs::default());
    let mut following = tokio::spawn(follow(&engine, name, signs.clone()));
    let Some(cluster) = Cluster::find(&engine, name).await? else {
        return engine.remove(&own.container.id).await;
    };
    let now = Timestamp::now();
    let last_use = std::fs::read_to_string(LAST_USE).ok().and_then(|text| text.parse().ok());
    let mut rounds = Rounds {
        env,
        own,
        signs: &signs,
        site: Site::watch(&engine, cluster, &signs.used).await?,
        is_stale: false,
        sleeper: Sleeper::new(env, own),
        schedule: Schedule::new(own.settings.timers.clone(), last_use.unwrap_or(now), now),
    };
    rounds.sleeper.wake(&rounds.site).await?;
    rounds.record_use()?;
    let requests = TcpListener::bind(("127.0.0.1", PORT)).await?;
    println!("{READY}");
    let mut terminated = pin!(terminated);
    loop {
        let pause = rounds.schedule.pause(rounds.sleeper.state(), Timestamp::now());
        let pause = if rounds.is_stale { Some(RETRY) } else { pause };
        tokio::select! {
            biased;
            () = &mut terminated => return rounds.sleeper.let_go(&rounds.site).await,
            ended = &mut following => return rounds.sleeper.let_go(&rounds.site).await.and(ended?),
            () = signs.changed.notified() => Box::pin(rounds.notice_change()).await?,
            request = requests.accept() => Box::pin(rounds.answer(request?.0)).await?,
            () = signs.used.notified() => Box::pin(rounds.notice_use()).await?,
            Some(()) = OptionFuture::from(pause.map(tokio::time::sleep)) => {
                Box::pin(rounds.look()).await?
            }
        }
    }
}

/// Passes on what the engine says of the cluster's containers, and fails when it stops to.
fn follow(
    engine: &Engine,
    name: &str,
    signs: Arc<Signs>,
) -> impl Future<Output = Result<()>> + use<> {
    let [members, ports] =
        [labels::CLUSTER, labels::PORT].map(|label| engine.happenings(label, name));
    let pass_on = futures::stream::select(members, ports).try_for_each(move |happening| {
        match happening {
            Happening::Exec => signs.used.notify_one(),
            Happening::Change => signs.changed.notify_one(),
        }
        std::future::ready(Ok(()))
    });
    pass_on.map(|ended| ended.and(Err(eyre!("the engine has stopped reporting events"))))
}

impl Rounds<'_> {
    fn record_use(&self) -> Result<()> {
        let draft = format!("{LAST_USE}.new");
        std::fs::write(&draft, self.schedule.last_use.to_string())?;
        Ok(std::fs::rename(draft, LAST_USE)?)
    }

    fn note_use(&mut self) {
        let now = Timestamp::now();
        let is_news = now.as_second() != self.schedule.last_use.as_second();
        self.schedule.note_use(now);
        // A full disk must not keep the cluster from waking.
        if is_news && let Err(error) = self.record_use() {
            log(format_args!("Cannot record the last use: {}", message(&error)));
        }
    }

    async fn notice_use(&mut self) -> Result<()> {
        self.sleeper.wake(&self.site).await?;
        self.note_use();
        Ok(())
    }

    async fn notice_change(&mut self) -> Result<()> {
        self.sleeper.let_go(&self.site).await?;
        self.schedule.ordered = Sleep::Awake;
        self.schedule.note_work(Timestamp::now());
        self.is_stale = true;
        if let Err(error) = self.refresh().await {
            log(format_args!("Cannot watch the cluster yet: {}", message(&error)));
        }
        Ok(())
    }

    async fn refresh(&mut self) -> Result<()> {
        let Env { engine, name, .. } = self.env;
        if !self.is_stale {
            return Ok(());
        }
        let Some(cluster) = Cluster::find(engine, name).await? else {
            ensure!(!Lock::is_held(engine, name).await?, "it has no containers");
            return engine.remove(&self.own.container.id).await;
        };
        self.site = Site::watch(engine, cluster, &self.signs.used).await?;
        self.is_stale = false;
        Ok(())
    }

    /// Describes who is using the awake cluster. Any who come later leave a notification.
    async fn user(&mut self) -> Result<Option<String>> {
        self.refresh().await?;
        if self.signs.used.notified().now_or_never().is_some() {
            self.note_use();
        }
        let user = match self.site.client().await? {
            None if self.is_leased().await? => Some("a test has leased it".to_owned()),
            None if Lock::is_held(&self.env.engine, &self.env.name).await? => {
                Some("a kindrs command is changing it".to_owned())
            }
            client => client,
        };
        Ok(user.inspect(|_| self.note_use()))
    }

    async fn is_leased(&self) -> Result<bool> {
        let Some((pool, file)) = &self.own.settings.lease else { return Ok(false) };
        let pool = self.env.engine.find(pool).await?;
        let Some(pid) = pool.and_then(|pool| pool.pid) else { return Ok(false) };
        Ok(File::open(format!("/proc/{pid}/root{file}"))?.try_lock().is_err())
    }

    /// Connects to the API, and notes when the next CronJob runs.
    async fn open_api(&mut self) -> Result<Api> {
        if let Some(absentee) = self.site.absentee().await? {
            bail!(absentee);
        }
        let api = Existing::read(self.env, &[]).await?.api().await?.clone();
        let cron_jobs = api.fetch_all("/apis/batch/v1/cronjobs").await?;
        self.schedule.next_job = cron::next_run(&cron_jobs, Timestamp::now())?;
        Ok(api)
    }

    async fn answer(&mut self, mut connection: TcpStream) -> Result<()> {
        let mut lines = BufReader::new(&mut connection).lines();
        let line = tokio::time::timeout(deadline::secs(10), lines.next_line()).await;
        let Ok(Ok(Some(line))) = line else { return Ok(()) };
        let refusal = match serde_json::from_str(&line) {
            Ok(Sleep::Awake) => self.notice_use().await.map(|()| None)?,
            Ok(depth) => self.obey(depth).await.err().map(|error| message(&error)),
            Err(_) => Some(format!("the watcher does not know {line}")),
        };
        // The command may have gone.
        connection
            .write_all(format!("{}\n", serde_json::to_string(&refusal)?).as_bytes())
            .await
            .ok();
        Ok(())
    }

    /// A client that holds a connection may be waiting for an answer, which would never come.
    async fn obey(&mut self, depth: Sleep) -> Result<()> {
        if self.sleeper.state() >= depth {
            return Ok(());
        }
        self.sleeper.wake(&self.site).await?;
        self.refresh().await?;
        let api = self.open_api().await?;
        let end = Instant::now() + CLIENTS_LEAVE;
        loop {
            let user = self.user().await?;
            if user.is_none() && self.sleeper.fall_asleep(&self.site, api.clone(), depth).await? {
                self.schedule.ordered = depth;
                return Ok(());
            }
            ensure!(Instant::now() < end, user.unwrap_or_else(|| "clients keep coming".into()));
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Does what is due. What cannot be found out counts as work, so the cluster stays as it is.
    async fn look(&mut self) -> Result<()> {
        if let Some(time) = self.schedule.job_due(self.sleeper.state(), Timestamp::now()) {
            self.schedule.note_work(time);
            return self.sleeper.wake(&self.site).await;
        }
        if let Err(error) = self.rest().await {
            log(format_args!("Not at rest: {}", message(&error)));
            self.schedule.note_work(Timestamp::now());
        }
        Ok(())
    }

    async fn rest(&mut self) -> Result<()> {
        let Env { engine, name, .. } = self.env;
        let state = self.sleeper.state();
        if state == Sleep::Awake && self.user().await?.is_some() {
            return Ok(());
        }
        if self.schedule.has_expired(Timestamp::now()) {
            log("Deleting the cluster, as its time is up.");
            return delete::delete(engine, name, Some(Path::new("/no-kubeconfig"))).await.map(drop);
        }
        let is_stopped = !self.site.cluster.members.iter().any(|member| member.is_up());
        if is_stopped || self.schedule.wanted(Timestamp::now()) <= state {
            return Ok(());
        }
        self.sleeper.wake(&self.site).await?;
        let api = self.open_api().await?;
        let [deployments, pods] = [Kind::Deployment, Kind::Pod].map(|kind| kind.path(None));
        let (jobs, deployments, pods) = tokio::try_join!(
            api.fetch_all("/apis/batch/v1/jobs"),
            api.fetch_all(&deployments),
            api.fetch_all(&pods)
        )?;
        if let Some(work) = work::under_way(&jobs, &deployments, &pods, Timestamp::now()) {
            bail!("the {work} is under way");
        }
        let is_unused = self.user().await?.is_none();
        let now = Timestamp::now();
        let depth = self.schedule.wanted(now);
        if is_unused && depth > Sleep::Awake && self.schedule.job_due(depth, now).is_none() {
            self.sleeper.fall_asleep(&self.site, api, depth).await?;
        }
        Ok(())
    }
}
