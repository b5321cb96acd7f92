//! A cluster's objects under other keys. Neither cluster then accepts what the other's objects hold.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::base::error::{Result, eyre};
use crate::base::{duration, protobuf};
use crate::pki::{OldAuthority, Reissuer};
use crate::render::stored::{PROTOBUF, edit_json, is_encrypted, split_key};
use crate::render::texts::edit_texts;

const TOKEN_PREFIX: &str = "bootstrap-token-";
/// The resources whose objects say whom the API server trusts as a webhook or an aggregated API.
const WITH_BUNDLES: [&str; 4] = [
    "mutatingwebhookconfigurations",
    "validatingwebhookconfigurations",
    "apiregistration.k8s.io",
    "apiextensions.k8s.io",
];
const MAX_DEPTH: usize = 32;

/// Returns an etcd value under the new keys, or `None` for a bootstrap token.
pub fn rekeyed(reissuer: &Reissuer, key: &str, value: Vec<u8>) -> Option<Vec<u8>> {
    let (resource, rest) = split_key(key).unwrap_or_default();
    let (namespace, name) = rest.split_once('/').unwrap_or_default();
    if resource == "secrets" && is_bootstrap_token(namespace, name) {
        return None;
    }
    if is_encrypted(&value) || !Reissuer::may_change(&value) {
        return Some(value);
    }
    let old = match WITH_BUNDLES.contains(&resource) {
        true => OldAuthority::Kept,
        false => OldAuthority::Replaced,
    };
    let change = |text: &str| reissuer.apply(text, old);
    Some(match value.strip_prefix(PROTOBUF) {
        Some(message) => [PROTOBUF, &in_message(message, 0, &change)].concat(),
        None => edit_json(&value, |object| edit_texts(object, &|text| Some(change(text)))),
    })
}

fn is_bootstrap_token(namespace: &str, name: &str) -> bool {
    namespace == "kube-system" && name.starts_with(TOKEN_PREFIX)
}

/// A message never passes for a text here: the length before a key or a token is not UTF-8, or ends in
/// a control character.
fn in_message(bytes: &[u8], depth: usize, change: &impl Fn(&str) -> String) -> Vec<u8> {
    if depth == MAX_DEPTH || !Reissuer::may_change(bytes) {
        return bytes.into();
    }
    let is_printable = |c: char| !c.is_ascii_control() || "\t\r\n".contains(c);
    match std::str::from_utf8(bytes) {
        Ok(text) if text.chars().all(is_printable) => change(text).into(),
        _ => protobuf::edit_each(bytes, |_, inner| Some(in_message(inner, depth + 1, change))),
    }
}

/// Rekeys a Secret from the API, since etcd's copy may be encrypted. Returns `None` if it is unchanged.
pub fn rekeyed_secret(reissuer: &Reissuer, secret: &Value) -> Option<Value> {
    let [namespace, name] =
        ["namespace", "name"].map(|field| secret["metadata"][field].as_str().unwrap_or_default());
    let mut new = secret.clone();
    edit_texts(new.get_mut("data")?, &|encoded| {
        let text = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        Some(BASE64_STANDARD.encode(reissuer.apply(&text, OldAuthority::Replaced)))
    });
    (new != *secret && !is_bootstrap_token(namespace, name)).then(|| {
        new["apiVersion"] = "v1".into();
        new["kind"] = "Secret".into();
        new
    })
}

/// Returns the Secrets that kubeadm would make for the `bootstrapTokens` of an InitConfiguration.
pub fn bootstrap_secrets(init: &Value, now: Timestamp) -> Result<Vec<Value>> {
    let secret = |token: &Value| {
        let Some((id, secret)) = token["token"].as_str().and_then(|text| text.split_once('.'))
        else {
            return Ok(None);
        };
        let list = |field: &str, default: &[&'static str]| -> Vec<String> {
            let given = serde_json::from_value(token[field].clone());
            given.unwrap_or_else(|_| default.iter().map(ToString::to_string).collect())
        };
        let lifetime = duration::parse(token["ttl"].as_str().unwrap_or("24h"))
            .map_err(|complaint| eyre!("a bootstrap token's `ttl`: {complaint}"))?;
        let end = now.checked_add(lifetime)?.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let end = token["expires"].as_str().or((!lifetime.is_zero()).then_some(&end));
        let groups = list("groups", &["system:bootstrappers:kubeadm:default-node-token"]).join(",");
        let mut data = Map::new();
        let mut add = |key: &str, value: Option<&str>| {
            data.extend(value.map(|value| (key.to_owned(), BASE64_STANDARD.encode(value).into())));
        };
        add("token-id", Some(id));
        add("token-secret", Some(secret));
        add("description", token["description"].as_str());
        add("expiration", end);
        add("auth-extra-groups", Some(groups.as_str()).filter(|groups| !groups.is_empty()));
        for usage in list("usages", &["signing", "authentication"]) {
            add(&format!("usage-bootstrap-{usage}"), Some("true"));
        }
        Result::<_>::Ok(Some(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": "kube-system", "name": format!("{TOKEN_PREFIX}{id}")},
            "type": "bootstrap.kubernetes.io/token",
            "data": data,
        })))
    };
    let tokens = init["bootstrapTokens"].as_array().into_iter().flatten();
    tokens.map(secret).filter_map(Result::transpose).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::{Authority, Roots};
    use crate::render::stored::object;

    #[test]
    fn objects_trust_the_new_ca_and_bundles_both() {
        let [old, new] = [(); 2].map(|()| Authority::generate("kubernetes").unwrap().credential);
        let [old_roots, new_roots] =
            [&old, &new].map(|ca| Roots::from_iter([("ca.crt".to_owned(), ca.cert.clone())]));
        let reissuer = Reissuer::new(&old_roots, &new_roots).unwrap();
        let apply = |key: &str, value| rekeyed(&reissuer, &format!("/registry/{key}"), value);
        let holding = |pem: &str| object(&[(&[1, 1], b"name"), (&[2, 2, 2], pem.as_bytes())]);
        assert_eq!(apply("configmaps/a/b", holding(&old.cert)), Some(holding(&new.cert)));
        let both = format!("{}{}", old.cert, new.cert);
        assert_eq!(
            apply("mutatingwebhookconfigurations/a", holding(&old.cert)),
            Some(holding(&both))
        );
        let service =
            |pem: &str| json!({"caBundle": BASE64_STANDARD.encode(pem)}).to_string().into();
        assert_eq!(
            apply("apiregistration.k8s.io/apiservices/a", service(&old.cert)),
            Some(service(&both))
        );
        assert_eq!(apply("secrets/kube-system/bootstrap-token-abcdef", holding("")), None);
    }

    #[test]
    fn a_token_lasts_a_day_unless_it_says_otherwise() {
        let init = json!({"bootstrapTokens": [{"token": "a.b"}, {"token": "c.d", "ttl": "0"}]});
        let secrets = bootstrap_secrets(&init, Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!(
            secrets[0]["data"]["expiration"],
            BASE64_STANDARD.encode("1970-01-02T00:00:00Z")
        );
        assert_eq!(secrets[1]["data"].get("expiration"), None);
    }
}
