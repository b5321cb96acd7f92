use std::collections::BTreeSet;

use serde_json::Value;

use super::*;
use crate::base::error::message;

pub(super) fn own(body: &str) -> Result<ClusterSpec> {
    let text = format!("kind: Cluster\napiVersion: {OWN_API_VERSION}\n{body}");
    parse(text.as_bytes(), "c.yaml", &Overrides::default()).map(|loaded| loaded.spec)
}

const EVERYTHING: &str = r#"
networking: {apiProxy: per-node}
nodes:
  - {role: control-plane, schedulable: true}
  - {role: etcd, replicas: 3, resources: {cpu: 0.5, memory: 1.5Gi}}
  - {role: worker, replicas: 0}
  - {role: worker, taints: [{key: a, value: 1, effect: NoExecute}], devices: [a.io/b=c]}
ingress: {httpPort: 8080, listenAddress: "::"}
metrics: true
files:
  - {path: /etc/open, content: "a\\b $c\n", mode: 755}
  - {path: /etc/binary, content: {base64: AP8K}, nodeSelector: {roles: [etcd]}}
  - {path: /etc/key, content: hunter1, mode: 0600}
cloudProvider: {config: hunter2}
registries:
  - {host: docker.io, mirrors: [m:5000/]}
  - {host: "m:5000", username: u, password: hunter3, insecure: true}
"#;

#[test]
fn replicas_quantities_modes_and_contents_are_read() {
    let spec = own(EVERYTHING).unwrap();
    assert_eq!(
        node_names(&spec),
        ["kind-control-plane", "kind-etcd", "kind-etcd2", "kind-etcd3", "kind-worker"]
    );
    assert_eq!(
        spec.nodes[3].resources,
        Resources { millicores: Some(500), memory_bytes: Some(3 << 29) }
    );
    let files: Vec<_> =
        spec.extras.files.iter().map(|file| (file.mode, &file.content.bytes[..])).collect();
    assert_eq!(files, [(0o755, &b"a\\b $c\n"[..]), (0o644, b"\0\xff\n"), (0o600, b"hunter1")]);
    assert_eq!(spec.extras.registries[0].mirrors, ["https://m:5000"]);
}

#[test]
fn a_printed_config_has_no_secret_and_still_describes_its_cluster() {
    let spec = own(EVERYTHING).unwrap();
    let printed = to_yaml(&spec, &Default::default()).unwrap();
    assert!(!printed.contains("hunter") && !format!("{spec:?}").contains("hunter"), "{printed}");
    let mut again = parse(printed.as_bytes(), "c.yaml", &Overrides::default()).unwrap().spec;
    assert!(again.extras.clone().fill_stored(&Extras::default()).is_err());
    again.extras.fill_stored(&spec.extras).unwrap();
    assert_eq!(again, spec);
    assert_eq!(
        serde_json::from_value::<ClusterSpec>(serde_json::to_value(&spec).unwrap()).unwrap(),
        spec
    );
}

#[test]
fn in_kinds_format_each_extra_names_the_line_to_change() {
    let error = message(&read(EVERYTHING).unwrap_err());
    let extras = "`apiProxy`,`schedulable`,role `etcd`,`replicas`,`resources`,`taints`,`files`,`cloudProvider`,`registries`";
    for extra in extras.split(',') {
        let fault =
            format!("kind's format has no {extra}; change line 2 to `apiVersion: kindrs/v1alpha1`");
        assert!(error.contains(&fault), "{fault}\n{error}");
    }
    assert!(!error.contains("hunter2") && !error.contains("hunter3"), "{error}");
}

#[test]
fn faults_say_what_is_wrong_and_show_no_password() {
    for (body, expected) in [
        ("nodes: [{replicas: 251}]", "over the limit of 250"),
        ("nodes: [{replicas: -1}]", "whole number"),
        (
            "nodes: [{replicas: 2, extraPortMappings: [{containerPort: 80, hostPort: 80}]}]",
            "already used",
        ),
        ("nodes: [{role: etcd}]", "no control plane"),
        ("nodes: [{resources: {memory: 512}}]", "at least 128Mi"),
        ("nodes: [{}, {role: worker, schedulable: false}]", "is for control planes"),
        ("nodes: [{taints: [{key: a}]}]", "`effect` is missing"),
        ("files: [{path: /tmp/a, content: a}]", "anew at every start"),
        ("files: [{path: /etc/../a, content: a}]", "absolute path"),
        ("files: [{path: /a, content: a, mode: 999}]", "octal"),
        ("files: [{path: /a}]", "`content` is missing"),
        ("files: [{path: /a, content: {path: /nonexistent}}]", "cannot read /nonexistent"),
        ("files: [{path: /a, content: {path: /dev/zero}}]", "limit of 8 MiB"),
        ("files: [{path: /a, content: a}, {path: /a/b, content: a}]", "already gets a file"),
        ("trustedCAs: [ca.pem]", "{path: FILE}"),
        ("registries: [{host: 'https://a'}]", "a name and an optional port"),
        ("registries: [{host: a, password: hunter}]", "go together"),
        ("registries: [{host: a, username: u, pasword: hunter}]", "`password`"),
        ("registries: [{host: a, mirrors: ['https://u:hunter@b']}]", "mirror's own host"),
    ] {
        let error = message(&own(body).unwrap_err());
        assert!(error.contains(expected) && !error.contains("hunter"), "{body}\n{error}");
    }
}

