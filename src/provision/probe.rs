//! Waiting on a node, and noticing when the wait is in vain.

use jiff::Timestamp;

use crate::base::deadline;
use crate::base::error::{Hint, Report, Result, eyre};
use crate::base::script::script;
use crate::engine::{Container, State};
use crate::etcd::{Gateway, Local};
use crate::node::Node;
use crate::render::paths::CHECK;

/// The status with which the node's `check` script says "not yet".
const NOT_YET: i64 = 75;
const BOOT_SECS: u64 = 90;

/// Runs a check once. Returns its output, or `None` if it did not come true within a few seconds.
pub async fn attempt(node: &Node, check: &[&str]) -> Result<Option<String>> {
    let output = node.command([CHECK].iter().chain(check).copied()).output().await?;
    match output.code {
        0 => Ok(Some(output.stdout)),
        NOT_YET => Ok(None),
        code => Err(eyre!(
            "`{CHECK} {}` exited with {code} on {}: {}{}",
            check.join(" "),
            node.name(),
            output.stdout.trim(),
            output.stderr.trim()
        )),
    }
}

/// Repeats a check until it passes. Has no timeout; the caller must set one.
pub async fn until(node: &Node, check: &[&str]) -> Result<String> {
    loop {
        if let Some(output) = attempt(node, check).await? {
            return Ok(output);
        }
    }
}

/// Returns whether a connection from this node is accepted.
pub async fn connects(node: &Node, host: &str, port: u16) -> Result<bool> {
    Ok(node.command(script!("connect")).args([host, &port.to_string()]).output().await?.code == 0)
}

/// Returns the gateway of the node's etcd member once it listens. The caller must set a timeout.
pub async fn etcd_gateway(node: &Node) -> Result<Gateway> {
    let gateway = Local::of(node).await?.ok_or_else(|| eyre!("it runs no etcd"))?.gateway().await?;
    until(node, &["port", &gateway.port().to_string()]).await.map(|_| gateway)
}

#[derive(Clone, Copy, PartialEq)]
pub enum CrashScope {
    Units,
    /// Also watches pods. This suits only a node's first boot, since a pod's restart count outlives
    /// a boot.
    UnitsAndPods,
}

/// Runs `work`, but fails early, in the component's own words, if one keeps crashing on `nodes`.
pub async fn unless_crashing<T>(
    nodes: &[&Node],
    crash_scope: CrashScope,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        result = work => result,
        crash = first_crash(nodes, crash_scope) => Err(crash),
    }
}

async fn first_crash(nodes: &[&Node], crash_scope: CrashScope) -> Report {
    let scope = if crash_scope == CrashScope::UnitsAndPods { "pods" } else { "units" };
    // Few healthy waits last this long, so they pay nothing for the diagnosis.
    let mut pause = deadline::secs(8);
    loop {
        tokio::time::sleep(pause).await;
        pause = deadline::secs(6);
        for node in nodes {
            let Ok(Some(words)) = attempt(node, &["crashes", scope]).await else {
                match node.engine().inspect(node.id()).await {
                    Ok(container) if container.state == State::Exited => {
                        return eyre!("{} has stopped", node.name());
                    }
                    Ok(container) if container.state == State::Paused => return node.frozen(),
                    Ok(_) => continue,
                    Err(error) => return error.hint("check that the engine still runs"),
                }
            };
            if let Some((culprit, log)) = words.split_once('\n') {
                return eyre!("{culprit} on {}. Its last output:\n{}", node.name(), log.trim_end())
                    .hint("if the config has patches or feature gates, look there first")
                    .hint("on an overloaded host, components fail their probes; KINDRS_TIMEOUT_SCALE=3 relaxes them");
            }
        }
    }
}

/// Returns whether a command in this running node could disturb its boot, which `await_boot` would
/// wait for.
pub fn may_be_booting(node: &Node, container: &Container) -> bool {
    let is_recent =
        |start| Timestamp::now().duration_since(start).unsigned_abs() < deadline::secs(BOOT_SECS);
    node.engine().facts().cgroup_v2 && container.started.is_some_and(is_recent)
}

/// Waits until a container that has just started may be given commands.
pub async fn await_boot(node: &Node) -> Result<()> {
    // On cgroup v2, an earlier exec would land in the root cgroup and keep controllers from its children.
    let booted = |line: &str| {
        line.contains("detected cgroup v1")
            || (line.contains("Reached target") && line.contains("Multi-User System"))
    };
    node.engine().await_log_line(node.id(), booted, deadline::secs(BOOT_SECS)).await
}

/// Waits for a booted node's containerd, and returns the names of the images that it holds.
pub async fn images(node: &Node) -> Result<Vec<String>> {
    Ok(ask_runtime(node, "runtime").await?.lines().map(str::to_owned).collect())
}

/// Waits for a booted node's containerd, at a fraction of the cost of listing its images.
pub async fn await_runtime(node: &Node) -> Result<()> {
    ask_runtime(node, "socket").await.map(drop)
}

async fn ask_runtime(node: &Node, check: &str) -> Result<String> {
    let check = [check];
    let answer = deadline::within(deadline::secs(60), "containerd", until(node, &check));
    unless_crashing(&[node], CrashScope::Units, answer).await
}
