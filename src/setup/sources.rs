//! The text of manifests, from files, directories, kustomizations and URLs.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::host::{Host, Missing};
use super::manifests;
use crate::base::deadline;
use crate::base::error::{self, Hint, Result, WrapErr, ensure, unless_interrupted};
use crate::config::setup::ManifestSource;
use crate::health::diagnosis::Budget;
use crate::pki;

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Returns the manifests that a source stands for, each with what to call it.
pub(super) async fn texts(
    host: &Host<'_>,
    source: &ManifestSource,
) -> Result<Vec<(String, String)>> {
    let path = match source {
        ManifestSource::Url(url) => {
            let text = deadline::within(deadline::secs(120), "its server", download(url));
            return Ok(vec![(
                source.to_string(),
                unless_interrupted(&host.env.executor.interrupt, text).await?,
            )]);
        }
        ManifestSource::Path(path) => &path.full,
    };
    if let Some(directory) = kustomization(path) {
        return Ok(vec![(source.to_string(), kustomize(host, directory).await?)]);
    }
    let read = |file: &PathBuf| {
        let name = file.strip_prefix(host.directory).unwrap_or(file).display().to_string();
        let text = File::open(file).map_err(Into::into).and_then(manifests::text);
        Ok((name.clone(), if file == path { text? } else { text.wrap_err(name)? }))
    };
    manifest_files(path)?.iter().map(read).collect()
}

/// As kubectl does, this leaves out the directories in a directory.
fn manifest_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.metadata().wrap_err_with(|| path.display().to_string())?.is_dir() {
        ensure!(path.is_file(), "it is not a regular file");
        return Ok(vec![path.into()]);
    }
    let mut files =
        std::fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| {
        // macOS and Emacs leave files of these endings.
        let name = file.file_name().unwrap_or_default().as_encoded_bytes();
        let is_side_file = name.starts_with(b"._") || name.starts_with(b".#");
        let is_manifest = |ending: &std::ffi::OsStr| {
            ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known))
        };
        file.extension().is_some_and(is_manifest) && !is_side_file && !file.is_dir()
    });
    ensure!(
        !files.is_empty(),
        "it holds no .yaml, .yml or .json file, and directories in it are not searched"
    );
    files.sort();
    Ok(files)
}

/// Returns a kustomization's directory, given that directory or its kustomization file.
fn kustomization(path: &Path) -> Option<&Path> {
    if KUSTOMIZATIONS.iter().any(|name| path.ends_with(name)) {
        return path.parent().filter(|_| path.is_file());
    }
    KUSTOMIZATIONS.iter().any(|name| path.join(name).is_file()).then_some(path)
}

async fn kustomize(host: &Host<'_>, directory: &Path) -> Result<String> {
    let render = async |program, verb| {
        let mut command = host.command(program);
        command.arg(verb).arg(directory);
        host.output(command, Budget::new(deadline::secs(300))).await
    };
    let rendered = match render("kustomize", "build").await {
        Err(error) if error::is::<Missing>(&error) => render("kubectl", "kustomize").await,
        other => other,
    };
    match rendered {
        Err(error) if error::is::<Missing>(&error) => {
            Err(error.hint("a kustomization needs kustomize or kubectl in PATH"))
        }
        other => manifests::text(other?),
    }
}

async fn download(url: &str) -> Result<String> {
    pki::install_tls_provider();
    let response = reqwest::Client::builder().build()?.get(url).send().await;
    // The URL may hold a token.
    let mut response = response
        .and_then(reqwest::Response::error_for_status)
        .map_err(reqwest::Error::without_url)?;
    let mut bytes = Vec::new();
    while bytes.len() <= manifests::MAX_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend_from_slice(&chunk);
    }
    manifests::text(&bytes[..])
}
