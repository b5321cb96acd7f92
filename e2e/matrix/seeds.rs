//! A seeded cluster is an ordinary one, and shares no secret with another.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::{Value, json};

use crate::support::{Cluster, assert_contains, eventually, sorted_lines};

/// What tells any two clusters apart.
const IDENTITY: [&str; 8] = [
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"\d{4}-\d\d-\d\dT[\d:.]+Z",
    r#""resourceVersion":"\d+""#,
    r"-----BEGIN CERTIFICATE-----[^-]*|[A-Za-z0-9+/]{100,}=*|[0-9a-f]{32,}",
    r"\b(172\.\d+|192\.168|10\.244)\.\d+\.\d+",
    r"(kube-api-access|kube-dns|kube-proxy|kindnet|-[a-z0-9]{8,10})-[b-df-hj-np-tv-z24-9]{5}\b",
    r#"(bootstrap-token-|jws-kubeconfig-)\w{6}(":"[^"]*)?"#,
    r#""(token-id|token-secret|expiration)":"[^"]*""#,
];

fn items(cluster: &Cluster, resources: &str) -> Vec<Value> {
    let mut list = cluster.kubectl("get --all-namespaces --output json").arg(resources).json();
    serde_json::from_value(list["items"].take()).unwrap()
}

/// Drops what tells only in which order things happened, and so differs between ordinary clusters.
fn without_history(mut object: Value) -> Value {
    // It counts whether the pods became ready together or in turn.
    if object["kind"] == "EndpointSlice" {
        object["metadata"]["generation"].take();
    }
    if let Some(Value::Array(conditions)) = object.pointer_mut("/status/conditions") {
        conditions.sort_by_key(|condition| condition["type"].to_string());
    }
    object
}

/// One line for each object but events.
fn objects(cluster: &Cluster) -> Vec<String> {
    let resources = cluster.kubectl("api-resources --verbs list --output name").ok();
    let resources: Vec<_> = resources.lines().filter(|name| !name.starts_with("events")).collect();
    let identity = Regex::new(&IDENTITY.join("|")).unwrap();
    let mut lines: Vec<_> = items(cluster, &resources.join(","))
        .into_iter()
        .map(|object| identity.replace_all(&without_history(object).to_string(), "*").into_owned())
        .collect();
    lines.sort();
    lines
}

/// With every pod ready, the static ones included.
fn settled_objects(cluster: &Cluster) -> Vec<String> {
    let mut last = Vec::new();
    eventually("the cluster to settle", || {
        cluster.kubectl("wait pods --all --all-namespaces --for condition=Ready").attempt()?;
        let pods = cluster
            .kubectl("get pods --namespace kube-system --selector tier=control-plane -o name");
        crate::support::same(pods.ok().lines().count(), 4)?;
        let before = std::mem::replace(&mut last, objects(cluster));
        if before == last { Ok(before) } else { Err("it still changes".to_owned()) }
    })
}

/// Only a seed writes several objects in one revision.
fn is_seeded(cluster: &Cluster) -> bool {
    let all = items(cluster, "clusterroles,clusterrolebindings");
    let revisions: BTreeSet<_> =
        all.iter().map(|o| o["metadata"]["resourceVersion"].as_str()).collect();
    revisions.len() < all.len()
}

fn seeds(cluster: &Cluster) -> String {
    cluster.docker("volume ls --quiet --filter label=io.kindrs.seed").ok()
}

fn assert_refuses(cluster: &Cluster, stranger: &Cluster) {
    let review = |by: &Cluster, token: &str| {
        let review = json!({
            "apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token},
        });
        let answer =
            by.kubectl("create --filename - --output json").stdin(review.to_string()).json();
        answer["status"]["authenticated"] == true
    };
    // A seeded account.
    let token = stranger.kubectl("create token job-controller --namespace kube-system").ok();
    assert_eq!([stranger, cluster].map(|by| review(by, &token)), [true, false]);

    let call = |to: &Cluster| {
        let server = to.kubectl("config view --minify --output jsonpath={..server}").ok();
        stranger.kubectl("get --raw /api --insecure-skip-tls-verify --server").arg(server)
    };
    call(stranger).ok();
    assert_contains(&call(cluster).exits(1).stderr, "logged in");
}

#[test]
#[ignore = "part of hack/matrix"]
fn a_seeded_cluster_differs_from_an_ordinary_one_only_in_identity() {
    let (cluster, other) = (Cluster::reserve("seeds"), Cluster::reserve("seeds-other"));
    cluster.docker("volume rm").words(&seeds(&cluster)).output();
    other.kindrs("build cache --image").arg(crate::support::node_image()).ok();
    let good = seeds(&cluster);
    assert_eq!(sorted_lines(&good).len(), 1);

    let key =
        cluster.docker("volume inspect").arg(&good).json()[0]["Labels"]["io.kindrs.seed"].take();
    cluster.docker("volume rm").arg(&good).ok();
    let label = format!("io.kindrs.seed={}", key.as_str().unwrap());
    let damaged = "volume create kindrs-cache-0-seed --label io.kindrs.seed.objects=H4sI --label";
    cluster.docker(damaged).arg(label).ok();
    cluster.creation("kindrs", "").ok();
    cluster.check("a damaged seed is a miss, and is made anew", || {
        let made = seeds(&cluster);
        assert!(!is_seeded(&cluster));
        assert!(made.lines().count() == 1 && !made.contains("-0-"), "{made}");
        assert_contains(&cluster.kindrs("doctor").output().stdout, "a seed for");
        assert_contains(&cluster.kindrs("prune --dry-run").ok(), &made);
    });
    let ordinary = settled_objects(&cluster);
    cluster.kindrs("delete cluster").ok();

    cluster.creation("kindrs", "").ok();
    cluster.check("every object is the same", || {
        assert!(is_seeded(&cluster));
        let seeded = settled_objects(&cluster);
        let only = |these: &[String], those: &[String]| -> Vec<String> {
            these.iter().filter(|line| !those.contains(line)).cloned().collect()
        };
        let (lost, new) = (only(&ordinary, &seeded), only(&seeded, &ordinary));
        for kind in ["ClusterRole", "FlowSchema", "ServiceAccount", "Node", "Pod", "Secret"] {
            assert_contains(&ordinary.concat(), &format!(r#""kind":"{kind}","metadata""#));
        }
        assert!(seeded == ordinary, "ordinary:\n{}\nseeded:\n{}", lost.join("\n"), new.join("\n"));
    });
    other.creation("kindrs", "").ok();
    cluster.check("two from one seed share no UID, and refuse each other's credentials", || {
        assert!(is_seeded(&other));
        let uids = |cluster: &Cluster| -> BTreeSet<String> {
            let all = items(cluster, "namespaces,clusterroles,serviceaccounts,flowschemas");
            all.iter().map(|object| object["metadata"]["uid"].to_string()).collect()
        };
        assert!(uids(&cluster).is_disjoint(&uids(&other)));
        assert_refuses(&cluster, &other);
        assert_refuses(&other, &cluster);
    });
}
