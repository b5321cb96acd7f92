//! The sleep in which a cluster's processes are only stopped. The kernel goes on accepting connections for
//! them, so a client waits until they run again.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use jiff::{SignedDuration, Timestamp};

use super::site::Site;
use crate::base::deadline;
use crate::base::error::{Result, all_ok, with_cleanup};
use crate::base::script::script;
use crate::kube::{Api, retry_for};
use crate::node::Dialogue;
use crate::plan::sleep::leases::Held;

/// How often it looks for a moment in which no leader is renewing its lease.
const ATTEMPTS: usize = 10;
/// A webhook that guards leases is still stopped, and would hold the renewals up.
const RENEWAL_LIMIT: Duration = Duration::from_secs(3);

pub struct Light {
    nodes: Nodes,
    api: Api,
    held: Held,
    since: Timestamp,
}

struct Nodes(Vec<Dialogue>);

impl Nodes {
    async fn order(&mut self, line: &str) -> Result<()> {
        Dialogue::order_all(&mut self.0, line).await
    }

    /// Stops the API's clients, and returns the leases that they hold.
    async fn stop_clients(&mut self, api: &Api) -> Result<Held> {
        let mut attempts = ATTEMPTS;
        loop {
            attempts -= 1;
            let stopped = Timestamp::now();
            self.order("stop clients").await?;
            let (leases, nodes) = tokio::try_join!(
                api.fetch_all("/apis/coordination.k8s.io/v1/leases"),
                api.fetch_all("/api/v1/nodes")
            )?;
            let held = Held::among(leases, nodes, stopped);
            if attempts == 0 || !held.may_be_renewing(stopped) {
                return Ok(held);
            }
            self.order("continue clients").await?;
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    }
}

impl Light {
    /// After a failure, the nodes' scripts let everything run on.
    pub async fn enter(site: &Site, api: Api) -> Result<Self> {
        let start = site.cluster.nodes().map(|one| {
            one.node.converse(script!("doze", using "own-processes.sh"), deadline::secs(30))
        });
        let mut nodes = Nodes(try_join_all(start).await?);
        let since = Timestamp::now();
        let held = nodes.stop_clients(&api).await?;
        let (paused, stopped) = tokio::join!(site.pause_proxies(), nodes.order("stop servers"));
        match all_ok([paused, stopped]) {
            Ok(()) => Ok(Self { nodes, api, held, since }),
            Err(error) => with_cleanup(Err(error), site.unpause(site.proxies()).await),
        }
    }

    /// Goes on past failures.
    pub async fn leave(self, site: &Site) -> Result<()> {
        let Self { mut nodes, api, held, since } = self;
        let nodes = async {
            let servers = nodes.order("continue servers").await;
            let now = Timestamp::now();
            // No lease runs out in less, and a Node's heartbeat counts whole seconds.
            let is_due =
                now.duration_since(since) > SignedDuration::from_secs(1) && servers.is_ok();
            let renewals = if is_due { held.renewals(now) } else { Vec::new() };
            let renew = renewals.iter().map(|(path, patch)| {
                retry_for(Duration::from_millis(100), async || api.merge(path, patch).await)
            });
            let renew = async { all_ok(join_all(renew).await) };
            let renewed = deadline::within(RENEWAL_LIMIT, "the leases to be renewed", renew).await;
            all_ok([servers, renewed, nodes.order("continue clients").await])
        };
        let (nodes, proxies) = tokio::join!(nodes, site.unpause(site.proxies()));
        all_ok([nodes, proxies])
    }
}
