//! `expose`, on a cluster from `crossing::create`.

use serde_json::{Value, json};

use crate::support::host_server::{serve_text, serve_webhook};
use crate::support::{BUSYBOX, Background, Cluster, assert_contains, eventually, same, service};

pub fn start(cluster: &Cluster, words: &str) -> Background {
    let mut exposed = cluster.kindrs("expose").words(words).background();
    eventually("the exposure", || {
        assert!(!exposed.has_ended(), "{}", exposed.stderr());
        same(exposed.stderr().contains("leads to localhost"), true)
    });
    exposed
}

/// One try, from a pod.
pub fn call(cluster: &Cluster, address: &str) -> String {
    cluster.in_pod("client", &format!("timeout 10 wget -qO- http://{address}/")).ok()
}

/// A configuration for the ConfigMaps that `admit` makes.
pub fn webhook(client: Value) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "hook"},
        "webhooks": [{
            "name": "hook.kindrs.test",
            "clientConfig": client,
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
            "matchConditions": [{"name": "own", "expression": "object.metadata.name == 'admitted'"}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": 2,
        }],
    })
}

pub fn admit(cluster: &Cluster) -> Result<String, String> {
    cluster.kubectl("create configmap admitted --dry-run=server").attempt()
}

/// All that users have written.
fn state(cluster: &Cluster, object: &str) -> Value {
    let mut object =
        cluster.kubectl("get --show-managed-fields --output json").words(object).json();
    for field in ["resourceVersion", "generation"] {
        object["metadata"][field].take();
    }
    object
}

pub fn check(cluster: &Cluster) {
    let port = serve_text("127.0.0.1", "the host");
    cluster.check("one port of a Service leads to the host, and then back to its pods", || {
        let before = state(cluster, "service both");
        let mut exposed = start(cluster, &format!("both:http --to {port}"));
        assert_eq!(["both", "both", "both:81"].map(|to| call(cluster, to)), ["the host", "the host", "web"]);
        assert_eq!(cluster.in_pod("web", "wget -qO- http://both/").ok(), "the host");
        let echo = "head -c 20000000 /dev/urandom | base64 >/sent; wget -qO- --post-file /sent http://both/ | cmp /sent";
        cluster.in_pod("client", echo).ok();
        assert_eq!(exposed.end_with("INT"), Some(0));
        assert_eq!(call(cluster, "both"), "web");
        assert_eq!(state(cluster, "service both"), before);
    });
    cluster.check("an admission webhook runs on the host for the life of a command", || {
        let port = serve_webhook(cluster.path("certs"), "refused on the host");
        let to = json!({"service": {"namespace": "kube-public", "name": "webhook-service"}, "caBundle": "Cg=="});
        cluster.apply(&[webhook(to)]);
        let before = state(cluster, "validatingwebhookconfiguration hook");
        let expose = format!("expose webhook-service:443 --namespace kube-public --to {port} --cert-dir certs");
        let said = cluster.kindrs(&expose).words("-- kubectl create configmap admitted").exits(1).stderr;
        assert_contains(&said, "refused on the host");
        assert_eq!(state(cluster, "validatingwebhookconfiguration hook"), before);
        assert_eq!(cluster.get("services --namespace kube-public", ".items[*].metadata.name"), "");
        cluster.kubectl("delete validatingwebhookconfiguration hook").ok();
    });
}

pub fn check_endings(cluster: &Cluster) {
    let port = serve_text("127.0.0.1", "the host");
    let words = format!("web --to {port}");
    cluster.check("an exposure has one holder, outlasts an apply, and ends with SIGKILL", || {
        let mut exposed = start(cluster, &words);
        assert_contains(
            &cluster.kindrs("expose web --to 9").exits(1).stderr,
            "another `kindrs expose`",
        );
        assert_contains(&cluster.kindrs("create baseline").exits(1).stderr, "end `kindrs expose`");
        let own = "endpointslices --selector kindrs.io/exposure";
        let url = format!(
            "http://{}:{}",
            cluster.node_address("control-plane"),
            cluster.get(own, ".items[0].ports[0].port")
        );
        assert_eq!(cluster.in_pod("client", &format!("wget -qO- {url}")).ok(), "the host");
        cluster
            .docker("run --rm --network kind")
            .arg(BUSYBOX)
            .words("wget -qO- -T 5")
            .arg(url)
            .exits(1);

        cluster.apply(&[service("web", json!({"ports": [{"port": 80, "targetPort": 8082}]}))]);
        let target = || cluster.get("service web", ".spec.ports[0].targetPort");
        eventually("the port to be taken again", || same(target(), "kindrs-exposed"));
        cluster.assert_reaches("client", "web", "the host");
        exposed.end_with("KILL");
        cluster.assert_reaches("client", "web", "web");
        assert_eq!(target(), "8082");
        eventually("the slice to go", || same(cluster.get(own, ".items[*].metadata.name"), ""));
    });
    cluster.check("the next exposure takes over from an agent that was killed", || {
        let mut exposed = start(cluster, &words);
        let kill =
            r"kill -KILL $(grep -alP 'agent\x00expose\x00' /proc/[0-9]*/cmdline | cut -d/ -f3)";
        cluster.on_node("control-plane", kill).ok();
        assert_eq!(exposed.wait(), Some(1));
        cluster.kindrs("expose").words(&words).words("-- true").ok();
        assert_eq!(call(cluster, "web"), "web");
    });
    cluster.check("a reset ends an exposure", || {
        cluster.kindrs("create baseline").ok();
        let mut exposed = start(cluster, &words);
        cluster.kindrs("reset --yes").ok();
        assert_eq!(exposed.wait(), Some(1));
        assert_contains(&exposed.stderr(), "reset");
        cluster.assert_reaches("client", "web", "web");
    });
    cluster.check("mistakes get their cause and the next step", || {
        cluster.apply(&[service("headless", json!({"clusterIP": "None"}))]);
        for (words, part) in [
            ("both --to 9", "choose from svc/both:80, svc/both:81"),
            ("kube-dns --to 9", "add --namespace kube-system"),
            ("headless --to 9", "is headless"),
            ("new --to 9 --namespace nowhere", "nowhere"),
            ("Web --to 9", "lower-case"),
        ] {
            assert_contains(&cluster.kindrs("expose").words(words).exits(1).stderr, part);
        }
        let script = "! kubectl exec client -- wget -qO- -T 5 http://web/";
        let said = cluster.kindrs("expose web --to 9 -- sh -c").arg(script).exits(0).stderr;
        assert_contains(&said, "nothing listens on localhost:9");
    });
}
