//! Pulling an image without the engine, whose API takes no mirror and no CA.

use std::io::Seek;

use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::manifest::ImageIndexEntry;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde_json::json;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use super::{Progress, Report};
use crate::base::deadline;
use crate::base::error::{Result, WrapErr, combine, eyre};
use crate::config::{Extras, Registry};
use crate::engine::Engine;

const TAR_BLOCK: usize = 512;

/// One place that may have the image.
#[derive(Debug)]
struct Source<'a> {
    image: Reference,
    tls: bool,
    settings: Option<&'a Registry>,
}

/// Returns whether the config has anything to say about how this image is pulled.
pub(super) fn applies(extras: &Extras, name: &str) -> bool {
    let listed = |image: Reference| extras.registry(image.registry()).is_some();
    !extras.trusted_cas.is_empty() || name.parse().is_ok_and(listed)
}

/// Returns the image's name on the engine. A digest becomes a tag, as an engine knows a digest only
/// if it pulled the image itself.
fn local_name(image: &Reference) -> String {
    let tag = image.digest().map(|digest| digest.replace(':', "-"));
    format!(
        "{}/{}:{}",
        image.registry(),
        image.repository(),
        tag.as_deref().or(image.tag()).unwrap_or("latest")
    )
}

/// Returns what to create containers from, if an earlier call of `fetch` got this image.
pub(super) async fn fetched(engine: &Engine, name: &str) -> Result<Option<String>> {
    let Ok(image) = name.parse::<Reference>() else { return Ok(None) };
    let found = engine.inspect_image(&local_name(&image)).await?;
    Ok(found.map(|found| if image.digest().is_some() { found.id } else { name.to_owned() }))
}

/// Tries the mirrors in their order, then the registry. Returns what to create containers from.
pub(super) async fn fetch(
    engine: &Engine,
    extras: &Extras,
    name: &str,
    progress: &Progress,
) -> Result<String> {
    let image: Reference =
        name.parse().wrap_err_with(|| format!("{name:?} is not an image's name"))?;
    let mut errors = Vec::new();
    for source in sources(extras, &image) {
        let host = source.image.registry();
        progress(Report::Status(format!("pulling {} from {host}", image.repository())));
        match download(engine, extras, &source, &local_name(&image)).await {
            Ok(archive) => {
                engine.load(ReaderStream::with_capacity(archive, 256 << 10)).await?;
                return fetched(engine, name)
                    .await?
                    .ok_or_else(|| eyre!("the engine did not keep {name}"));
            }
            Err(error) => errors.push(error.wrap_err(format!("cannot pull {name} from {host}"))),
        }
    }
    combine(errors).and(Err(eyre!("nothing offers {name}")))
}

fn sources<'a>(extras: &'a Extras, image: &Reference) -> Vec<Source<'a>> {
    let own = extras.registry(image.registry());
    let mirror = |url: &String| {
        let (scheme, rest) = url.split_once("://")?;
        let (host, prefix) = rest
            .split_once("/v2/")
            .map_or((rest, String::new()), |(host, path)| (host, format!("{path}/")));
        let host = host.trim_end_matches("/v2").to_owned();
        let repository = prefix + image.repository();
        let image = match image.digest() {
            Some(digest) => Reference::with_digest(host, repository, digest.to_owned()),
            None => {
                Reference::with_tag(host, repository, image.tag().unwrap_or("latest").to_owned())
            }
        };
        Some(Source { image, tls: scheme == "https", settings: extras.mirror(url) })
    };
    let mut sources: Vec<_> = own.iter().flat_map(|own| &own.mirrors).filter_map(mirror).collect();
    sources.push(Source { image: image.clone(), tls: true, settings: own });
    if own.is_some_and(|own| own.insecure) {
        sources.push(Source { image: image.clone(), tls: false, settings: own });
    }
    sources
}

