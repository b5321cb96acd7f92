use super::*;
use crate::base::error::message;
use crate::config::setup::{Action, Condition, ImageSource, ManifestSource};

fn steps(text: &str) -> Result<Setup> {
    let text = format!("kind: Cluster\napiVersion: {OWN_API_VERSION}\nsetup: [{text}]");
    parse_in(Path::new("/project"), text.as_bytes(), "c.yaml", &Overrides::default())
        .map(|loaded| loaded.setup)
}

fn action(text: &str) -> Action {
    steps(text).unwrap().steps.remove(0).action
}

#[test]
fn paths_are_relative_to_the_config_but_digests_do_not_depend_on_its_place() {
    let Action::Manifests(sources) =
        action("{manifests: [a/b.yaml, 'https://me:key@a.test/c?token=1']}")
    else {
        panic!()
    };
    let ManifestSource::Path(path) = &sources[0] else { panic!() };
    assert_eq!(path.full, Path::new("/project/a/b.yaml"));
    assert_eq!(sources[1].to_string(), "https://a.test/c");
    let Action::Images(sources) = action("{images: ['app:dev', out/app.tar]}") else { panic!() };
    assert!(matches!(sources[..], [ImageSource::Engine(_), ImageSource::Archive(_)]));
    // Clusters hold digests of this text.
    assert_eq!(
        serde_json::to_string(&action("{run: {command: [./a, '', null, 1.10], inputs: b}}"))
            .unwrap(),
        r#"{"Run":{"program":{"File":{"written":"./a"}},"args":["","null","1.10"],"inputs":[{"written":"b"}]}}"#
    );
}

#[test]
fn a_wait_takes_kubectls_conditions() {
    let until = |text: &str| match action(&format!("{{wait: {{resource: a/b, for: {text:?}}}}}")) {
        Action::Wait(wait) => wait.until,
        other => panic!("{other}"),
    };
    assert_eq!(
        until("condition=Ready=false"),
        Condition::Status { name: "Ready".into(), value: "false".into() }
    );
    let field = Condition::Field { query: "$.status.phase".into(), value: Some("a=b".into()) };
    assert_eq!(
        [until("jsonpath={.status.phase}=a=b"), until("jsonpath='{.status.phase}'=a=b")],
        [field.clone(), field]
    );
}

#[test]
fn a_faulty_step_is_refused_with_its_cause() {
    for (text, words) in [
        ("{images: a, manifests: b}", "exactly one of"),
        ("{manifest: a}", "`manifests`"),
        ("{images: []}", "`images` is empty"),
        ("{images: a, timeout: 5}", "with a unit"),
        ("{manifests: 'ftp://a.test/b'}", "https://"),
        ("{chart: {name: --help, source: a}}", "lower-case"),
        ("{chart: {name: a}}", "`source` is missing"),
        ("{wait: {resource: migrate, for: create}}", "job/migrate"),
        ("{wait: {resource: a/b, for: Ready}}", "condition=NAME"),
        ("{wait: {resource: a/b, for: 'jsonpath={.a[}'}}", "no JSONPath"),
        ("{run: {command: make test}}", "[sh, -c"),
        ("{run: {command: []}}", "no program"),
    ] {
        let error = message(&steps(text).unwrap_err());
        assert!(error.contains(words) && !error.contains("faults in"), "{text}: {error}");
    }
    assert!(message(&read("setup: []").unwrap_err()).contains("kind's format has no `setup`"));
}

#[test]
fn a_clone_has_its_own_names_and_no_fixed_port() {
    let nodes = "nodes: [{extraPortMappings: [{containerPort: 80, hostPort: 80}]}, {role: worker}]";
    let clone =
        spec(&format!("networking: {{apiServerPort: 6443}}\n{nodes}")).for_clone("b").unwrap();
    assert_eq!(node_names(&clone), ["b-control-plane", "b-worker"]);
    assert_eq!(
        [clone.networking.api_server_port, clone.nodes[0].ports[0].host_port],
        [HostPort::Free; 2]
    );
}
