//! Kubernetes from an official `kubernetes-server` tarball.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use semver::Version;
use tokio::process::Command;

use super::programs::{COMPONENTS, NODE_PROGRAMS};
use super::{elf, tool};
use crate::base::error::{Hint, Result, WrapErr, bail, eyre};

/// Returns the version and the files that a build needs, which are put in `dir`.
pub async fn unpack(location: &str, dir: &Path, arch: &str) -> Result<(Version, Vec<PathBuf>)> {
    let mut file = PathBuf::from(location);
    if location.starts_with("https://") || location.starts_with("http://") {
        file = dir.join("download");
        let mut curl = Command::new("curl");
        curl.args([
            "--fail",
            "--silent",
            "--show-error",
            "--location",
            "--globoff",
            "--retry",
            "3",
        ]);
        tool::run(curl.arg("--output").arg(&file).arg(location))
            .await
            .wrap_err("cannot download the tarball")
            .hint("check the URL, or download the file yourself and name that")?;
    }
    let dir = dir.to_owned();
    let arch = arch.to_owned();
    let read = move || extract(File::open(file)?, &dir).and_then(|()| select(&dir, &arch));
    tokio::task::spawn_blocking(read)
        .await?
        .wrap_err_with(|| format!("cannot use {location}"))
        .hint("name a release's kubernetes-server-linux-<architecture>.tar.gz")
}

/// Writes the files that we know by name. No path, link or mode in the archive has any effect.
fn extract(archive: impl Read, dir: &Path) -> Result<()> {
    let programs = NODE_PROGRAMS.iter().chain(&COMPONENTS).map(|name| name.to_string());
    let known: Vec<_> = programs.chain(COMPONENTS.map(|name| format!("{name}.tar"))).collect();

    let mut archive = BufReader::new(archive);
    let compressed = archive.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    let archive: Box<dyn Read> =
        if compressed { Box::new(MultiGzDecoder::new(archive)) } else { Box::new(archive) };
    let mut archive = tar::Archive::new(archive);
    for entry in archive.entries()? {
        // The library's message quotes the bytes that it could not read.
        let mut entry = entry.map_err(|_| eyre!("it is not a whole tar archive"))?;
        let path = entry.path()?.to_string_lossy().into_owned();
        let name = match path.trim_start_matches("./") {
            "kubernetes/version" => Some("version"),
            path => path
                .strip_prefix("kubernetes/server/bin/")
                .filter(|name| known.iter().any(|known| known == name)),
        };
        if let Some(name) = name.filter(|_| entry.header().entry_type().is_file()) {
            let written = io::copy(&mut entry, &mut File::create(dir.join(name))?)?;
            if written != entry.size() {
                bail!("it ends in the middle of {name}");
            }
        }
    }
    // The checksum comes after the last entry.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(())
}

fn select(dir: &Path, arch: &str) -> Result<(Version, Vec<PathBuf>)> {
    let text = fs::read_to_string(dir.join("version"))
        .map_err(|_| eyre!("it has no kubernetes/version"))?;
    let version = text.trim().trim_start_matches('v').parse();
    let version = version.wrap_err("its kubernetes/version does not hold a version")?;
    let mut files = Vec::new();
    for name in NODE_PROGRAMS.iter().chain(&COMPONENTS) {
        let program = dir.join(name);
        let image = dir.join(format!("{name}.tar"));
        if program.exists() {
            elf::check(&program, name, arch)?;
            files.push(program);
        } else if image.exists() {
            files.push(image);
        } else {
            bail!("it has no kubernetes/server/bin/{name}");
        }
    }
    Ok((version, files))
}

#[cfg(test)]
mod tests {
    use tar::EntryType;

    use super::*;

    const AMD64: &[u8] = b"\x7fELF..............\x3e\x00";

    /// Names are written raw, as the library refuses to make hostile ones.
    fn archive(entries: &[(&str, EntryType, &[u8])]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for &(name, kind, content) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_link_name("../escaped").unwrap();
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, content).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn names(dir: &Path) -> Vec<String> {
        let entries = fs::read_dir(dir).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    #[test]
    fn nothing_is_written_outside_the_target() {
        let outer = tempfile::tempdir().unwrap();
        let dir = outer.path().join("target");
        fs::create_dir(&dir).unwrap();
        let hostile = archive(&[
            ("../escaped", EntryType::Regular, b"x"),
            ("kubernetes/server/bin/../escaped", EntryType::Regular, b"x"),
            ("kubernetes/server/bin/kubeadm", EntryType::Symlink, b""),
            ("kubernetes/server/bin/kubeadm", EntryType::Regular, b"x"),
        ]);
        extract(&hostile[..], &dir).unwrap();
        assert_eq!(names(outer.path()), ["target"]);
        assert_eq!(names(&dir), ["kubeadm"]);
    }

    #[test]
    fn a_cut_archive_is_refused() {
        let whole = archive(&[("kubernetes/server/bin/kubelet", EntryType::Regular, &[0; 2000])]);
        let error = extract(&whole[..1500], tempfile::tempdir().unwrap().path()).unwrap_err();
        assert_eq!(error.to_string(), "it ends in the middle of kubelet");
    }

    #[test]
    fn an_image_stands_in_for_a_missing_component() {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path();
        fs::write(dir.join("version"), "v1.35.0-rc.1+abc\n").unwrap();
        for name in NODE_PROGRAMS.iter().chain(&COMPONENTS[1..]) {
            fs::write(dir.join(name), AMD64).unwrap();
        }
        let fault = |arch| select(dir, arch).unwrap_err().to_string();
        assert_eq!(fault("amd64"), "it has no kubernetes/server/bin/kube-apiserver");
        assert_eq!(fault("arm64"), "kubeadm is built for amd64, but the engine runs arm64");

        fs::write(dir.join("kube-apiserver.tar"), "").unwrap();
        let (version, files) = select(dir, "amd64").unwrap();
        assert_eq!(version.to_string(), "1.35.0-rc.1+abc");
        assert!(files.contains(&dir.join("kube-apiserver.tar")));
    }
}
