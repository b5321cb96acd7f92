//! Setup steps that fetch from servers, or bring the pod network.

use crate::support::{
    BUSYBOX, Cluster, OWN_HEADER, Registry, assert_contains, eventually, node_image, same,
};

#[test]
#[ignore = "run by hack/matrix"]
fn steps_bring_the_network_and_fetch_what_is_remote() {
    let cluster = Cluster::reserve("setup-remote");
    cluster.write_project("");
    let run = |words: &str| {
        cluster.run("helm").words(words).env("SSL_CERT_FILE", cluster.path("5446.pem"))
    };
    let network = cluster
        .docker("run --rm --entrypoint cat")
        .arg(node_image())
        .arg("/kind/manifests/default-cni.yaml");
    cluster.write("www/network.yaml", network.ok().replace("{{ .PodSubnet }}", "10.244.0.0/16"));
    let registry = Registry::public(&cluster, 5446);
    run("package project/charts/web --destination www").ok();
    run("repo index www").ok();
    eventually("the registry", || {
        run("push www/web-1.0.0.tgz").arg(format!("oci://{}/charts", registry.host)).attempt()
    });
    let volume = format!("{}:/www", cluster.path("www").display());
    let _server = cluster
        .docker("run --rm --name e2e-www --publish 127.0.0.1:18446:80 --init --volume")
        .arg(volume)
        .arg(BUSYBOX)
        .words("httpd -f -h /www")
        .background();
    eventually("the server", || run("show chart web --repo http://127.0.0.1:18446").attempt());
    cluster.write("project/overlay/kustomization.yaml", "{resources: [../base], namePrefix: my-}");
    cluster.write("project/base/kustomization.yaml", "{configMapGenerator: [{name: map, literals: [a=b], options: {disableNameSuffixHash: true}}]}");
    let steps = format!(
        "networking: {{disableDefaultCNI: true}}
setup:
- manifests: http://127.0.0.1:18446/network.yaml
- run: {{command: [sh, -c, 'kubectl wait --for condition=Ready --timeout 0s --all nodes && docker tag {BUSYBOX} e2e-made'], inputs: []}}
- images: [e2e-made, {BUSYBOX}]
- manifests: overlay
- chart: {{name: a, repository: 'http://127.0.0.1:18446', source: web, version: 1.0.0, namespace: a}}
- chart: {{name: b, source: 'oci://{}/charts/web', version: 1.0.0, namespace: b}}
- wait: {{resource: [cm/absent], for: delete}}
",
        registry.host
    );
    cluster.write("project/remote.yaml", format!("{OWN_HEADER}{steps}"));
    let kindrs = |words: &str| {
        cluster
            .kindrs(words)
            .words("--config project/remote.yaml")
            .env("SSL_CERT_FILE", cluster.path("5446.pem"))
    };
    cluster.check("create", || {
        kindrs("create cluster").ok();
        assert_eq!(cluster.get("configmap my-map", ".data.a"), "b");
        assert_eq!(
            cluster.get(
                "deployments --all-namespaces --field-selector metadata.name=web",
                ".items[*].status.availableReplicas"
            ),
            "1 1"
        );
    });
    cluster.check("a new node gets the images", || {
        cluster.write(
            "project/remote.yaml",
            format!("{OWN_HEADER}nodes: [{{}}, {{role: worker}}]\n{steps}"),
        );
        let plan = kindrs("apply").ok();
        assert!(plan.contains("step 3") && !plan.contains("step 5"), "{plan}");
        assert_contains(
            &cluster.on_node("worker", "ctr --namespace k8s.io images list").ok(),
            "e2e-made",
        );
    });
    cluster.check("an interrupt ends a command and its children", || {
        let step = "{run: {command: [sh, -c, 'sh -c \"trap \\\"touch told\\\" INT; touch began; sleep 100\"; true']}}";
        cluster.write("project/remote.yaml", format!("{OWN_HEADER}nodes: [{{}}, {{role: worker}}]\n{steps}- {step}"));
        let mut applying = kindrs("apply").background();
        eventually("the command", || same(cluster.path("project/began").exists(), true));
        assert_eq!(applying.end_with("TERM"), Some(1));
        assert!(cluster.path("project/told").exists(), "{}", applying.stderr());
    });
    cluster.docker("rm --force e2e-www").output();
    cluster.docker("rmi e2e-made").output();
}
