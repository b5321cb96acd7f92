use super::extras::own;
use super::*;
use crate::base::error::message;

const ENGINES: &str =
    "engines: [{name: a, context: x}, {name: b, host: 'ssh://me@y'}, {name: c, host: 'z:2375'}]\n";

fn on_engines(gibibytes: [u64; 3], body: &str) -> ClusterSpec {
    let mut spec = own(&format!("{ENGINES}{body}")).unwrap();
    for (engine, size) in spec.engines.iter_mut().zip(gibibytes) {
        // A kernel keeps some of a machine's memory.
        engine.memory_bytes = (size << 30) - u64::from(engine.name.as_bytes()[0]).pow(4);
    }
    spec
}

fn placed(mut spec: ClusterSpec) -> String {
    spec.place();
    spec.nodes.into_iter().filter_map(|node| node.engine).collect()
}

#[test]
fn servers_go_apart_and_workers_by_memory() {
    let nodes = "nodes: [{replicas: 3}, {role: etcd, replicas: 4}, {role: worker, replicas: 8}]";
    assert_eq!(placed(on_engines([8, 8, 8], nodes)), concat!("abc", "abca", "abcabcab"));
    assert_eq!(placed(on_engines([8, 48, 8], nodes)), concat!("abc", "abca", "bbbbbabc"));
}

#[test]
fn a_named_engine_counts_wherever_its_node_stands() {
    let nodes = "nodes: [{replicas: 2}, {engine: a}, {role: worker}, {role: worker, engine: a}]";
    assert_eq!(placed(on_engines([8, 8, 8], nodes)), "bcaba");
}

#[test]
fn later_nodes_fill_the_gaps_and_none_moves() {
    let wanted = on_engines([8, 8, 8], "nodes: [{}, {role: worker, replicas: 2}]");
    let mut current = wanted.clone();
    current.place();
    let grown = current.with_nodes(&current.more_nodes(Role::Worker, 1)).unwrap();
    assert_eq!(placed(grown), "aabc");
    assert_eq!(diff::diff(&current, &wanted, false).unwrap(), diff::Diff::default());

    let moved = on_engines([8, 8, 8], "nodes: [{engine: b}]");
    let error = message(&diff::diff(&current, &moved, false).unwrap_err());
    assert!(error.contains("`engine` of kind-control-plane"), "{error}");
    let error = message(&diff::diff(&current, &own("").unwrap(), false).unwrap_err());
    assert!(error.contains("`engines`"), "{error}");
}

#[test]
fn an_overlay_is_encrypted_unless_the_config_says_otherwise() {
    let is_encrypted = |body: &str| own(body).unwrap().networking.encrypt_overlay;
    assert!(is_encrypted(ENGINES));
    assert!(!is_encrypted(&format!("{ENGINES}networking: {{encryptOverlay: false}}")));
    assert!(!is_encrypted(""));
}

#[test]
fn a_printed_config_reads_back_the_same() {
    for networking in ["{}", "{apiProxy: shared, encryptOverlay: false}"] {
        let mut spec = own(&format!("{ENGINES}networking: {networking}")).unwrap();
        spec.place();
        let printed = to_yaml(&spec, &Default::default()).unwrap();
        assert_eq!(parse(printed.as_bytes(), "c.yaml", &Overrides::default()).unwrap().spec, spec);
    }
}

#[test]
fn faults_name_the_cause_and_no_password() {
    let with_engines = |body: &str| format!("{ENGINES}{body}");
    for (body, expected) in [
        ("engines: [{name: a}]".to_owned(), "either a `context` or a `host`"),
        ("engines: [{name: a, host: x, context: y}]".into(), "either a `context` or a `host`"),
        ("engines: [{host: x}]".into(), "`name` is missing"),
        ("engines: [{name: A b, host: x}]".into(), "cannot be named"),
        ("engines: [{name: a, host: x}, {name: a, host: y}]".into(), "two engines"),
        ("engines: [{name: a, host: 'ssh://me:hunter@x'}]".into(), "password"),
        ("engines: [{name: a, host: 'tcp://me:hunter@x'}]".into(), "login"),
        ("engines: [{name: a, host: 'https://x'}]".into(), "as DOCKER_HOST does"),
        ("nodes: [{engine: a}]".into(), "has no `engines`"),
        ("networking: {encryptOverlay: true}".into(), "goes with `engines`"),
        (with_engines("nodes: [{engine: d}]"), "there is no engine \"d\""),
        (with_engines("networking: {loadBalancer: true}"), "`loadBalancer` does not work"),
        (with_engines("networking: {ipFamily: dual}"), "IPv6 does not work"),
        (with_engines("registry: {}"), "`registry` does not work"),
    ] {
        let error = message(&own(&body).unwrap_err());
        assert!(error.contains(expected), "{body}\n{error}");
        assert!(!error.contains("hunter"), "{error}");
    }
}
