//! A project with a setup of each kind of step, in the scratch home's directory `project`.

use serde_json::{Value, json};

use super::{BUSYBOX, Cluster, Cmd, Pod, assert_contains, claim, deployment, service};

pub const OWN_HEADER: &str = "kind: Cluster\napiVersion: kindrs/v1alpha1\n";

/// The part of a config that encrypts Secrets at rest.
pub const ENCRYPTED: &str = "
files:
- path: /etc/kubernetes/pki/encryption.yaml
  content: |
    apiVersion: apiserver.config.k8s.io/v1
    kind: EncryptionConfiguration
    resources: [{resources: [secrets], providers: [{secretbox: {keys: [{name: a, secret: MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5MDE=}]}}]}]
kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  apiServer: {extraArgs: {encryption-provider-config: /etc/kubernetes/pki/encryption.yaml}}
";

const SETUP: &str = "
setup:
- images: [kindrs-test/busybox, webhook.tar]
- manifests: [deploy/things, deploy/app.yaml]
- chart: {name: web, source: charts/web, namespace: web, values: ['ci,1.yaml', {greeting: inline}]}
- wait: {resource: job/migrate, for: condition=Complete}
- run: {command: [./fill-database, 'a b; $c'], inputs: [rows.sql]}
";

/// It leaves a line in `fills` for each time that it has run.
const FILL: &str = r#"#!/bin/sh
# containerd drops the input of a command that has closed its output, so the shell has to outlast cat.
kubectl exec -i deployment/db -- sh -c 'cat >/data/rows; exit' <rows.sql && echo "$KIND_CLUSTER_NAME $1" >>../fills
"#;

pub fn thing(name: &str, colour: &str) -> Value {
    json!({"apiVersion": "example.test/v1", "kind": "Thing", "metadata": {"name": name}, "spec": {"colour": colour}})
}

impl Cluster {
    /// `more` ends the config, which is `project/cluster.yaml`.
    pub fn write_project(&self, more: &str) {
        let write = |name: &str, text: &str| self.write(&format!("project/{name}"), text);
        write("cluster.yaml", &format!("{OWN_HEADER}{SETUP}{more}"));
        let haproxy = self.docker("images --format {{.Repository}}:{{.Tag}} */haproxy").ok();
        let haproxy = haproxy.lines().next().unwrap();
        self.docker("save --output project/webhook.tar").arg(haproxy).ok();
        let webhook =
            self.run(concat!(env!("CARGO_MANIFEST_DIR"), "/hack/webhook-manifest")).arg(haproxy);
        // It sorts before its CRD.
        write("deploy/things/a.json", &thing("first", "blue").to_string());
        write("deploy/things/webhook.yaml", &webhook.ok());

        let mut db = deployment("db", 1);
        db["spec"]["template"]["spec"] =
            Pod::named("db").with_claim("db").spec(json!({"tolerations": null})).build()["spec"]
                .clone();
        let once = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": BUSYBOX, "imagePullPolicy": "Never", "command": ["sleep", "2"]}]});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}, "spec": {"template": {"spec": once}}});
        let note = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "note"}, "data": {"text": "version-1"}});
        let objects = [db, claim("db", json!({})), service("db", json!({})), job, note];
        write("deploy/app.yaml", &objects.map(|object| object.to_string()).join("\n---\n"));

        write("charts/web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}");
        let mut web = deployment("web", 1);
        web["metadata"]["annotations"] =
            json!({"says": "{{ .Values.greeting }} {{ .Values.name }}"});
        write("charts/web/templates/web.yaml", &web.to_string());
        write("ci,1.yaml", "{greeting: file, name: ci}");
        write("rows.sql", "rows");
        write("fill-database", FILL);
        self.run("chmod").words("+x project/fill-database").ok();
    }

    /// Changes one byte of a manifest.
    pub fn edit_note(&self, from: u8, to: u8) {
        let [from, to] = [from, to].map(|number| format!("version-{number}"));
        let text = self.read("project/deploy/app.yaml");
        assert_contains(&text, &from);
        self.write("project/deploy/app.yaml", text.replace(&from, &to));
    }

    /// Makes the cluster `other` from this home's project.
    pub fn creation_of(&self, other: &Cluster, flags: &str) -> Cmd {
        let create = self.run("kindrs").words("create cluster --name").arg(&other.name);
        create.words(flags).env("KUBECONFIG", other.path("kubeconfig"))
    }

    pub fn in_db(&self, script: &str) -> Cmd {
        self.kubectl("exec deployment/db -- sh -ec").arg(script)
    }

    /// Removes all entries of the setup cache, and returns how many there were.
    pub fn empty_setup_cache(&self) -> usize {
        let all = self.kindrs("get snapshots").ok();
        let entries = all.lines().filter(|name| name.starts_with("setup-cache-"));
        entries.inspect(|name| drop(self.kindrs("delete snapshot").arg(name).ok())).count()
    }

    /// At the first try, so that it shows what holds when a command returns.
    #[track_caller]
    pub fn assert_project_works(&self, rows: &str) {
        let send = |colour| {
            self.kubectl("create --validate=false --dry-run=server --filename -")
                .stdin(thing("new", colour).to_string())
        };
        send("green").ok();
        assert_contains(&send("red").exits(1).stderr, "denied the request");
        assert_eq!(self.in_db("cat /data/rows").ok(), rows);
        assert!(self.kubectl("exec --namespace web deployment/web -- timeout 10 wget -qO- http://db.default.svc.cluster.local/").ok().starts_with("db-"));
        assert_eq!(self.get("thing first", ".spec.colour"), "blue");
        assert_eq!(self.get("pvc db", ".status.phase"), "Bound");
        assert_eq!(self.get("job migrate", ".status.succeeded"), "1");
    }
}
