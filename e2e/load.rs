//! `load docker-image` and `load image-archive`, on a cluster with a control plane and a worker.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{BUSYBOX, Cluster, Pod, assert_contains};

pub fn check(cluster: &Cluster) {
    cluster.check("load reaches only the nodes named", || {
        build(cluster, "kindrs-test/note:load", "first");
        let load = cluster.kindrs("load docker-image kindrs-test/note:load --nodes");
        assert_eq!(load.arg(cluster.node("worker")).exits(0).stdout, "");
        assert!(has(cluster, "worker", "kindrs-test/note:load"));
        assert!(!has(cluster, "control-plane", "kindrs-test/note:load"));
    });
    cluster.check("load replaces an image whose tag has moved", || {
        build(cluster, "kindrs-test/note:load", "second");
        cluster.kindrs("load docker-image kindrs-test/note:load").ok();
        let pod = Pod::named("note").container(json!({ "image": "kindrs-test/note:load" }));
        cluster.start(&[pod.on(&cluster.node("worker")).build()]);
        assert_eq!(cluster.in_pod("note", "cat /note").ok(), "second");
    });
    cluster.check("load skips what a node has, and adds a new tag to it", || {
        let again = cluster.kindrs("load docker-image").arg(BUSYBOX).exits(0);
        assert_contains(&again.stderr, "already");
        cluster.docker("tag").arg(BUSYBOX).arg("registry.test:5000/alias").ok();
        cluster.kindrs("load docker-image registry.test:5000/alias").ok();
        assert!(has(cluster, "worker", "registry.test:5000/alias:latest"));
    });
    cluster.check("load takes an archive from docker save", || {
        build(cluster, "kindrs-test/note:saved", "saved");
        cluster.docker("save --output saved.tar kindrs-test/note:saved").ok();
        cluster.kindrs("load image-archive saved.tar").ok();
        assert!(has(cluster, "control-plane", "kindrs-test/note:saved"));
    });
    cluster.check("load takes an index whose other platform is absent", || {
        cluster.write("partial.tar", partial_index());
        cluster.kindrs("load image-archive partial.tar").ok();
        assert!(has(cluster, "worker", PARTIAL));
    });
    cluster.check("load names what is missing", || {
        for words in [
            "docker-image kindrs-test/missing",
            "image-archive missing.tar",
            "docker-image kindrs-test/busybox --nodes missing",
            "docker-image kindrs-test/busybox --name missing",
        ] {
            assert_contains(&cluster.kindrs("load").words(words).exits(1).stderr, "missing");
        }
    });
}

/// Builds busybox with `note` in the file `/note`.
pub fn build(cluster: &Cluster, tag: &str, note: &str) {
    cluster.write("image/note", note);
    cluster.write("image/Dockerfile", format!("FROM {BUSYBOX}\nCOPY note /note\n"));
    cluster.docker("build image --tag").arg(tag).ok();
}

pub fn has(cluster: &Cluster, node: &str, image: &str) -> bool {
    let images = cluster.on_node(node, "ctr --namespace k8s.io images list --quiet").ok();
    images.lines().any(|name| name.ends_with(image))
}

pub const PARTIAL: &str = "docker.io/kindrs-test/partial:latest";

/// An archive like that of a pulled image: its index lists two platforms, and it holds only ours.
pub fn partial_index() -> Vec<u8> {
    let mut files = Vec::new();
    let mut blob = |kind: &str, content: Vec<u8>| {
        let (hash, size) = (hex::encode(Sha256::digest(&content)), content.len());
        files.push((format!("blobs/sha256/{hash}"), content));
        let media_type = format!("application/vnd.oci.image.{kind}");
        json!({ "mediaType": media_type, "digest": format!("sha256:{hash}"), "size": size })
    };
    let bytes = |value: Value| value.to_string().into_bytes();
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let platform = json!({ "os": "linux", "architecture": architecture });

    let layer = blob("layer.v1.tar", archive(vec![("note".into(), b"partial".into())]));
    let mut config = platform.clone();
    config["rootfs"] = json!({ "type": "layers", "diff_ids": [layer["digest"]] });
    let config = blob("config.v1+json", bytes(config));
    let manifest = json!({ "schemaVersion": 2, "config": config, "layers": [layer] });
    let mut ours = blob("manifest.v1+json", bytes(manifest));
    ours["platform"] = platform;
    let mut absent = ours.clone();
    absent["platform"]["architecture"] = json!("s390x");
    absent["digest"] = json!(format!("sha256:{}", "0".repeat(64)));
    let mut index =
        blob("index.v1+json", bytes(json!({ "schemaVersion": 2, "manifests": [absent, ours] })));
    index["annotations"] = json!({ "io.containerd.image.name": PARTIAL });

    files.push(("index.json".into(), bytes(json!({ "schemaVersion": 2, "manifests": [index] }))));
    files.push(("oci-layout".into(), bytes(json!({ "imageLayoutVersion": "1.0.0" }))));
    archive(files)
}

fn archive(files: Vec<(String, Vec<u8>)>) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, path, &content[..]).unwrap();
    }
    archive.into_inner().unwrap()
}
