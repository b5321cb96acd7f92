//! The agents' connection to the API server.

use std::time::Duration;

use kube::{Client, Config};

use crate::base::error::{Hint, Result, WrapErr};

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
    // A connection opened before kube-proxy has written its rules never completes.
    config.connect_timeout = Some(Duration::from_secs(3));
    // The callers retry, and sooner than the client would.
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}
