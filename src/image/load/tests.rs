use std::io::Write;

use futures::TryStreamExt;
use serde_json::{Value, json};

use super::archive::digest_of;
use super::catalog::{NAME, blob_path};
use super::store::Settings;
use super::*;

#[derive(Default)]
struct Sample(Vec<(String, Vec<u8>)>);

impl Sample {
    fn file(&mut self, path: &str, bytes: impl Into<Vec<u8>>) {
        self.0.push((path.to_owned(), bytes.into()));
    }

    fn blob(&mut self, text: impl ToString) -> Value {
        let digest = digest_of(text.to_string());
        self.file(&blob_path(&digest), text.to_string());
        json!({"digest": digest})
    }

    fn image(&mut self, os: &str, arch: &str, layers: &[&str]) -> Value {
        let config = self.blob(config(os, arch, layers));
        let layers: Vec<_> = layers.iter().map(|layer| self.blob(layer)).collect();
        self.blob(json!({"config": config, "layers": layers}))
    }

    fn named_index(&mut self, manifests: &[Value]) {
        let mut index = self.blob(json!({"manifests": manifests}));
        index["annotations"] = json!({NAME: "app:1"});
        self.file("index.json", json!({"manifests": [index]}).to_string());
    }

    fn tar(&self) -> tar::Builder<Vec<u8>> {
        let mut tar = tar::Builder::new(Vec::new());
        for (path, bytes) in &self.0 {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            tar.append_data(&mut header, path, bytes.as_slice()).unwrap();
        }
        tar
    }

    async fn open(&self) -> Result<(Archive, Vec<Packed>)> {
        open(&self.tar().into_inner().unwrap()).await
    }
}

fn config(os: &str, arch: &str, layers: &[&str]) -> Value {
    let diff_ids: Vec<_> = layers.iter().map(digest_of).collect();
    json!({"os": os, "architecture": arch, "rootfs": {"diff_ids": diff_ids}})
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

async fn open(bytes: &[u8]) -> Result<(Archive, Vec<Packed>)> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let archive = Archive::open(file.path().to_owned()).await?;
    let images = catalog::read(&archive, "amd64").await?;
    Ok((archive, images))
}

#[tokio::test]
async fn nameless_images_that_the_index_lacks_are_found() {
    let mut sample = Sample::default();
    let indexed = ["a", "b"].map(|layer| sample.image("linux", "amd64", &[layer]));
    sample.file("index.json", json!({"manifests": [indexed[1]]}).to_string());
    let path = |text: String| blob_path(&digest_of(text));
    let entries = ["a", "b"].map(|layer| {
        let config = config("linux", "amd64", &[layer]).to_string();
        json!({"Config": path(config), "RepoTags": null, "Layers": [path(layer.into())]})
    });
    sample.file("manifest.json", json!(entries).to_string());
    let layers: Vec<_> = sample.open().await.unwrap().1.into_iter().map(|i| i.diff_ids).collect();
    assert_eq!(layers, [[digest_of("b")], [digest_of("a")]]);
}

#[test]
fn names_are_spelled_as_the_kubelet_asks() {
    for (given, full) in [
        ("app", "docker.io/library/app:latest"),
        ("team/app:v1.2", "docker.io/team/app:v1.2"),
        ("docker.io/app:1", "docker.io/library/app:1"),
        ("localhost/app", "localhost/app:latest"),
        ("host:5000/app", "host:5000/app:latest"),
        ("r.test/app:1@sha256:ab", "r.test/app@sha256:ab"),
    ] {
        assert_eq!(name::normalize(given), full);
    }
}

#[test]
fn the_snapshotter_is_found_in_old_and_new_configs() {
    for table in ["'io.containerd.grpc.v1.cri'.containerd", "'io.containerd.cri.v1.images'"] {
        let dump = format!("root = '/r'\n[plugins.{table}]\nsnapshotter = 'native'");
        let expected = Settings { root: "/r".into(), snapshotter: "native".into() };
        assert_eq!(Settings::parse(&dump).unwrap(), expected);
    }
}

