//! What users read when they make a mistake. `INSTA_UPDATE=always` rewrites `expected/`.

use crate::support::Cluster;

/// Runs each line, on an engine without clusters, and compares all that it says.
fn assert_transcript(name: &str, home: &Cluster, lines: &str) {
    let mut transcript = String::new();
    for line in lines.lines().map(str::trim) {
        let output = home.run("bash").arg("-c").arg(line).exits(1);
        assert_eq!(output.stdout, "", "{output}");
        assert_eq!(output.stderr.matches("ERROR: ").count(), 1, "{output}");
        transcript += &format!("$ {line}\n{}\n", output.stderr);
    }
    let transcript = transcript.replace(home.path("").to_str().unwrap(), "~/");
    insta::with_settings!({snapshot_path => "expected", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, transcript);
    });
}

#[test]
fn habits_from_other_tools_get_our_spelling() {
    let lines = "kindrs cluster create
        kindrs cluster create dev --agents 2
        kindrs cluster delete dev
        kindrs cluster list
        kindrs -q node add
        kindrs node stop kind-worker
        kindrs snapshot save ready
        kindrs image import app:dev
        kindrs image rm app:dev
        kindrs load image app:dev
        kindrs get cluster
        kindrs list
        kindrs ls
        kindrs ls nodes
        kindrs up
        kindrs down
        kindrs ssh
        kindrs addons enable ingress
        kindrs create cluster dev
        kindrs create cluster --agents 2
        kindrs exec worker hostname
        kind up";
    assert_transcript("habits", &Cluster::reserve("habits"), lines);
}

#[test]
fn usage_errors() {
    let lines = "kindrs craete cluster
        kindrs agen
        kindrs get pods
        kindrs get nodes --nmae dev
        kindrs get nodes -o yaml
        kindrs load docker-image
        kindrs create cluster --wait 5
        kindrs create cluster --workers two
        kindrs create cluster --workers 250
        kindrs create cluster -p 8080
        kindrs create cluster -p 8080:80@loadbalancer
        kindrs create cluster -p 8080:svc/web
        kindrs create cluster --mount data
        kindrs create cluster --from-snapshot ready --workers 1
        kindrs create cluster --name Dev
        kindrs delete clusters";
    assert_transcript("usage", &Cluster::reserve("usage-errors"), lines);
}

#[test]
fn bad_files_and_absent_things() {
    let home = Cluster::reserve("bad-files");
    let header = "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n";
    home.write("typo.yaml", format!("{header}nodes:\n- roel: worker\n  replicas: 2\n"));
    home.write("large.yaml", format!("{header}{}", "# comment\n".repeat(120_000)));
    home.write("huge", "# comment\n".repeat(3_400_000));
    home.write("broken", "clusters: [\n");
    let lines = "kindrs create cluster -f absent.yaml
        kindrs create cluster -f typo.yaml
        kindrs create cluster -f large.yaml
        kindrs -q create cluster --kubeconfig huge
        kindrs -q create cluster --kubeconfig broken
        kindrs import snapshot typo.yaml
        kindrs status --name absent
        kindrs exec
        DOCKER_HOST=unix://$HOME/absent.sock kindrs get clusters";
    assert_transcript("files", &home, lines);
}
