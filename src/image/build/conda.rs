//! Programs from conda-forge.

use std::fs;
use std::path::PathBuf;

use semver::Version;
use tokio::process::Command;

use super::cache::Cache;
use super::programs::{COMPONENTS, NODE_PROGRAMS};
use super::tool;
use crate::base::error::{Hint, Result, WrapErr, eyre, message};

pub const COREDNS_VERSION: &str = "1.8.4";
/// How mamba and conda say that a package is missing.
const NOT_FOUND: [&str; 2] = ["does not exist (perhaps", "PackagesNotFoundError"];

pub async fn kubernetes(cache: &Cache, version: &Version, arch: &str) -> Result<Vec<PathBuf>> {
    let specs = ["client", "node", "server"].map(|part| format!("kubernetes-{part}=={version}"));
    let names = [&NODE_PROGRAMS[..], &COMPONENTS].concat();
    programs(cache, &format!("kubernetes-{version}-{arch}"), &specs, &names, arch)
        .await
        .wrap_err_with(|| format!("cannot get Kubernetes v{version} from conda-forge"))
}

/// Fetches the program `name` from the package of that name.
pub async fn program(cache: &Cache, name: &str, version: &str, arch: &str) -> Result<Vec<PathBuf>> {
    programs(
        cache,
        &format!("{name}-{version}-{arch}"),
        &[format!("{name}=={version}")],
        &[name],
        arch,
    )
    .await
    .wrap_err_with(|| format!("cannot get {name} from conda-forge"))
}

/// Fetches the programs `names` from the packages `specs`, and caches them as `entry`.
async fn programs(
    cache: &Cache,
    entry: &str,
    specs: &[String],
    names: &[&str],
    arch: &str,
) -> Result<Vec<PathBuf>> {
    let dir = cache.entry(entry, |dir| async move {
        let client = ["micromamba", "mamba", "conda"].into_iter().find_map(tool::find);
        let client = client
            .ok_or_else(|| eyre!("none of micromamba, mamba and conda is on PATH"))
            .hint("put micromamba on PATH: it is one file, from https://github.com/mamba-org/micromamba-releases")?;
        let prefix = dir.with_file_name("environment");
        let mut create = Command::new(&client);
        create
            .args(["create", "--yes", "--no-deps", "--override-channels"])
            .args(["--channel", "conda-forge", "--prefix"])
            .arg(&prefix)
            .args(specs)
            .env("CONDA_PKGS_DIRS", cache.path("conda"))
            .env("CONDA_SUBDIR", if arch == "arm64" { "linux-aarch64" } else { "linux-64" })
            .envs(["CONDA_REGISTER_ENVS", "MAMBA_REGISTER_ENVS"].map(|name| (name, "false")));
        let client = client.file_name().unwrap_or_default().display();
        let package = specs.first().and_then(|spec| spec.split('=').next()).unwrap_or_default();
        let created = tool::run(&mut create).await.map_err(|error| {
            let said = message(&error);
            if NOT_FOUND.iter().any(|phrase| said.contains(phrase)) {
                eyre!("{client} finds no such version for {arch}")
            } else {
                error
            }
        });
        created.hint(format!(
            "`{client} search -c conda-forge {package}` lists the versions that it can reach"
        ))?;

        fs::create_dir(&dir)?;
        for name in names {
            // A client may be set to link files in from its package directory.
            fs::canonicalize(prefix.join("bin").join(name))
                .and_then(|file| fs::hard_link(file, dir.join(name)))
                .wrap_err_with(|| format!("cannot take {name} from the packages"))?;
        }
        Ok(())
    });
    let dir = dir.await?;
    Ok(names.iter().map(|name| dir.join(name)).collect())
}
