//! `load docker-image` and `load image-archive`, on a cluster with a control plane and a worker.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rand::RngCore;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{BUSYBOX, Cluster, Pod, assert_contains, eventually, relay_to_engine, same};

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
    cluster.check("load takes several images that the nodes lack", || {
        let images = ["kindrs-test/note:one", "kindrs-test/note:two"];
        images.iter().for_each(|image| build(cluster, image, image));
        cluster.kindrs("load docker-image").words(&images.join(" ")).ok();
        assert_eq!(images.map(|image| has(cluster, "worker", image)), [true; 2]);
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
    cluster.check("a large layer that is cut short leaves nothing, and then loads whole", || {
        large_layer(cluster);
    });
    cluster.check("a new top layer loads whole, and without an export where that can be", || {
        top_layer(cluster);
    });
    cluster.check("nodes share a large layer's archive, and not its files", || {
        shared_layer(cluster);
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

fn large_layer(cluster: &Cluster) {
    const IMAGE: &str = "kindrs-test/note:large";
    // Random, as the containerd store exports layers compressed.
    let mut noise = vec![0; 17 << 20];
    rand::thread_rng().fill_bytes(&mut noise);
    let note = hex::encode(noise);
    build(cluster, IMAGE, &note);
    let load =
        || cluster.kindrs("load docker-image --nodes").arg(cluster.node("worker")).arg(IMAGE);
    let in_root =
        |test: &str| cluster.on_node("worker", &format!("cd /var/lib/containerd; {test}"));

    let (gate, sent) = (Arc::new(Mutex::new(())), AtomicUsize::new(0));
    let (closed, relays_gate) = (gate.lock().unwrap(), gate.clone());
    let engine = relay_to_engine(&cluster.path("load.sock"), move |chunk| {
        if sent.fetch_add(chunk.len(), Ordering::Relaxed) > 6 << 20 {
            drop(relays_gate.lock());
        }
    });
    let volume = cluster.inspect(
        "worker",
        r#"{{range .Mounts}}{{if eq .Destination "/var"}}{{.Source}}{{end}}{{end}}"#,
    );
    let mut loading = load().env("DOCKER_HOST", engine).background();
    // Seen from the host, as the engine runs nothing in a container that it is copying into.
    let part = || {
        cluster.run("sh").arg("-c").arg(r#"ls "$0"/lib/containerd/kindrs-load.*/blobs/sha256/*"#)
    };
    eventually("a part of the layer", || part().arg(&volume).attempt());
    assert_eq!(loading.end_with("INT"), Some(1));
    drop(closed);
    eventually("the clean-up", || in_root("! ls -d kindrs-load.*").attempt());

    let collect = "ctr leases create --id e2e && ctr leases delete --sync e2e";
    let mut collector =
        in_root(&format!("for _ in $(seq 900); do [ -e /run/loaded ] || {{ {collect}; }}; done"))
            .background();
    let said = load().exits(0).stderr;
    in_root("touch /run/loaded").ok();
    assert_eq!(collector.wait(), Some(0), "{}", collector.stderr());
    assert!(!said.contains("after a failure"), "{said}");
    in_root("! ctr --namespace k8s.io snapshots list | grep kindrs-load").ok();
    in_root("! ls -d kindrs-load.*").ok();
    let pod = Pod::named("large").container(json!({ "image": IMAGE }));
    cluster.start(&[pod.on(&cluster.node("worker")).build()]);
    let hash = cluster.in_pod("large", "sha256sum /note").ok();
    assert_contains(&hash, &hex::encode(Sha256::digest(note)));
}

fn shared_layer(cluster: &Cluster) {
    const IMAGE: &str = "kindrs-test/note:shared";
    let fill = "head -c 270000000 /dev/urandom >/data; sha256sum /data >/sum";
    cluster.write("shared/Dockerfile", format!("FROM {BUSYBOX}\nRUN {fill}\n"));
    cluster.docker("build shared --network none --tag").arg(IMAGE).ok();
    let said = cluster.kindrs("load docker-image -v 1").arg(IMAGE).exits(0).stderr;
    assert!(!said.contains("cannot") && !said.contains("after a failure"), "{said}");
    let links = "find /var/lib/containerd/io.containerd.content.v1.content -size +256M -printf %n";
    let names = cluster.node_names();
    let others = names.split_whitespace().filter(|name| *name != "worker");
    let others: Vec<_> = others.map(|name| cluster.node(name)).collect();
    let sharers = if cluster.is_on_podman() { 1 } else { 1 + others.len() };
    assert_eq!(cluster.on_node("worker", links).ok(), sharers.to_string());

    cluster.kindrs("delete image").arg(IMAGE).arg("--nodes").arg(others.join(",")).ok();
    eventually("the other links to go", || same(cluster.on_node("worker", links).attempt()?, "1"));
    let pod = Pod::named("shared").container(json!({ "image": IMAGE }));
    cluster.start(&[pod.on(&cluster.node("worker")).build()]);
    assert_eq!(cluster.in_pod("shared", "sha256sum -c -s /sum && stat -c %h /data").ok(), "1");
    cluster.kubectl("delete pod shared").ok();
    cluster.docker("rmi").arg(IMAGE).ok();
}

fn top_layer(cluster: &Cluster) {
    const IMAGE: &str = "kindrs-test/note:top";
    let worker = cluster.node("worker");
    let exports = Arc::new(AtomicUsize::new(0));
    let seen = exports.clone();
    let engine = relay_to_engine(&cluster.path("top.sock"), move |chunk| {
        seen.fetch_add(usize::from(chunk.contains("/images/get")), Ordering::Relaxed);
    });
    // Returns how many exports it took.
    let load = |top: &str| {
        let base =
            format!("FROM {BUSYBOX}\nRUN head -c 40000000 /dev/urandom >/gone; echo old >/note");
        cluster.write("top/Dockerfile", format!("{base}\nRUN {top}\n"));
        cluster.docker("build top --network none --tag").arg(IMAGE).ok();
        let load = cluster.kindrs("load docker-image --nodes").arg(&worker).arg(IMAGE);
        load.env("DOCKER_HOST", &engine).ok();
        exports.swap(0, Ordering::Relaxed)
    };
    let shown_in = |name: &str| {
        let pod = Pod::named(name).container(json!({ "image": IMAGE }));
        cluster.start(&[pod.on(&worker).build()]);
        cluster.in_pod(name, "test ! -e /gone && cat /note /link").ok()
    };
    load("true");
    let driver = cluster.docker("info --format {{.Driver}}").ok();
    let has_containerd_store = driver == "overlayfs";
    let change = |word| format!("rm /gone; printf {word} >/note; ln /note /link");
    assert_eq!(load(&change("new")), usize::from(driver != "overlay2" && !has_containerd_store));
    assert_eq!(shown_in("top"), "newnew");

    // A name that is not UTF-8 cannot be read from overlay2's files.
    let odd = format!(r#"{}; echo >"$(printf '\377')""#, change("odd"));
    assert_eq!(load(&odd), usize::from(!has_containerd_store));
    assert_eq!(shown_in("top-exported"), "oddodd");
}

/// Builds busybox with `note` in the file `/note`.
pub fn build(cluster: &Cluster, tag: &str, note: &str) {
    cluster.write("image/note", note);
    cluster.write("image/Dockerfile", format!("FROM {BUSYBOX}\nCOPY note /note\n"));
    cluster.docker("build image --tag").arg(tag).ok();
}

/// What a pod of an image that `build` made finds in it.
pub fn note_on(cluster: &Cluster, node: &str, image: &str) -> String {
    cluster.start(&[Pod::named("reader")
        .container(json!({ "image": image }))
        .on(&cluster.node(node))
        .build()]);
    let note = cluster.in_pod("reader", "cat /note").ok();
    cluster.kubectl("delete pod reader").ok();
    note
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
