//! A clone has all that its original had, and none of its keys.

use serde_json::{Value, json};

use crate::checks::true_copies::token_secret;
use crate::support::{
    Cluster, Gate, OWN_HEADER, Pod, assert_contains, claim, eventually, node_image, same,
};

/// etcd then keeps most writes only in its log, as it always does the latest.
const LAZY_ETCD: &str = "
kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  etcd: {local: {extraArgs: {backend-batch-interval: 1h}}}
setup:
- images: [kindrs-test/busybox]
- manifests: [objects.json]
";

const EDITS: &str = r#"
sed -i 's/^maxPods:.*//; $a maxPods: 77' /var/lib/kubelet/config.yaml
sed -i 's/"$/ --node-status-max-images=7"/' /var/lib/kubelet/kubeadm-flags.env
echo '# edited' >>/etc/containerd/config.toml
sed 's/^\(.*\)- kube-scheduler$/&\n\1- --kube-api-burst=77/' /etc/kubernetes/manifests/kube-scheduler.yaml >/root/new
mv /root/new /etc/kubernetes/manifests/kube-scheduler.yaml
echo 'KUBELET_EXTRA_ARGS=--registry-burst=77' >>/etc/default/kubelet
"#;

/// A StatefulSet that is called as the node on which it has to run.
fn namesakes(name: &str) -> Value {
    let pod = Pod::named(name).on(name).container(json!({
        "envFrom": [{"configMapRef": {"name": name}}],
        "env": [{"name": "QUEUE", "value": name}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "token", "mountPath": "/token"}],
    }));
    let pod = pod.spec(json!({"volumes": [{"name": "token", "secret": {"secretName": "token"}}]}));
    let spec = json!({
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod.build()["spec"]},
        "volumeClaimTemplates": [claim("data", json!({}))],
    });
    json!({"apiVersion": "v1", "kind": "List", "items": [
        token_secret(),
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"node": name}},
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": spec},
    ]})
}

