//! The agents' connection to the API server.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::config::Kubeconfig;
use kube::{Api, Client, Config};

use super::backoff::Backoff;
use crate::base::error::{Hint, Result, WrapErr, eyre};

pub const ADMIN: &str = "/etc/kubernetes/admin.conf";
pub const KUBELET: &str = "/etc/kubernetes/kubelet.conf";

/// Connects with the pod's service account, to `endpoint` (`host:port`) or else to the Service.
pub fn connect(endpoint: Option<&str>) -> Result<Client> {
    let mut config = Config::incluster()
        .wrap_err("cannot read the pod's service account")
        .hint("this command runs only in a pod")?;
    if let Some(endpoint) = endpoint {
        config.cluster_url = format!("https://{endpoint}")
            .parse()
            .wrap_err_with(|| format!("the API endpoint {endpoint:?} is not host:port"))?;
        // Unlike the endpoint's name, this one is in the certificate whatever the user patched.
        config.tls_server_name = Some("kubernetes.default.svc".into());
    }
    client(config)
}

/// Runs a controller with one of the node's kubeconfigs, once that exists. The controller starts anew
/// when the file changes, as it does when certificates are renewed or the API moves.
pub async fn run_as<T>(
    kubeconfig: &str,
    controller: impl AsyncFn(Client) -> Result<T>,
) -> Result<T> {
    let changed = async |known: Option<Vec<u8>>| {
        let pause = Duration::from_millis(if known.is_some() { 3000 } else { 500 });
        while std::fs::read(kubeconfig).ok() == known {
            tokio::time::sleep(pause).await;
        }
    };
    loop {
        changed(None).await;
        let known = std::fs::read(kubeconfig).ok();
        let mut config =
            Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &Default::default())
                .await?;
        config.proxy_url = None;
        tokio::select! {
            ended = controller(client(config)?) => return ended,
            () = changed(known) => {}
        }
    }
}

/// Waits for the name of a kubelet's Node. A patch may have made it differ from the container's.
pub async fn node_name(kubelet: &Client) -> String {
    let ask = async || {
        let reviews = Api::all(kubelet.clone());
        let review = reviews.create(&Default::default(), &SelfSubjectReview::default()).await?;
        let user = review.status.and_then(|status| status.user_info?.username).unwrap_or_default();
        let name = user.strip_prefix("system:node:").map(str::to_owned);
        name.ok_or_else(|| eyre!("{user:?} is no node"))
    };
    let mut backoff = Backoff::default();
    loop {
        match ask().await {
            Ok(name) => return name,
            Err(error) => backoff.fail(error).await,
        }
    }
}

fn client(mut config: Config) -> Result<Client> {
    // A connection opened before kube-proxy has written its rules never completes.
    config.connect_timeout = Some(Duration::from_secs(3));
    // The callers retry, and sooner than the client would.
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}