#[tokio::test]
async fn an_index_gives_the_native_platform_or_else_the_one_that_is_there() {
    for (present, expected) in [(["arm64", "amd64"], "amd64"), (["arm64", "s390x"], "arm64")] {
        let mut sample = Sample::default();
        let mut manifests = vec![json!({"digest": digest_of("never pulled")})];
        manifests.push(sample.image("unknown", "unknown", &["attestation"]));
        manifests.extend(present.map(|arch| sample.image("linux", arch, &[arch])));
        sample.named_index(&manifests);
        let (_, images) = sample.open().await.unwrap();
        assert_eq!(images.len(), 1);
        assert_eq!(images[0].label(), "docker.io/library/app:1");
        assert_eq!(images[0].diff_ids, [digest_of(expected)]);
    }
}

#[tokio::test]
async fn dockers_format_may_have_linked_and_compressed_layers() {
    let mut sample = Sample::default();
    sample.file("a/layer.tar", "one");
    sample.file("./c.tar.gz", gzip(b"two"));
    sample.file("c.json", config("linux", "amd64", &["one", "one", "two"]).to_string());
    let layers = ["a/layer.tar", "b/layer.tar", "c.tar.gz"];
    let manifest = json!([{"Config": "c.json", "RepoTags": null, "Layers": layers}]);
    sample.file("manifest.json", manifest.to_string());
    let mut tar = sample.tar();
    let mut link = tar::Header::new_gnu();
    link.set_entry_type(tar::EntryType::Symlink);
    link.set_size(0);
    tar.append_link(&mut link, "b/layer.tar", "../a/layer.tar").unwrap();

    let (archive, images) = open(&gzip(&tar.into_inner().unwrap())).await.unwrap();
    let layers: Vec<_> = images[0].layers.iter().collect();
    let digests: Vec<_> = layers.iter().map(|layer| layer.digest.clone()).collect();
    assert_eq!(digests, [digest_of("one"), digest_of("one"), digest_of(gzip(b"two"))]);
    payload::verify(&archive, &layers).await.unwrap();
}

#[tokio::test]
async fn a_payload_is_the_same_image_with_only_the_chosen_layers() {
    let mut sample = Sample::default();
    let top = "t".repeat(1_200_001);
    let image = sample.image("linux", "amd64", &["base", &top]);
    sample.named_index(&[image]);
    let (archive, images) = sample.open().await.unwrap();

    let payload = payload::build(&archive, &[&images[0]], &[&images[0].layers[1]]).unwrap();
    let bytes = payload.tar.map_ok(Vec::from).try_concat().await.unwrap();
    let (sent, copies) = open(&bytes).await.unwrap();
    assert_eq!((&copies[1].names, &copies[1].manifest), (&images[0].names, &images[0].manifest));
    assert_eq!(copies[0].layers[0].content, None);
    payload::verify(&sent, &[&copies[0].layers[1]]).await.unwrap();
}

#[tokio::test]
async fn damage_is_found_before_anything_is_sent() {
    let mut sample = Sample::default();
    let image = sample.image("linux", "amd64", &["layer"]);
    sample.named_index(&[image]);
    sample.file(&blob_path(&digest_of("layer")), vec![b'x'; 5000]);
    let (archive, images) = sample.open().await.unwrap();
    let error = payload::verify(&archive, &[&images[0].layers[0]]).await.unwrap_err();
    assert!(message(&error).contains("damaged"));

    let tar = sample.tar().into_inner().unwrap();
    for (bytes, complaint) in [
        (&tar[..tar.len() - 3000], "cut short"),
        (&[b'?'; 2000], "not a tar archive"),
        (&[], "no Linux image"),
    ] {
        let error = message(&open(bytes).await.map(drop).unwrap_err());
        assert!(error.contains(complaint), "{error}");
    }
}
