use super::*;
use crate::base::error::message;

const V2: &str = r#"
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  restrict_oom_score_adj = false
  containerd.snapshotter = 'overlayfs'
"#;

const V3: &str = r#"
version = 3
[plugins."io.containerd.cri.v1.images"]
  snapshotter = 'overlayfs'
  registry.config_path = "/image"
"#;

const IMAGES: &str = "io.containerd.cri.v1.images";
const RUNTIME: &str = "io.containerd.cri.v1.runtime";
const MIRROR: &str =
    "[plugins.'io.containerd.grpc.v1.cri'.registry.mirrors.'a.b']\nendpoint = ['c']";

fn run(image: &str, merge: &[&str], json: &[&str]) -> Result<Configured> {
    let [merge, json] = [merge, json].map(|texts| texts.iter().map(|t| t.to_string()).collect());
    configure(image, &ContainerdPatches { merge, json })
}

fn plugins(image: &str, merge: &[&str], json: &[&str]) -> Value {
    let Configured { toml, warnings, .. } = run(image, merge, json).unwrap();
    assert!(warnings.is_empty(), "{warnings:?}");
    patch::toml_document(&toml).unwrap()["plugins"].take()
}

#[test]
fn our_defaults_land_in_the_right_tables_and_converge() {
    let v2 = plugins(V2, &[], &[]);
    assert_eq!(v2[CRI]["restrict_oom_score_adj"], true);
    assert_eq!(v2[CRI]["registry"]["config_path"], HOSTS_DIRECTORY);
    let v3 = plugins(V3, &[], &[]);
    assert_eq!(v3[RUNTIME]["restrict_oom_score_adj"], true);
    assert_eq!(v3[IMAGES]["registry"]["config_path"], "/image");
    for image in [V2, V3] {
        let once = run(image, &[MIRROR], &[]).unwrap().toml;
        // An official image's entrypoint edits this line as text.
        assert!(once.contains("snapshotter = \"overlayfs\""), "{once}");
        assert_eq!(run(&once, &[MIRROR], &[]).unwrap().toml, once);
    }
}

#[test]
fn patches_win_and_operations_come_last() {
    let merge = format!("[plugins.'{CRI}']\nrestrict_oom_score_adj = false\na = 1\nb = 2");
    let as_yaml = format!("- op: replace\n  path: /plugins/{CRI}/a\n  value: 3");
    let as_json = format!(r#"[{{"op": "remove", "path": "/plugins/{CRI}/b"}}]"#);
    let expected = json!({ "restrict_oom_score_adj": false, "a": 3 });
    assert_eq!(plugins(V3, &[&merge], &[&as_yaml, &as_json])[RUNTIME], expected);
}

#[test]
fn patches_for_another_version_are_translated() {
    let old =
        format!("version = 2\n[plugins.'{CRI}']\nsandbox_image = 'p'\nstream_server_port = '1'");
    let v3 = plugins(V3, &[&old], &[]);
    assert_eq!(v3[IMAGES]["pinned_images"]["sandbox"], "p");
    assert_eq!(v3[CRI], json!({ "stream_server_port": "1" }));

    let new = format!(
        "version = 3\n[plugins]\n'{IMAGES}'.snapshotter = 'native'\n'{RUNTIME}'.enable_cdi = true"
    );
    let v2 = plugins(V2, &[&new], &[]);
    assert_eq!(v2[CRI]["containerd"]["snapshotter"], "native");
    assert_eq!(v2[CRI]["enable_cdi"], true);
    assert!(run(V2, &[&new], &[]).unwrap().toml.starts_with("version = 2\n"));
}

#[test]
fn patches_that_reach_nothing_are_named() {
    let cases: [(&[&str], &str); 3] = [
        (&["version = 9\nlost = 1"], "[0] has no effect: version 9 is unknown"),
        (&["version = 2", "version = 3\nlost = 1"], "[1] has no effect: it is for version 3"),
        (&["[plugins.io.containerd.grpc.v1.cri]"], "no plugin \"io\""),
    ];
    for (patches, expected) in cases {
        let Configured { toml, warnings, .. } = run(V2, patches, &[]).unwrap();
        assert!(warnings.len() == 1 && warnings[0].contains(expected), "{warnings:?}");
        assert!(!toml.contains("lost"));
    }
}

#[test]
fn inline_registry_settings_become_files() {
    let patch = format!(
        "[plugins.'{CRI}'.registry]
        config_path = ''
        mirrors.'localhost:5001'.endpoint = ['http://kind-registry:5000']
        mirrors.'*'.endpoint = ['cache/v2/all', 'localhost:1']
        configs.cache.tls.ca_file = '/ca'
        configs.cache.auth.username = 'u'"
    );
    let left = json!({
        "config_path": MIRRORS_DIRECTORY,
        "configs": {"cache": {"auth": {"username": "u"}}},
    });
    assert_eq!(plugins(V2, &[&patch], &[])[CRI]["registry"], left);
    assert_eq!(plugins(V3, &[&patch], &[])[IMAGES]["registry"], left);

    let files = run(V2, &[&patch], &[]).unwrap().files;
    let file = |host| {
        let (_, bytes) = &files[&format!("{MIRRORS_DIRECTORY}/{host}/hosts.toml")];
        patch::toml_document(str::from_utf8(bytes).unwrap()).unwrap()
    };
    let plain = json!({"capabilities": ["pull", "resolve"]});
    assert_eq!(file("localhost:5001"), json!({"host": {"http://kind-registry:5000": plain}}));
    let any = file("_default")["host"].take();
    let urls: Vec<_> = any.as_object().unwrap().keys().collect();
    assert_eq!(urls, ["https://cache/v2/all", "http://localhost:1"]);
    assert_eq!(any[urls[0]]["ca"], "/ca");
    assert_eq!(any[urls[0]]["override_path"], true);
    assert_eq!(file("cache")["ca"], "/ca");
    assert!(file("cache")["host"].is_object());
}

#[test]
fn registry_settings_that_cannot_work_are_refused_without_an_image() {
    for (setting, expected) in [
        ("mirrors.a.endpoint = 'b'", "cannot read `registry.mirrors`"),
        ("mirrors.'../a'.endpoint = ['b']", "no registry's host"),
        ("mirrors.a.endpoint = ['b']\nconfig_path = '/c'", "containerd refuses"),
    ] {
        let merge = vec![format!("[plugins.'{CRI}'.registry]\n{setting}")];
        let found = message(&check(&ContainerdPatches { merge, json: Vec::new() }).unwrap_err());
        assert!(found.contains(expected), "{found}");
    }
    let hosts = format!("[plugins.'{CRI}'.registry]\nconfig_path = '/image'");
    let error = run(V3, &[MIRROR, &hosts], &[]).unwrap_err();
    assert!(message(&error).starts_with("containerd refuses"));
}

#[test]
fn operations_that_break_the_file_fail() {
    for (operation, expected) in [
        ("[{op: remove, path: /a}]", "JSON6902[0]: the operation on `/a` failed"),
        ("[{op: add, path: /a, value: [null]}]", "not TOML"),
    ] {
        let found = message(&run(V2, &[], &[operation]).unwrap_err());
        assert!(found.contains(expected), "{found}");
    }
}
