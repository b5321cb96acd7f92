//! The tags that a cluster's pods have pulled, and whether they have moved since.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures::future::try_join_all;
use serde_json::Value;

use super::record::recorded;
use crate::base::deadline;
use crate::base::error::{Result, WrapErr, ensure};
use crate::base::script::script;
use crate::image::load::inventory::{Inventory, Record, is_system};
use crate::plan::available::text;
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::render::containerd::HOSTS_DIRECTORY;
use crate::render::lines;

const PULL_SECRETS: &str = "/api/v1/secrets?fieldSelector=type%3Dkubernetes.io%2Fdockerconfigjson";

/// Returns the tags that pods have pulled, each with its digest.
pub(super) async fn pulled(existing: &Existing<'_>) -> Result<BTreeSet<(String, String)>> {
    let inventories =
        try_join_all(existing.running().map(|one| Inventory::read(&one.node))).await?;
    Ok(inventories.iter().flat_map(pulled_in).collect())
}

/// Only a pull also names an image by its repository and digest.
fn pulled_in(inventory: &Inventory) -> impl Iterator<Item = (String, String)> {
    let is_pulled = |(name, record): &(&str, &Record)| {
        let repository = name.rsplit_once(':').map_or(*name, |(repository, _)| repository);
        !is_system(name) && inventory.get(&format!("{repository}@{}", record.digest)).is_some()
    };
    inventory.tags().filter(is_pulled).map(|(name, record)| (name.into(), record.digest.clone()))
}

/// Fails if a tag that the pods of a cached cluster pulled has moved since.
pub async fn ensure_tags_unmoved(env: &Env) -> Result<()> {
    let (record, existing) = tokio::try_join!(recorded(env), Existing::read(env, &[]))?;
    check(&existing, &record.details.pulled).await
}

/// Fails unless each tag still has its digest. Asks from a node, which has the cluster's mirrors, CAs and proxy.
pub(super) async fn check(
    existing: &Existing<'_>,
    pulled: &BTreeSet<(String, String)>,
) -> Result<()> {
    if pulled.is_empty() {
        return Ok(());
    }
    let node = &existing.control_plane().await?.node;
    let secrets = existing.api().await?.fetch_all(PULL_SECRETS).await?;
    let check = async |(name, digest): &(String, String)| {
        let host = name.split('/').next().unwrap_or_default();
        let own = existing.spec.extras.registry(host).and_then(|registry| registry.login.as_ref());
        let own = own.map(|login| format!("{}:{}", login.username, login.password()));
        let others: BTreeSet<_> = secrets.iter().flat_map(|secret| logins(secret, host)).collect();
        let input = lines(own.into_iter().chain(others).chain([String::new()]));
        let resolve = node.command(script!("resolve-tag")).args([HOSTS_DIRECTORY, name]);
        let resolve = resolve.stdin_stream(futures::stream::iter([Ok(input.into())]));
        let now = resolve.shown_as(&["ctr"]).deadline(deadline::secs(30)).run().await;
        let now = now.wrap_err_with(|| format!("cannot tell whether the tag {name} has moved"))?;
        ensure!(now.trim() == digest, "the tag {name} has moved since pods pulled it");
        Ok(())
    };
    try_join_all(pulled.iter().map(check)).await.map(drop)
}

/// Returns a pull secret's logins for this registry, as `USER:PASSWORD`.
fn logins(secret: &Value, host: &str) -> Vec<String> {
    let decode = |value: &Value| BASE64_STANDARD.decode(text(value)).unwrap_or_default();
    let config: Value =
        serde_json::from_slice(&decode(&secret["data"][".dockerconfigjson"])).unwrap_or_default();
    let login = |(server, entry): (&String, &Value)| {
        let server = server.rsplit("://").next()?.split('/').next()?;
        let is_for_it = server == host || (server, host) == ("index.docker.io", "docker.io");
        is_for_it.then(|| match entry["username"].as_str() {
            Some(user) => format!("{user}:{}", text(&entry["password"])),
            None => String::from_utf8_lossy(&decode(&entry["auth"])).into_owned(),
        })
    };
    config["auths"].as_object().into_iter().flatten().filter_map(login).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn loaded_images_and_digests_are_no_pulled_tags() {
        let inventory = Inventory::parse(
            "r.test:5000/a:1 m sha256:a 1 B p -\nr.test:5000/a@sha256:a m sha256:a 1 B p -\n\
             r.test/loaded:1 m sha256:b 1 B p -\nr.test/pinned@sha256:c m sha256:c 1 B p -\n",
        );
        assert_eq!(
            Vec::from_iter(pulled_in(&inventory)),
            [("r.test:5000/a:1".into(), "sha256:a".into())]
        );
    }

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        let auths = json!({"auths": {
            "https://index.docker.io/v1/": {"auth": BASE64_STANDARD.encode("a:1")},
            "r.test": {"username": "b", "password": "2"},
        }});
        let secret =
            json!({"data": {".dockerconfigjson": BASE64_STANDARD.encode(auths.to_string())}});
        let found =
            ["docker.io", "r.test", "other.test"].map(|host| logins(&secret, host).concat());
        assert_eq!(found, ["a:1", "b:2", ""]);
    }
}