fn client(engine: &Engine, extras: &Extras, source: &Source<'_>) -> Result<Client> {
    let authorities =
        extras.trusted_cas.iter().chain(source.settings.and_then(|own| own.ca.as_ref()));
    let blocks =
        authorities.flat_map(|ca| x509_parser::pem::Pem::iter_from_buffer(&ca.bytes)).flatten();
    let arch = engine.facts().arch.clone();
    let choose = move |entries: &[ImageIndexEntry]| {
        let fits = |entry: &&ImageIndexEntry| {
            entry
                .platform
                .as_ref()
                .is_some_and(|p| p.os.to_string() == "linux" && p.architecture.to_string() == arch)
        };
        entries.iter().find(fits).map(|entry| entry.digest.clone())
    };
    crate::pki::install_tls_provider();
    Ok(Client::try_from(ClientConfig {
        protocol: if source.tls { ClientProtocol::Https } else { ClientProtocol::Http },
        accept_invalid_certificates: source.settings.is_some_and(|own| own.insecure),
        extra_root_certificates: blocks
            .map(|block| Certificate { encoding: CertificateEncoding::Der, data: block.contents })
            .collect(),
        platform_resolver: Some(Box::new(choose)),
        connect_timeout: Some(deadline::secs(10)),
        read_timeout: Some(deadline::secs(120)),
        ..ClientConfig::default()
    })?)
}

/// Returns an archive that the engine can load. The client checks every digest.
async fn download(
    engine: &Engine,
    extras: &Extras,
    source: &Source<'_>,
    tag: &str,
) -> Result<File> {
    let client = client(engine, extras, source)?;
    let login = source.settings.and_then(|own| own.login.as_ref());
    let auth = login.map_or(RegistryAuth::Anonymous, |login| {
        RegistryAuth::Basic(login.username.clone(), login.password())
    });
    let (manifest, _) = client.pull_image_manifest(&source.image, &auth).await?;

    let mut archive = File::from_std(tempfile::tempfile()?);
    let blobs = [&manifest.config].into_iter().chain(&manifest.layers);
    for (number, blob) in blobs.enumerate() {
        let size = usize::try_from(blob.size)?;
        archive.write_all(header(&number.to_string(), size)?.as_bytes()).await?;
        client.pull_blob(&source.image, blob, &mut archive).await?;
        archive.write_all(&vec![0; size.next_multiple_of(TAR_BLOCK) - size]).await?;
    }
    archive.flush().await?;
    let layers: Vec<_> = (1..=manifest.layers.len()).map(|number| number.to_string()).collect();
    let index = json!([{"Config": "0", "RepoTags": [tag], "Layers": layers}]).to_string();
    let mut rest = tar::Builder::new(archive.into_std().await);
    rest.append(&header("manifest.json", index.len())?, index.as_bytes())?;
    let mut archive = rest.into_inner()?;
    archive.rewind()?;
    Ok(File::from_std(archive))
}

fn header(name: &str, size: usize) -> Result<tar::Header> {
    let mut header = tar::Header::new_gnu();
    header.set_path(name)?;
    header.set_size(size as u64);
    header.set_mode(0o644);
    header.set_cksum();
    Ok(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirrors_come_first_and_keep_the_digest() {
        let mirrors = ["http://a:5000", "https://b/v2/cache"].map(String::from).into();
        let hub =
            Registry { host: "docker.io".into(), mirrors, login: None, ca: None, insecure: false };
        let extras = Extras { registries: vec![hub], ..Extras::default() };
        let digest = format!("sha256:{}", "a".repeat(64));
        let image: Reference = format!("kindest/node:v1@{digest}").parse().unwrap();
        let sources = sources(&extras, &image);
        let places: Vec<_> =
            sources.iter().map(|s| (s.tls, s.image.registry(), s.image.repository())).collect();
        assert_eq!(
            places,
            [
                (false, "a:5000", "kindest/node"),
                (true, "b", "cache/kindest/node"),
                (true, "docker.io", "kindest/node")
            ]
        );
        assert!(sources.iter().all(|source| source.image.digest() == Some(&digest)));
    }
}