#[test]
#[ignore = "part of hack/matrix"]
fn a_clone_has_all_of_its_original_but_the_keys() {
    let original = Cluster::reserve("shop");
    let name = original.node("control-plane");
    let pod = format!("{name}-0");
    original.kindrs("delete snapshot e2e-shop").ok();
    original.empty_setup_cache();
    original.write("objects.json", namesakes(&name).to_string());
    original.write("cluster.yaml", format!("{OWN_HEADER}{LAZY_ETCD}"));
    let created =
        original.kindrs("create cluster --cache --config cluster.yaml --image").arg(node_image());
    let said = created.exits(0).stderr;
    original.check("an entry of the cache holds no key of the cluster that it is from", || {
        assert_contains(&said, "Saved the setup in the cache");
        let all = original.kindrs("get snapshots").ok();
        let entry = all.lines().find(|name| name.starts_with("setup-cache-")).unwrap();
        let label = r#"{{index .Labels "io.kindrs.snapshot.files"}}"#;
        let index = format!("kindrs-snapshot-{entry}");
        let volume = original.docker("volume inspect --format").arg(label).arg(index).ok();
        let keys = "find /etc/kubernetes /kind /var/lib/kubelet/pki -type f -exec grep -h -A2 'BEGIN.*PRIVATE KEY' {} + | awk '/BEGIN/ {n = NR} NR == n + 2'";
        let [token, bootstrap] = original.tokens();
        let texts = [original.on_node("control-plane", keys).ok(), token, bootstrap].join("\n");
        let search = original.docker("run --rm --interactive --network none --entrypoint grep --volume");
        let search = search.arg(format!("{volume}:/v")).arg(node_image()).words("-rlzF -f - /v");
        assert_eq!(search.stdin(texts).exits(1).stdout, "");
        let refusal = original.run("kindrs").words("restore snapshot").arg(entry).exits(1).stderr;
        assert_contains(&refusal, "--from-snapshot");
    });
    original.empty_setup_cache();

    original.in_pod(&pod, "echo orders >/data/file").ok();
    original.on_node("control-plane", EDITS).ok();
    let certificate = original.pki("apiserver.crt");
    original
        .kubectl("create secret generic signed")
        .arg(format!("--from-literal=crt={certificate}"))
        .ok();
    original.kubectl("create configmap last --from-literal n=1").ok();
    original.kubectl("patch configmap last --patch").arg(r#"{"data": {"n": "2"}}"#).ok();
    original.kindrs("create snapshot e2e-shop").ok();
    let clone = Cluster::reserve("copy");
    let cloning = || original.creation_of(&clone, "--from-snapshot e2e-shop");
    original.check("an early interrupt leaves no helper", || {
        let before = original.traces();
        let gate = Gate::before(&original.path("gate.sock"), "/attach");
        let mut interrupted = cloning().env("DOCKER_HOST", &gate.engine).background();
        gate.await_request();
        interrupted.signal("INT");
        std::thread::sleep(std::time::Duration::from_millis(500));
        drop(gate);
        assert_eq!(interrupted.wait(), Some(1));
        assert_eq!(original.traces(), before);
    });
    cloning().ok();

    original.check("only references to nodes change", || {
        let seen = clone.in_pod(&pod, "echo $QUEUE $node $(cat /data/file)").ok();
        assert_eq!(seen, format!("{name} {name} orders"));
        let describe = |of: &Cluster| of.get(&format!("pod {pod}"), ".metadata['uid', 'labels']");
        assert_eq!(describe(&clone), describe(&original));
        assert_eq!(clone.get(&format!("pod {pod}"), ".spec.nodeName"), clone.node("control-plane"));
        assert_eq!(clone.get("controllerrevisions", ".items[*].revision"), "1");
        assert_eq!(clone.cluster_name_in_kubeadm(), clone.name);
        let search = "grep -r e2e-shop /etc/kubernetes /var/lib/kubelet/*.{env,yaml}";
        assert_eq!(clone.on_node("control-plane", search).exits(1).stdout, "");
    });
    original.check("the last writes are there", || {
        assert_eq!(clone.get("configmap last", ".data.n"), "2");
    });
    original.check("edits to a static pod, the kubelet and containerd are in force", || {
        let running = "pgrep -f 'kube-api-burst=7[7]'; pgrep -f 'max-images=7.*registry-burs[t]'";
        clone.on_node("control-plane", running).ok();
        clone.on_node("control-plane", "grep '# edited' /etc/containerd/config.toml").ok();
        assert_eq!(clone.get("nodes", ".items[*].status.capacity.pods"), "77");
    });
    original.check(
        "neither accepts the other's credentials, and the clone's objects hold its own",
        || {
            clone.assert_shares_no_trust_with(&original);
            assert_eq!(clone.in_pod(&pod, "cat /token/token").ok(), clone.secret("token", "token"));
            assert_eq!(clone.in_pod(&pod, "cat /token/ca.crt").ok(), clone.pki("ca.crt"));
            let aggregation =
                "configmap --namespace kube-system extension-apiserver-authentication";
            assert_eq!(
                clone.get(aggregation, ".data.requestheader-client-ca-file"),
                clone.pki("front-proxy-ca.crt")
            );
            clone.write("ca.crt", clone.pki("ca.crt"));
            clone
                .run("openssl")
                .words("verify -CAfile ca.crt")
                .stdin(clone.secret("signed", "crt"))
                .ok();
        },
    );
    original.check(
        "a killed export leaves no file, and a killed clone nothing in the way of delete",
        || {
            std::fs::create_dir(original.path("exports")).unwrap();
            for (words, request) in [
                ("export snapshot e2e-shop exports/file", "sha256sum"),
                ("create cluster --from-snapshot e2e-shop --name e2e-killed", "/attach"),
            ] {
                let gate = Gate::before(&original.path(&format!("{words:.6}.sock")), request);
                let mut killed =
                    original.kindrs(words).env("DOCKER_HOST", &gate.engine).background();
                gate.await_request();
                killed.end_with("KILL");
            }
            assert_eq!(std::fs::read_dir(original.path("exports")).unwrap().count(), 0);
            eventually("the deletion", || original.kindrs("delete snapshot e2e-shop").attempt());
            same(original.docker("ps --all --quiet --filter name=_snapshot-").ok(), "").unwrap();
        },
    );
}
