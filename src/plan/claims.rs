//! Which volumes have their data on nodes that are to go.

use std::path::Path;

use k8s_openapi::api::core::v1::{
    Node, NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim, Pod,
};
use kube::ResourceExt;

use crate::base::error::{Hint, Result, eyre};

/// The objects of a cluster that tell where its data is.
#[derive(Default)]
pub struct Storage {
    pub volumes: Vec<PersistentVolume>,
    pub claims: Vec<PersistentVolumeClaim>,
    pub pods: Vec<Pod>,
    pub staying: Vec<Node>,
    pub leaving: Vec<Leaving>,
}

pub struct Leaving {
    pub node: Node,
    /// The directories that outlast the node: host mounts, and the one that all nodes share.
    pub lasting: Vec<String>,
}

/// A volume with data on a node that is to go.
pub struct AtRisk<'a> {
    pub volume: &'a PersistentVolume,
    /// The volume's claim, or `None` if it is retained without one.
    pub claim: Option<&'a PersistentVolumeClaim>,
    pub node: String,
    /// Whether no other node could serve it.
    pub is_pinned: bool,
}

impl Storage {
    pub fn at_risk(&self) -> Vec<AtRisk<'_>> {
        self.volumes.iter().filter_map(|volume| self.risk_to(volume)).collect()
    }

    /// Refuses to lose any data.
    pub fn check(&self) -> Result<()> {
        let line = |risk: &AtRisk| format!("\n- {} on {}", risk.title(), risk.node);
        let lines: String = self.at_risk().iter().map(line).collect();
        if lines.is_empty() {
            return Ok(());
        }
        Err(eyre!("data would go with its node:{lines}")
            .hint("copy what you need; --delete-volumes then deletes these with the nodes"))
    }

    fn risk_to<'a>(&'a self, volume: &'a PersistentVolume) -> Option<AtRisk<'a>> {
        let spec = volume.spec.as_ref()?;
        let uid = spec.claim_ref.as_ref()?.uid.as_ref()?;
        let claim = self.claims.iter().find(|claim| claim.metadata.uid.as_ref() == Some(uid));
        let is_wanted = match claim {
            // The claim of an ephemeral volume ends with its pod.
            Some(claim) => claim.owner_references().iter().all(|owner| owner.kind != "Pod"),
            None => spec.persistent_volume_reclaim_policy.as_deref() != Some("Delete"),
        };
        let local_path = spec.local.as_ref().map(|source| &source.path);
        let path = local_path.or(spec.host_path.as_ref().map(|source| &source.path));
        if !is_wanted || (path.is_none() && spec.csi.is_none()) {
            return None;
        }
        let selector = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
        let serves = |node: &Node| {
            selector.is_none_or(|it| it.node_selector_terms.iter().any(|term| selects(term, node)))
        };
        let is_pinned = !self.staying.iter().any(serves);
        let holds_data = |Leaving { node, lasting }: &&Leaving| {
            let lasts =
                |path: &String| lasting.iter().any(|root| Path::new(path).starts_with(root));
            // A directory that any node may serve has its data where its pods run.
            let is_used_there = || {
                let mut users = claim.into_iter().flat_map(|claim| self.users_of(claim));
                path.is_some() && users.any(|pod| node_of(pod) == node.metadata.name.as_deref())
            };
            serves(node) && !path.is_some_and(lasts) && (is_pinned || is_used_there())
        };
        let node = self.leaving.iter().find(holds_data)?.node.name_any();
        Some(AtRisk { volume, claim, node, is_pinned })
    }

    fn users_of<'a>(&'a self, claim: &'a PersistentVolumeClaim) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().filter(|pod| uses(pod, claim))
    }
}

impl AtRisk<'_> {
    pub fn title(&self) -> String {
        match self.claim {
            Some(claim) => {
                format!("the claim {}/{}", claim.namespace().unwrap_or_default(), claim.name_any())
            }
            None => format!("the retained volume {}", self.volume.name_any()),
        }
    }
}

