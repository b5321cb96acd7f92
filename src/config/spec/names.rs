//! Rules for names, labels and the other words that end up in host names and flags.

use serde::{Deserialize, Serialize};

use super::node::Role;
use crate::base::error::{Result, eyre};

/// The longest DNS label, and the longest value of the label `kubernetes.io/hostname`.
pub(super) const MAX_NAME: usize = 63;

/// Labels in Kubernetes' own namespaces that a kubelet may set on its node.
const KUBELET_LABELS: &[&str] = &[
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// A name that is safe in host names, labels, URLs and config files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterName(String);

impl ClusterName {
    /// Checks the characters. How long a name may be depends on the cluster's nodes.
    pub fn new(name: &str) -> Result<Self> {
        check_cluster_name(name).map_err(|complaint| eyre!(complaint))?;
        Ok(Self(name.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for ClusterName {
    fn default() -> Self {
        Self("kind".to_owned())
    }
}

impl std::fmt::Display for ClusterName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

fn check_cluster_name(name: &str) -> Result<(), String> {
    // Only the names made from it have to be valid, so it may end in a dash.
    if !name.is_empty() && is_subdomain(&format!("{name}-worker")) {
        return Ok(());
    }
    Err(format!(
        "the cluster name {name:?} cannot start a host name; use lower-case letters, digits, `-` \
         and `.`, with a letter or digit first and on both sides of each dot"
    ))
}

/// Checks an engine's name, which becomes the value of a label, and a part of host names.
pub fn check_engine_name(name: &str) -> Result<(), String> {
    if is_label_word(name) && is_subdomain(name) && name.len() <= 40 {
        return Ok(());
    }
    Err(format!(
        "an engine cannot be named {name:?}; use up to 40 lower-case letters, digits, `-` and `.`"
    ))
}

/// Names the `number`th node of a role, counting from 1.
pub fn node_name(cluster: &ClusterName, role: Role, number: usize) -> String {
    let role = role.name();
    if number == 1 { format!("{cluster}-{role}") } else { format!("{cluster}-{role}{number}") }
}

/// Returns the number that [`node_name`] put in a name.
pub fn node_number(name: &str) -> usize {
    name[name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..].parse().unwrap_or(1)
}

/// Checks the syntax that labels and taints share. `what` is one of those two words.
pub fn check_pair(what: &str, key: &str, value: &str) -> Result<(), String> {
    const RULE: &str =
        "up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";
    let (prefix, name) = key.split_once('/').map_or((None, key), |(a, b)| (Some(a), b));
    if !is_label_word(name) || prefix.is_some_and(|p| p.len() > 253 || !is_subdomain(p)) {
        return Err(format!(
            "{key:?} is not a {what} key; use {RULE}, after an optional prefix like `example.com/`"
        ));
    }
    if !value.is_empty() && !is_label_word(value) {
        return Err(format!("the {what} `{key}` cannot be {value:?}; use {RULE}"));
    }
    Ok(())
}

pub fn check_label(key: &str, value: &str) -> Result<(), String> {
    check_pair("label", key, value)?;
    let prefix = key.split_once('/').map(|(prefix, _)| prefix);
    let prefix = format!(".{}", prefix.unwrap_or_default());
    let reserved = prefix.ends_with(".kubernetes.io") || prefix.ends_with(".k8s.io");
    let open =
        prefix.ends_with(".node.kubernetes.io") || prefix.ends_with(".kubelet.kubernetes.io");
    if reserved && !open && !KUBELET_LABELS.contains(&key) {
        return Err(format!(
            "the kubelet refuses to start with the label `{key}`; use a prefix of your own or \
             `node.kubernetes.io/`, or set it afterwards with `kubectl label node`"
        ));
    }
    Ok(())
}

/// Checks a key or value that is joined into a flag as `key=value,key=value`.
pub fn check_flag_word(word: &str) -> Result<(), String> {
    if word.is_empty() || word.contains(|c: char| matches!(c, ',' | '=') || is_blank(c)) {
        return Err(format!(
            "{word:?} must be one word without `,` or `=`; write each setting as `key: value`"
        ));
    }
    Ok(())
}

pub fn check_image(image: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@+[]".contains(c);
    if image.starts_with(['-', '.', '/', ':', '@']) || !image.chars().all(allowed) {
        return Err(format!("{image:?} is not an image name such as `kindest/node:v1.34.3`"));
    }
    Ok(())
}

pub fn check_search_domain(domain: &str) -> Result<(), String> {
    if domain.contains(|c: char| c == ',' || is_blank(c)) {
        return Err(format!("{domain:?} is not one domain; give each its own item in `dnsSearch`"));
    }
    Ok(())
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || c.is_control()
}

fn is_subdomain(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    text.split('.').all(|part| has_plain_ends(part) && part.chars().all(allowed))
}

fn is_label_word(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    text.len() <= MAX_NAME && has_plain_ends(text) && text.chars().all(allowed)
}

fn has_plain_ends(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain) && text.ends_with(plain)
}
