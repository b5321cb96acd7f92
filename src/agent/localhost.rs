//! Trusted TLS for Ingresses under `localhost`. Each control plane serves its own Traefik.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use super::api;
use super::backoff::Backoff;
use super::mirror::Mirror;
use crate::base::error::Result;
use crate::pki::{Authority, Credential};
use crate::plan::reset::AGENT_MANAGER;
use crate::render::optional::{TRAEFIK_FILES, TRAEFIK_USER};
use crate::render::paths::CERTIFICATES_DIR;

const CONFIG_MAP: &str = "kindrs-localhost-ca.crt";
const KEY: &str = "ca.crt";
const RENEWAL: Duration = Duration::from_secs(30 * 24 * 3600);

pub async fn run() -> Result<()> {
    let control = async |client: Client| {
        let directory = std::fs::read_to_string(CERTIFICATES_DIR)?;
        let read = |file| std::fs::read_to_string(format!("{directory}/{file}"));
        let cluster = Credential { cert: read("ca.crt")?, key: read("ca.key")? };
        let ca = Authority::for_localhost(&cluster)?;
        tokio::try_join!(certify(&client, &ca), publish(&client, &ca.credential.cert)).map(drop)
    };
    api::run_as(api::ADMIN, control).await
}

/// One certificate has all names. It is Traefik's default, so any of the user's own wins.
async fn certify(client: &Client, ca: &Authority) -> Result<()> {
    let mut ingresses = Mirror::watch(Api::all(client.clone()), |one| Some(names(one)));
    loop {
        let current = ingresses.current().await;
        let names = BTreeSet::from_iter(current.iter().flatten().map(String::as_str));
        let names = Vec::from_iter(["localhost"].into_iter().chain(names));
        let Credential { cert, key } = ca.server(&names, &[])?;
        let store = json!({"defaultCertificate": {"certFile": cert, "keyFile": key}});
        std::fs::create_dir_all(TRAEFIK_FILES)?;
        let mut file = tempfile::NamedTempFile::new_in(TRAEFIK_FILES)?;
        file.write_all(json!({"tls": {"stores": {"default": store}}}).to_string().as_bytes())?;
        std::os::unix::fs::fchown(&file, Some(TRAEFIK_USER), None)?;
        file.persist(format!("{TRAEFIK_FILES}/certificate.yaml"))?;
        drop(tokio::time::timeout(RENEWAL, ingresses.changed()).await);
    }
}

/// A single name outside the CA's limits would make the whole certificate invalid.
fn names(ingress: Ingress) -> Vec<String> {
    let spec = ingress.spec.unwrap_or_default();
    let secured = spec.tls.into_iter().flatten().filter_map(|tls| tls.hosts).flatten();
    let hosts = spec.rules.into_iter().flatten().filter_map(|rule| rule.host);
    hosts.chain(secured).filter(|host| host.ends_with(".localhost")).collect()
}

/// A pod mounts only from its own namespace. The copies belong to the IngressClass, and so go with it.
async fn publish(client: &Client, ca: &str) -> Result<()> {
    let all = || client.clone();
    let mut classes =
        Mirror::named(Api::all(all()), "traefik", |it: IngressClass| it.owner_ref(&()));
    let mut namespaces = Mirror::watch(Api::all(all()), active);
    let mut copies = Mirror::named(Api::all(all()), CONFIG_MAP, |map: ConfigMap| {
        let owner = map.owner_references().first()?.uid.clone();
        Some((map.namespace()?, owner, map.data?.remove(KEY)?))
    });
    let mut backoff = Backoff::default();
    loop {
        let owner = classes.current().await.pop();
        let present = copies.current().await;
        let wanted = namespaces.current().await;
        let write = async {
            let Some(owner) = &owner else { return Ok(()) };
            for namespace in wanted {
                if !present.contains(&(namespace.clone(), owner.uid.clone(), ca.to_owned())) {
                    copy(client, &namespace, owner, ca).await?;
                }
            }
            Ok(())
        };
        let outcome = write.await;
        let change = async {
            tokio::select! {
                () = classes.changed() => {}
                () = namespaces.changed() => {}
                () = copies.changed() => {}
            }
        };
        backoff.next_round(outcome, change).await;
    }
}

fn active(namespace: Namespace) -> Option<String> {
    namespace.metadata.name.filter(|_| namespace.metadata.deletion_timestamp.is_none())
}

async fn copy(client: &Client, namespace: &str, owner: &OwnerReference, ca: &str) -> Result<()> {
    // After a reset, the API server may still admit objects to a namespace that is gone.
    if Api::all(client.clone()).get_opt(namespace).await?.and_then(active).is_none() {
        return Ok(());
    }
    let metadata = json!({"name": CONFIG_MAP, "ownerReferences": [owner]});
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {KEY: ca}});
    let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let params = PatchParams::apply(AGENT_MANAGER).force();
    match maps.patch(CONFIG_MAP, &params, &Patch::Apply(map)).await {
        // A quota or a policy of one namespace must not hold up the others.
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 422) => {
            eprintln!("{namespace} refuses the CA: {}", status.message);
            Ok(())
        }
        written => Ok(written.map(drop)?),
    }
}
