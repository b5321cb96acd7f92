//! Telling a user's edits from what a program wrote.

use serde_json::{Map, Value, json};

use super::paths::MANAGER_LOGIN;
use crate::base::error::{Result, eyre};
use crate::base::yaml;

/// Returns the merge patch that holds what `current` has and no base has, and that removes what
/// every base has and `current` lacks. Each base is one form that the document may have had before
/// any edit.
pub fn between(bases: &[&Value], current: &Value) -> Option<Value> {
    if bases.contains(&current) {
        return None;
    }
    let Value::Object(fields) = current else { return Some(current.clone()) };
    let mut patch = Map::new();
    for (key, value) in fields {
        let inner: Vec<_> = bases.iter().filter_map(|base| base.get(key)).collect();
        patch.extend(between(&inner, value).map(|edit| (key.clone(), edit)));
    }
    for key in bases.first().and_then(|base| base.as_object()).into_iter().flat_map(Map::keys) {
        if !fields.contains_key(key) && bases.iter().all(|base| base.get(key).is_some()) {
            patch.insert(key.clone(), Value::Null);
        }
    }
    (!patch.is_empty()).then_some(patch.into())
}

/// Returns each value that a merge patch sets or removes, after the keys that lead to it.
pub fn leaves(patch: &Value) -> Vec<(Vec<&str>, &Value)> {
    let Value::Object(fields) = patch else { return vec![(Vec::new(), patch)] };
    let mut all = Vec::new();
    for (key, inner) in fields {
        let below = leaves(inner).into_iter();
        all.extend(below.map(|(keys, value)| ([vec![key.as_str()], keys].concat(), value)));
    }
    all
}

/// Returns the one document of a YAML file.
pub fn document(text: &str) -> Result<Value> {
    yaml::documents(text)?.into_iter().next().ok_or_else(|| eyre!("it is empty"))
}

/// Returns the flags and fields by which a static pod differs from every one of kubeadm's `bases`.
pub fn of_static_pod(bases: &[Value], current: &Value) -> Vec<String> {
    let bases: Vec<_> = bases.iter().map(comparable).collect();
    let patch = between(&bases.iter().collect::<Vec<_>>(), &comparable(current));
    // etcd's manifest may be an earlier kubeadm's, as an upgrade leaves it while its version stays.
    let is_etcd = current["metadata"]["name"] == "etcd";
    let name = |(keys, value): (Vec<&str>, &Value)| match keys[..] {
        ["flags", "--etcd-servers"] => None,
        // kindrs takes this out when a second control plane joins.
        ["flags", "--leader-elect"] if value.is_null() => None,
        ["flags", flag] if is_etcd => {
            let is_kubeadms = flag.starts_with("--experimental-") || flag.starts_with("--initial-");
            (!is_kubeadms && !value.is_null()).then(|| flag.to_owned())
        }
        ["flags", flag] => Some(flag.to_owned()),
        // kubeadm mounts each directory of certificates that the node has at the time.
        _ if is_etcd || value.is_null() => None,
        _ => Some(keys[..keys.len().min(3)].join(".")),
    };
    let mut names: Vec<_> = patch.iter().flat_map(leaves).filter_map(name).collect();
    names.dedup();
    names
}

/// Returns a pod without its image, and with maps for its flags and its named lists.
fn comparable(pod: &Value) -> Value {
    let mut spec = pod["spec"].as_object().cloned().unwrap_or_default();
    let containers = spec.remove("containers").unwrap_or_default();
    let mut container = containers[0].as_object().cloned().unwrap_or_default();
    container.remove("image");
    let mut flags = Map::new();
    for word in container.remove("command").iter().filter_map(Value::as_array).flatten() {
        let word = word.as_str().unwrap_or_default();
        let (flag, value) = word.split_once('=').unwrap_or((word, ""));
        if let Value::Array(values) = flags.entry(flag).or_insert(json!([])) {
            values.push(value.into());
        }
    }
    let others = containers.as_array().into_iter().flatten().skip(1);
    spec.insert("containers".into(), others.cloned().collect());
    for list in spec.values_mut().chain(container.values_mut()) {
        let named = |item: &Value| Some((item["name"].as_str()?.to_owned(), item.clone()));
        let by_name = list.as_array().and_then(|items| items.iter().map(named).collect());
        by_name.into_iter().for_each(|items| *list = Value::Object(items));
    }
    json!({"flags": flags, "metadata": pod["metadata"], "spec": spec, "container": container})
}

