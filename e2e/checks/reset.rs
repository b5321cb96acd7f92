//! What tests do to a cluster that has the project of `support/project.rs`, and whether a reset undoes it.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::support::{Cluster, Pod, claim, deployment, service, thing};

/// Every object and every file of a volume, without what says only how it runs now.
pub fn state(cluster: &Cluster) -> BTreeMap<String, Value> {
    let types = cluster.kubectl("api-resources --verbs list --output name").ok();
    let passing = ["events", "componentstatuses", "endpoints", "leases"];
    let types: Vec<_> =
        types.lines().filter(|name| !passing.iter().any(|start| name.starts_with(start))).collect();
    let mut list =
        cluster.kubectl("get --all-namespaces --output json").arg(types.join(",")).json();
    let mut state = BTreeMap::new();
    for object in list["items"].as_array_mut().unwrap() {
        let mut noise = json!({"metadata": {"resourceVersion": null}});
        match object["kind"].as_str().unwrap() {
            "Pod"
                if !object["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null() =>
            {
                continue;
            }
            "Pod" => {
                noise = json!({"metadata": {"resourceVersion": null, "uid": null, "generation": null}, "status": null})
            }
            // At each boot a node gets its addresses from the engine, and a machine ID from its image.
            "Node" => {
                let boot = json!({"machineID": null, "systemUUID": null});
                noise["status"] =
                    json!({"conditions": null, "images": null, "addresses": null, "nodeInfo": boot})
            }
            "Deployment" | "ReplicaSet" | "DaemonSet" => {
                noise = json!({"metadata": {"resourceVersion": null, "generation": null}, "status": null});
            }
            _ => {}
        }
        json_patch::merge(object, &noise);
        let name = format!(
            "{} {} {}",
            object["kind"], object["metadata"]["namespace"], object["metadata"]["name"]
        );
        state.insert(name, object.take());
    }
    let files = r"shopt -s nullglob; for volume in /var/local-path-*/pvc-*; do
        find $volume -printf '%p %y %m %U %G %l\n' -type f -exec sha256sum {} + | sort; done";
    for node in cluster.node_names().split_whitespace() {
        state.insert(format!("the volumes of {node}"), cluster.on_node(node, files).ok().into());
    }
    state
}

#[track_caller]
pub fn assert_state(cluster: &Cluster, wanted: &BTreeMap<String, Value>, after: &str) {
    let found = state(cluster);
    let names = wanted.keys().chain(found.keys().filter(|name| !wanted.contains_key(*name)));
    let differing = names.filter(|name| found.get(*name) != wanted.get(*name));
    let describe = |name: &String| match (wanted.get(name), found.get(name)) {
        (Some(wanted), Some(found)) => format!("{name}: {}", json_patch::diff(wanted, found)),
        (_, found) => format!("{name} is {}", if found.is_some() { "new" } else { "missing" }),
    };
    let differences: Vec<_> = differing.map(describe).collect();
    assert!(differences.is_empty(), "after {after}:\n{}", differences.join("\n"));
}

fn in_namespace(mut object: Value) -> Value {
    object["metadata"]["namespace"] = "test".into();
    object
}

/// Leaves what a namespace's deletion would not get past, and takes a fixed address and fixed ports.
pub fn make_a_mess(cluster: &Cluster) {
    let mut definition = cluster.kubectl("get crd things.example.test --output json").json();
    let names = json!({"group": "other.test", "names": {"kind": "Bit", "plural": "bits", "singular": null, "listKind": null}});
    json_patch::merge(&mut definition["spec"], &names);
    definition["metadata"] = json!({"name": "bits.other.test"});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "test"}});
    let account =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "own"}});
    cluster.apply(&[namespace, definition, in_namespace(account)]);
    let stubborn =
        json!({"command": ["sh", "-c", "trap '' TERM; httpd -p 18080 -h /www; exec sleep 4242"]});
    let spec = json!({"hostNetwork": true, "terminationGracePeriodSeconds": 600, "serviceAccountName": "own"});
    let mapped = json!({"ports": [{"containerPort": 8080, "hostPort": 18081}]});
    cluster.start(&[
        Pod::named("test/stubborn").container(stubborn).container(json!({"ports": null})).spec(spec).build(),
        Pod::named("test/mapped").container(mapped).spec(json!({"serviceAccountName": "own"})).build(),
        in_namespace(service("mapped", json!({"type": "NodePort", "clusterIP": "10.96.7.7", "ports": [{"port": 80, "nodePort": 30777}]}))),
    ]);
    let bit = json!({"apiVersion": "other.test/v1", "kind": "Bit", "metadata": {"name": "stuck", "finalizers": ["other.test/never"]}});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]});
    let hook = json!({
        "name": "dead.other.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
        "clientConfig": {"service": {"namespace": "test", "name": "absent"}},
    });
    let hooks = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "dead"}, "webhooks": [hook]});
    cluster
        .kubectl("patch configmap note --patch")
        .arg(json!({"data": {"text": "edited"}}).to_string())
        .ok();
    cluster.apply(&[in_namespace(bit), hooks]);
}