pub fn uses(pod: &Pod, claim: &PersistentVolumeClaim) -> bool {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let mut sources = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref());
    pod.metadata.namespace == claim.metadata.namespace
        && sources.any(|source| source.claim_name == claim.name_any())
}

pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

fn selects(term: &NodeSelectorTerm, node: &Node) -> bool {
    let mut labels = term.match_expressions.iter().flatten();
    let mut fields = term.match_fields.iter().flatten();
    labels.all(|rule| meets(rule, node.labels().get(&rule.key)))
        && fields.all(|rule| meets(rule, node.metadata.name.as_ref()))
}

fn meets(rule: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(values.first()));
    let is_listed = value.is_some_and(|value| values.contains(value));
    match rule.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Returns what is at risk when node `a` goes and `b` stays, after this change to a claim on `a`.
    fn risk(patch: Value) -> Option<(String, bool)> {
        let mut all = json!({
            "volume": {"metadata": {"name": "pv"}, "spec": {
                "claimRef": {"uid": "1"},
                "persistentVolumeReclaimPolicy": "Delete",
                "local": {"path": "/var/data"},
                "nodeAffinity": on("In", &["a"]),
            }},
            "claim": {"metadata": {"namespace": "shop", "name": "db", "uid": "1"}},
            "pod": {"metadata": {"namespace": "shop"}, "spec": {
                "nodeName": "a",
                "containers": [],
                "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "db"}}],
            }},
        });
        json_patch::merge(&mut all, &patch);
        let node = |name: &str| {
            from_value(json!({"metadata": {"name": name, "labels": {"host": name}}})).unwrap()
        };
        let storage = Storage {
            volumes: vec![from_value(all["volume"].take()).unwrap()],
            claims: Vec::from_iter(from_value::<Option<_>>(all["claim"].take()).unwrap()),
            pods: Vec::from_iter(from_value::<Option<_>>(all["pod"].take()).unwrap()),
            staying: vec![node("b")],
            leaving: vec![Leaving { node: node("a"), lasting: vec!["/mnt/host".into()] }],
        };
        storage.at_risk().first().map(|risk| (risk.title(), risk.is_pinned))
    }

    fn on(operator: &str, values: &[&str]) -> Value {
        let rule = json!({"key": "host", "operator": operator, "values": values});
        json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}})
    }

    fn volume(spec: Value) -> Value {
        json!({"volume": {"spec": spec}})
    }

    #[test]
    fn data_on_a_leaving_node_is_at_risk() {
        let claim = |is_pinned| Some(("the claim shop/db".to_owned(), is_pinned));
        assert_eq!(risk(json!({"pod": null})), claim(true));
        assert_eq!(risk(volume(json!({"nodeAffinity": on("NotIn", &["b"])}))), claim(true));
        let driver = json!({"local": null, "csi": {"driver": "d", "volumeHandle": "h"}});
        assert_eq!(risk(volume(driver)), claim(true));
        assert_eq!(risk(volume(json!({"nodeAffinity": null}))), claim(false));
        let mut retained = volume(json!({"persistentVolumeReclaimPolicy": "Retain"}));
        retained["claim"] = Value::Null;
        assert_eq!(risk(retained), Some(("the retained volume pv".to_owned(), true)));
    }

    #[test]
    fn data_that_is_elsewhere_or_unwanted_is_not() {
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "2"});
        for patch in [
            volume(json!({"nodeAffinity": on("In", &["b"])})),
            volume(json!({"local": {"path": "/mnt/host/db"}})),
            volume(json!({"local": null, "nfs": {"server": "s", "path": "/"}})),
            volume(json!({"claimRef": null})),
            json!({"volume": {"spec": {"nodeAffinity": null}}, "pod": {"spec": {"nodeName": "b"}}}),
            json!({"claim": null}),
            json!({"claim": {"metadata": {"ownerReferences": [owner]}}}),
        ] {
            assert_eq!(risk(patch.clone()), None, "{patch}");
        }
    }
}
