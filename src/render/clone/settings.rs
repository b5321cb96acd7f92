//! A node's static pods and kubelet settings, as its clone gets them: with every edit, under the clone's
//! names and addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::names::Names;
use crate::base::error::{Result, WrapErr};
use crate::base::yaml;
use crate::config::{NodeSpec, Role};
use crate::render::edits::migrated;
use crate::render::paths::{ADDRESSES, KUBELET_CONFIG, MANIFESTS};
use crate::render::{FileSet, components};

/// The script `kubeadm-start` puts what is below this in the place of kubeadm's own files.
const INHERITED: &str = "/kind/kindrs/inherited";
const KUBELET_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
pub const KUBELET_FILES: [&str; 3] =
    [KUBELET_CONFIG, "/var/lib/kubelet/instance-config.yaml", KUBELET_FLAGS];
/// The files that say which addresses a node has had.
pub(super) const ADDRESS_RECORDS: [&str; 3] = ["/kind/old-ipv4", "/kind/old-ipv6", ADDRESSES];

/// The texts of some of a saved node's files, by path.
pub type SavedFiles = BTreeMap<String, String>;

/// A node of a clone.
pub struct Heir<'a> {
    pub node: &'a NodeSpec,
    pub names: &'a Names,
    pub addresses: &'a [IpAddr],
    /// The kubeadm config for its first start.
    pub bootstrap: &'a [Value],
}