const KUBELET_FLAGS: &str = "KUBELET_KUBEADM_ARGS=";

/// Returns the flags in the text of `kubeadm-flags.env`.
pub fn kubelet_flags(text: &str) -> Vec<String> {
    let line = text.lines().find_map(|line| line.strip_prefix(KUBELET_FLAGS)).unwrap_or_default();
    line.trim().trim_matches('"').split_whitespace().map(str::to_owned).collect()
}

/// Returns the text of `kubeadm-flags.env` with `edits` replacing the flags of the same name.
pub fn with_kubelet_flags(text: &str, edits: &[String]) -> String {
    let name = |flag: &str| flag.split('=').next().map(str::to_owned);
    let mut flags = kubelet_flags(text);
    flags.retain(|flag| edits.iter().all(|edit| name(edit) != name(flag)));
    format!("{KUBELET_FLAGS}\"{}\"\n", [&flags, edits].concat().join(" "))
}

/// Migrates a static pod that a stored cluster has. Its controller manager may name its kubeconfig
/// through a link that new nodes lack.
pub fn migrated(manifest: &str) -> String {
    manifest.replace("=/kind/kindrs/controllers/manager.conf", &format!("={MANAGER_LOGIN}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_controller_manager_gets_kubeadms_own_kubeconfig() {
        let stored = "- --authorization-kubeconfig=/kind/kindrs/controllers/manager.conf";
        let expected = "- --authorization-kubeconfig=/etc/kubernetes/controller-manager.conf";
        assert_eq!(migrated(stored), expected);
    }

    #[test]
    fn an_edit_differs_from_every_base() {
        let bases = [
            json!({"a": 1, "b": {"c": 1, "d": 1}, "e": 1}),
            json!({"a": 2, "b": {"c": 1, "d": 1}}),
        ];
        let edits = |current| between(&[&bases[0], &bases[1]], &current);
        assert_eq!(edits(json!({"a": 2, "b": {"c": 1, "d": 1}, "e": 1, "f": {}})), None);
        assert_eq!(
            edits(json!({"a": 3, "b": {"c": 1}, "g": {"h": [1]}})),
            Some(json!({"a": 3, "b": {"d": null}, "g": {"h": [1]}}))
        );
    }

    #[test]
    fn a_static_pods_edits_are_named() {
        let pod = |command: &[&str], volumes: &[&str], image: &str| {
            let volumes: Vec<_> = volumes.iter().map(|name| json!({"name": name})).collect();
            let container = json!({"command": command, "image": image});
            json!({"metadata": {"name": "api"}, "spec": {"containers": [container], "volumes": volumes}})
        };
        let bases = [pod(&["api", "--a=1", "--b=1", "--leader-elect=true"], &["ca", "pki"], "1")];
        assert_eq!(of_static_pod(&bases, &pod(&["api", "--b=1", "--a=1"], &["pki"], "2")), [""; 0]);
        assert_eq!(
            of_static_pod(&bases, &pod(&["api", "--a=2", "--c"], &["ca", "pki", "log"], "1")),
            ["--a", "--c", "--b", "spec.volumes.log"]
        );
    }

    #[test]
    fn an_edited_flag_of_the_kubelet_replaces_its_namesake() {
        let text = "KUBELET_KUBEADM_ARGS=\"--a=1 --b=1\"\n";
        assert_eq!(
            with_kubelet_flags(text, &["--a=2".to_owned()]),
            "KUBELET_KUBEADM_ARGS=\"--b=1 --a=2\"\n"
        );
    }
}
