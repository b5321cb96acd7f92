//! Leading a Service to a program on this machine. `agent/expose` is the other end.

pub mod stream;

use std::path::Path;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::stream::Listener;
use super::owned::Owned;
use crate::addons::reach;
use crate::base::deadline;
use crate::base::error::{Hint, Report, Result, WrapErr, eyre};
use crate::base::script::script;
use crate::image::Agent;
use crate::node::Node;
use crate::pki;
use crate::plan::available::{items, text};
use crate::plan::expose::{self, Exposure};
use crate::plan::ports;
use crate::provision::existing::Existing;
use crate::provision::{Env, access, agent};
use crate::state::watcher;

pub struct Wish<'a> {
    pub service: &'a str,
    /// A port's number or name.
    pub port: Option<&'a str>,
    pub namespace: Option<&'a str>,
    pub to: u16,
    pub cert_dir: Option<&'a Path>,
}

/// A Service that leads here. When this is dropped, the node takes the change back by itself.
pub struct Exposed {
    pub namespace: String,
    pub port: u16,
    pub is_new: bool,
    /// The webhook configurations and CRDs that trust the certificate.
    pub webhooks: Vec<String>,
    pub cluster: Owned,
    env: Env,
    nodes: Vec<Node>,
    cluster_ips: Vec<String>,
    done: CancellationToken,
    agent: AbortOnDropHandle<Result<()>>,
}

impl Exposed {
    /// Returns once every new connection to the Service comes here.
    pub async fn open(env: Env, wish: &Wish<'_>) -> Result<Self> {
        let Env { engine, name, .. } = &env;
        watcher::wake(engine, name).await?;
        let existing = Existing::read(&env, &[]).await?;
        let plane = existing
            .control_plane()
            .await
            .hint(format!("run `kindrs start cluster --name {name}`"))?;
        let api = existing.api().await?;
        let namespace = wish.namespace.unwrap_or("default");
        let service = match reach::service(api, namespace, wish.service).await? {
            Ok(service) => Some(service),
            Err(missing) if wish.namespace.is_none() && missing.is_elsewhere => {
                return Err(missing.error);
            }
            Err(_) => None,
        };
        let port = match &service {
            Some(service) => {
                expose::check(service).and_then(|()| ports::choose(service, &[], wish.port))?.number
            }
            None => wish
                .port
                .map_or(Ok(wish.to), str::parse)
                .wrap_err("a new Service's port is a number")?,
        };
        let short = format!("{}.{namespace}", wish.service);
        let domain = plane.effective.dns_domain.trim_end_matches('.');
        let names = [
            &format!("{short}.svc"),
            &format!("{short}.svc.{domain}"),
            &short,
            wish.service,
            "localhost",
        ];
        let certify = |dir: &Path| {
            pki::serving_files(dir, &names)
                .wrap_err_with(|| format!("cannot put a certificate in {}", dir.display()))
        };
        let exposure = Exposure {
            id: env.run.clone(),
            namespace: namespace.into(),
            service: wish.service.into(),
            port,
            ca: wish.cert_dir.map(certify).transpose()?,
            addresses: Vec::new(),
        };

        let node = &plane.node;
        agent::find(node.engine()).await?.update_in(node).await?;
        let args = [Agent::program(), "expose".into(), serde_json::to_string(&exposure)?];
        let exec = node.engine().exec(node.id(), &args, true).await?;
        let (ready, mut is_ready) = mpsc::unbounded_channel();
        let done = CancellationToken::new();
        let listener = Listener {
            to: wish.to,
            events: env.events().clone(),
            warned: std::sync::Once::new().into(),
            ready,
            done: done.clone(),
        };
        let mut agent =
            AbortOnDropHandle::new(tokio::spawn(listener.serve(node.engine().clone(), exec)));
        let webhooks = deadline::within(deadline::secs(90), "the Service to change", async {
            match is_ready.recv().await {
                Some(webhooks) => Ok(webhooks),
                None => Err(cause(&mut agent).await),
            }
        });
        let webhooks = webhooks.await?;

        let cluster = Owned::new(name.clone())?;
        access::export(engine, &existing.cluster, false, Some(&cluster.kubeconfig.path)).await?;
        let cluster_ips = service.iter().flat_map(|service| items(&service["spec"]["clusterIPs"]));
        let this = Self {
            namespace: exposure.namespace,
            port,
            is_new: service.is_none(),
            webhooks,
            cluster,
            env: env.clone(),
            nodes: existing.running().map(|machine| machine.node.clone()).collect(),
            cluster_ips: cluster_ips.map(|address| text(address).into()).collect(),
            done,
            agent,
        };
        this.settle().await.map(|()| this)
    }

    /// Returns why the Service leads here no longer.
    pub async fn lost(&mut self) -> Report {
        cause(&mut self.agent).await
    }

    /// Returns once the Service has its own back ends again.
    pub async fn close(mut self) -> Result<()> {
        watcher::wake(&self.env.engine, &self.env.name).await?;
        self.done.cancel();
        let ended = async { (&mut self.agent).await? };
        let ended = deadline::within(deadline::secs(30), "the Service to change back", ended).await;
        ended.hint("the node does that as soon as its API answers")?;
        self.settle().await
    }

    /// Waits for kube-proxy, and then cuts the connections that API servers keep open to the old back ends.
    async fn settle(&self) -> Result<()> {
        let one = async |node: &Node| {
            while !node.command(script!("proxy-lags")).run().await?.is_empty() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            for address in &self.cluster_ips {
                let peer = format!("[{address}]:{}", self.port);
                node.command(["ss", "--tcp", "--kill", "dst", &peer]).output().await?;
            }
            Ok(())
        };
        deadline::within(deadline::secs(30), "kube-proxy", try_join_all(self.nodes.iter().map(one)))
            .await
            .map(drop)
    }
}

async fn cause(agent: &mut AbortOnDropHandle<Result<()>>) -> Report {
    match agent.await {
        Ok(Ok(())) => {
            eyre!("the node has stopped, or has not heard from this program for a minute")
        }
        Ok(Err(error)) => error,
        Err(error) => error.into(),
    }
}