#[test]
fn the_schema_has_the_fields_of_every_section() {
    let schema: Value = serde_json::from_str(SCHEMA).unwrap();
    let objects = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    let described: BTreeSet<BTreeSet<_>> = objects
        .filter_map(|object| {
            Some(object["properties"].as_object()?.keys().map(String::as_str).collect())
        })
        .collect();
    let read = cluster::SECTIONS
        .iter()
        .map(|section| section.fields.iter().chain(section.extras).copied().collect());
    assert_eq!(described, read.collect());
}

#[test]
fn the_reference_names_every_field_and_its_examples_fit_the_schema() {
    let page = concat!(
        include_str!("../../../docs/reference/config.md"),
        include_str!("../../../docs/reference/setup.md")
    );
    for field in
        cluster::SECTIONS.iter().flat_map(|section| section.fields.iter().chain(section.extras))
    {
        assert!(
            [format!("{field}`"), format!("{field}:")].iter().any(|word| page.contains(word)),
            "{field}"
        );
    }
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    compiler.add_resource("file:///cluster.json", serde_json::from_str(SCHEMA).unwrap()).unwrap();
    let schema = compiler.compile("file:///cluster.json", &mut schemas).unwrap();
    let verdict = |text: &str| {
        let document = crate::base::yaml::documents(text).unwrap().remove(0);
        schemas.validate(&document, schema).map_err(|error| format!("{error:#}\n{text}"))
    };
    for block in page.split("```yaml\n").skip(1) {
        verdict(block.split_once("```").unwrap().0).unwrap();
    }
    verdict(&to_yaml(&own(EVERYTHING).unwrap(), &Default::default()).unwrap()).unwrap();
    assert!(verdict(&(header() + "nodes: [{replica: 2}]")).is_err());
}

#[test]
fn a_local_registry_has_a_default_port_and_takes_only_upstreams_that_a_cache_can_reach() {
    let local = |text| own(text).map(|spec| spec.extras.local_registry.unwrap());
    assert_eq!(local("registry: {}").unwrap().port, 5001);
    let text = "registry: {port: 5002, cache: [docker.io, 'http://a.test:5000/']}";
    assert_eq!(local(text).unwrap().cache, ["https://docker.io", "http://a.test:5000"]);
    let printed = to_yaml(&own(text).unwrap(), &Default::default()).unwrap();
    let again = parse(printed.as_bytes(), "printed", &Overrides::default()).unwrap();
    assert_eq!(again.spec, own(text).unwrap());
    for (text, words) in [
        ("registry: {cache: [a.test/path]}", "takes registries"),
        ("registry: {cache: ['localhost:5000']}", "own container"),
        ("registry: {cache: [a.test, 'http://a.test']}", "twice"),
        ("registry: {port: 0}", "65535"),
    ] {
        assert!(format!("{:?}", local(text).unwrap_err()).contains(words), "{text}");
    }
}

#[test]
fn the_ingress_flag_sets_ports_and_leaves_the_rest() {
    let with = |body: &str, flag: Option<&str>| {
        let overrides =
            Overrides { ingress: flag.map(|text| text.parse().unwrap()), ..Overrides::default() };
        let text = format!("kind: Cluster\napiVersion: {OWN_API_VERSION}\n{body}");
        let ingress = parse(text.as_bytes(), "c.yaml", &overrides).unwrap().spec.extras.ingress?;
        Some((
            ingress.listen_address.to_string(),
            Scheme::ALL.map(|scheme| ingress.ports.of(scheme)),
        ))
    };
    let usual = Some(("127.0.0.1".to_owned(), [None, None]));
    assert_eq!(
        [with("ingress: true", None), with("ingress: {}", None), with("", Some(""))],
        [(); 3].map(|()| usual.clone())
    );
    assert_eq!([with("", None), with("ingress: false", None)], [None, None]);
    let written = "ingress: {httpPort: 1, listenAddress: 0.0.0.0}";
    assert_eq!(with(written, Some("")), Some(("0.0.0.0".into(), [Some(1), None])));
    assert_eq!(with(written, Some("2, 1")), Some(("0.0.0.0".into(), [Some(2), Some(1)])));
    for text in ["0", "80,80", "80,443,1", "80:443", "true"] {
        assert!(text.parse::<IngressPorts>().is_err(), "{text}");
    }
    assert!(
        message(&own("ingress: {httpPort: 1, httpsPort: 1}").unwrap_err()).contains("a port each")
    );
}

#[test]
fn devices_go_by_their_cdi_names_and_gpus_add_to_them() {
    for (device, words) in
        [("/dev/kvm", "extraMounts"), ("gpu", "nvidia.com/gpu=all"), ("a/b=", "CDI names")]
    {
        let error = message(&own(&format!("nodes: [{{devices: [{device}]}}]")).unwrap_err());
        assert!(error.contains(words), "{error}");
    }
    let overrides =
        Overrides { devices: vec![Device::gpu("all").unwrap()], ..Overrides::default() };
    let nodes = "nodes: [{devices: [nvidia.com/gpu=all, a/b=0:1]}, {role: etcd}, {role: worker}]";
    let text = format!("kind: Cluster\napiVersion: {OWN_API_VERSION}\n{nodes}");
    let spec = parse(text.as_bytes(), "c.yaml", &overrides).unwrap().spec;
    let devices: Vec<_> =
        spec.nodes.iter().map(|node| serde_json::json!(node.devices).to_string()).collect();
    assert_eq!(devices, [r#"["a/b=0:1","nvidia.com/gpu=all"]"#, "[]", r#"["nvidia.com/gpu=all"]"#]);
}