const CHANGES: [&str; 27] = [
    "create namespace extra-N",
    "create configmap extra-N --from-literal a=b",
    "create secret generic extra-N --from-literal a=b",
    "create clusterrolebinding extra-N --clusterrole view --user nobody",
    "create service nodeport extra-N --tcp 80",
    "create quota extra-N --hard pods=0",
    "label nodes --all extra=N --overwrite",
    "taint nodes --all extra=N:NoSchedule --overwrite",
    "cordon --selector kubernetes.io/os=linux",
    "label pods --all extra=N --overwrite",
    "label pods --all app-",
    "annotate namespace default extra=N --overwrite",
    "annotate thing first extra=N --overwrite",
    "annotate secret --namespace things webhook extra=N --overwrite",
    "scale deployment --namespace web web --replicas N",
    "set env deployment/db EXTRA=N",
    "delete configmap note",
    "delete clusterrole view",
    "delete service db",
    "delete job migrate",
    "delete pods --selector app=db --wait=false",
    "delete deployment/db pvc/db --wait=false",
    "delete namespace web --wait=false",
    "delete crd things.example.test --wait=false",
    "delete validatingwebhookconfiguration things",
    "delete serviceaccount default",
    "delete pods --namespace kube-system --selector k8s-app=kube-dns --wait=false",
];

const WRITES: [&str; 5] = [
    "echo N >/data/rows",
    "rm -f /data/rows",
    "mkdir -p /data/a/N; echo x >/data/a/N/'new file'",
    "chmod 600 /data/rows",
    "rm -f /data/rows; ln -s /etc/passwd /data/rows",
];

/// Makes `count` random changes, resets, and compares, for each seed. A change may fail after another.
pub fn random_changes_are_undone(cluster: &Cluster, seeds: std::ops::Range<u64>, count: usize) {
    let baseline = state(cluster);
    for seed in seeds {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut done = Vec::new();
        for _ in 0..count {
            let number = random.gen_range(0..4).to_string();
            let name = format!("extra-{number}");
            let (words, command) = match random.gen_range(0..10) {
                0 => {
                    let script = WRITES.choose(random).unwrap().replace('N', &number);
                    (script.clone(), cluster.in_db(&script))
                }
                1 => {
                    let pod = Pod::named(&name).with_claim(&name).build();
                    let objects = [
                        vec![claim(&name, json!({})), pod],
                        vec![deployment(&name, 2)],
                        vec![thing(&name, "green")],
                    ];
                    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects.choose(random)});
                    (
                        list.to_string(),
                        cluster
                            .kubectl("apply --validate=false --filename -")
                            .stdin(list.to_string()),
                    )
                }
                _ => {
                    let words =
                        CHANGES.choose(random).unwrap().replace("=N", &format!("={number}"));
                    let words = words
                        .replace("-N", &format!("-{number}"))
                        .replace(" N", &format!(" {number}"));
                    (words.clone(), cluster.kubectl(&words))
                }
            };
            done.extend(command.attempt().ok().map(|_| words));
        }
        // Controllers are at any point of their answer.
        std::thread::sleep(std::time::Duration::from_millis(random.gen_range(0..2000)));
        let after = format!("seed {seed}: {done:#?}");
        assert!(state(cluster) != baseline, "nothing has changed after {after}");
        let log = cluster.kindrs("reset --yes --wait 90s -v 1").attempt();
        log.unwrap_or_else(|error| panic!("{error}\nafter {after}"));
        assert_state(cluster, &baseline, &after);
        cluster.assert_project_works("rows");
    }
}