impl Heir<'_> {
    pub fn files(&self, saved: &SavedFiles) -> Result<FileSet> {
        let mut files = BTreeMap::new();
        for pod in components::ALL.into_iter().chain(["etcd"]) {
            let path = format!("{MANIFESTS}/{pod}.yaml");
            let was_taken_out = self.node.role == Role::ControlPlane
                && components::CONTROLLERS.contains(&pod)
                && !saved.contains_key(&format!("{MANIFESTS}/.{pod}.yaml"));
            let text = match saved.get(&path) {
                Some(text) if pod == "etcd" => {
                    self.in_etcd(&self.with_new_addresses(text, saved)?)?
                }
                Some(text) if pod == components::MANAGER => {
                    self.in_manager(&self.with_new_addresses(&migrated(text), saved)?)?
                }
                Some(text) => self.with_new_addresses(text, saved)?,
                // An empty file has the script remove kubeadm's.
                None if was_taken_out => String::new(),
                None => continue,
            };
            files.insert(path, text);
        }
        for (path, text) in KUBELET_FILES.iter().filter_map(|path| saved.get_key_value(*path)) {
            let text = match path.as_str() {
                KUBELET_CONFIG => {
                    self.in_kubelet_config(text).wrap_err_with(|| format!("cannot read {path}"))?
                }
                KUBELET_FLAGS => self.in_kubelet_flags(&self.with_new_addresses(text, saved)?)?,
                _ => text.clone(),
            };
            files.insert(path.clone(), text);
        }
        files.retain(|path, _| !self.node.is_mounted(path));
        let staged =
            |(path, text): (String, String)| (format!("{INHERITED}{path}"), (0o600, text.into()));
        Ok(files.into_iter().map(staged).collect())
    }

    fn document(&self, kind: &str) -> &Value {
        self.bootstrap.iter().find(|document| document["kind"] == kind).unwrap_or(&Value::Null)
    }

    /// Replaces the original's host names and addresses, as an image's entrypoint does for a new
    /// address.
    fn with_new_addresses(&self, text: &str, saved: &SavedFiles) -> Result<String> {
        let records = ADDRESS_RECORDS.iter().filter_map(|path| saved.get(*path));
        let successor = |old: &str| {
            let is_v4 = old.parse::<IpAddr>().ok()?.is_ipv4();
            Some((old.to_owned(), self.addresses.iter().find(|new| new.is_ipv4() == is_v4)?))
        };
        let moves: BTreeMap<_, _> =
            records.flat_map(|record| record.split_whitespace()).filter_map(successor).collect();
        let text = self.names.in_urls(text);
        if moves.is_empty() {
            return Ok(text);
        }
        let olds: Vec<_> = moves.keys().map(|old| regex::escape(old)).collect();
        let any = Regex::new(&format!(r"(?-u:\b)(?:{})(?-u:\b)", olds.join("|")))?;
        Ok(any.replace_all(&text, |found: &Captures<'_>| moves[&found[0]].to_string()).into_owned())
    }

    /// Rewrites etcd's flags so that the clone's members start a new etcd cluster together.
    fn in_etcd(&self, manifest: &str) -> Result<String> {
        let arguments = &self.document("ClusterConfiguration")["etcd"]["local"]["extraArgs"];
        let member = |member: &str| {
            let (name, url) = member.split_once('=').unwrap_or((member, ""));
            format!("{}={url}", self.names.node(name).as_deref().unwrap_or(name))
        };
        edit_flags(manifest, |flag, value| match flag {
            "name" => self.names.node(value),
            "initial-cluster" => argument(arguments, flag)
                .or_else(|| Some(value.split(',').map(member).collect::<Vec<_>>().join(","))),
            "initial-cluster-state" | "initial-advertise-peer-urls" => argument(arguments, flag),
            _ => None,
        })
    }

    /// Sets the controller manager's `--cluster-name`, unless the user has changed it.
    fn in_manager(&self, manifest: &str) -> Result<String> {
        let cluster = self.document("ClusterConfiguration");
        let own = argument(&cluster["controllerManager"]["extraArgs"], "cluster-name")
            .or_else(|| cluster["clusterName"].as_str().map(str::to_owned));
        edit_flags(manifest, |flag, value| {
            own.clone().filter(|_| flag == "cluster-name" && value == self.names.original)
        })
    }

    fn in_kubelet_flags(&self, flags: &str) -> Result<String> {
        edit_flags(flags, |flag, value| match flag {
            "hostname-override" => self.names.node(value),
            "provider-id" => self.names.provider(value),
            _ => None,
        })
    }

    /// The clone may be on another host, which may demand settings that the original's did not.
    fn in_kubelet_config(&self, text: &str) -> Result<String> {
        let saved = yaml::documents(text)?.pop().unwrap_or_default();
        let own = self.document("KubeletConfiguration");
        let mut config = saved.clone();
        let mut demand = |patch: Value| json_patch::merge(&mut config, &patch);
        if own["oomScoreAdj"].as_i64() > saved["oomScoreAdj"].as_i64() {
            demand(json!({"oomScoreAdj": own["oomScoreAdj"]}));
        }
        if own["failCgroupV1"] == false {
            demand(json!({"failCgroupV1": false}));
        }
        if own["featureGates"]["KubeletInUserNamespace"] == true {
            demand(json!({"featureGates": {"KubeletInUserNamespace": true}}));
        }
        if config == saved { Ok(text.to_owned()) } else { yaml::to_string(&config) }
    }
}

/// kubeadm's `extraArgs` are a map in v1beta3, and a list in v1beta4.
fn argument(arguments: &Value, name: &str) -> Option<String> {
    let listed = arguments.as_array().and_then(|all| all.iter().rfind(|one| one["name"] == name));
    listed.map_or(&arguments[name], |one| &one["value"]).as_str().map(str::to_owned)
}

/// Gives each `--flag=value` the value that `change` has for it, if it has one. All else keeps its
/// bytes.
fn edit_flags(text: &str, change: impl Fn(&str, &str) -> Option<String>) -> Result<String> {
    let replace = |found: &Captures<'_>| {
        format!("--{}={}", &found[1], change(&found[1], &found[2]).as_deref().unwrap_or(&found[2]))
    };
    Ok(Regex::new(r#"--([a-z-]+)=([^ \t\r\n"']*)"#)?.replace_all(text, replace).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_stay_and_the_node_becomes_the_clones() {
        let etcd = |node: &str, address: &str, members: &str, state: &str| {
            format!(
                "# mine\n- --name={node}\n- --listen-peer-urls=https://{address}:2380\n- --mine=172.18.0.22\n\
                 - --initial-cluster={node}=https://{node}:2380{members}\n- --initial-cluster-state={state}\n"
            )
        };
        let flags = |cluster: &str, address: &str| {
            format!(
                "A=\"--node-ip={address} --provider-id=kind://docker/{cluster}/{cluster}-control-plane --v=4\""
            )
        };
        let saved = SavedFiles::from([
            ("/kind/old-ipv4".into(), "172.18.0.2".into()),
            (
                format!("{MANIFESTS}/etcd.yaml"),
                etcd("kind-control-plane", "172.18.0.2", ",gone=x", "existing"),
            ),
            (
                format!("{MANIFESTS}/kube-controller-manager.yaml"),
                "--cluster-name=kind --mine=kind".into(),
            ),
            (KUBELET_FLAGS.into(), flags("kind", "172.18.0.2")),
            (KUBELET_CONFIG.into(), "maxPods: 7 # mine\n".into()),
        ]);
        let members = "my-kind-control-plane=https://my-kind-control-plane:2380";
        let arguments = json!([
            {"name": "initial-cluster", "value": members},
            {"name": "initial-cluster-state", "value": "new"},
        ]);
        let spec = crate::config::load(None, &Default::default()).unwrap().spec;
        let heir = Heir {
            node: &spec.nodes[0],
            names: &Names::for_tests(),
            addresses: &["172.18.0.9".parse().unwrap()],
            bootstrap: &[
                json!({"kind": "ClusterConfiguration", "clusterName": "my-kind", "etcd": {"local": {"extraArgs": arguments}}}),
            ],
        };
        let files = heir.files(&saved).unwrap();
        let file =
            |path: &str| String::from_utf8(files[&format!("{INHERITED}{path}")].1.clone()).unwrap();
        assert_eq!(
            file(&format!("{MANIFESTS}/etcd.yaml")),
            etcd("my-kind-control-plane", "172.18.0.9", "", "new")
        );
        assert_eq!(
            file(&format!("{MANIFESTS}/kube-controller-manager.yaml")),
            "--cluster-name=my-kind --mine=kind"
        );
        assert_eq!(file(&format!("{MANIFESTS}/kube-scheduler.yaml")), "");
        assert_eq!(file(KUBELET_FLAGS), flags("my-kind", "172.18.0.9"));
        assert_eq!(file(KUBELET_CONFIG), saved[KUBELET_CONFIG]);
    }
}
