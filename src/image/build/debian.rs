//! The Debian root file system that all images start from.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tokio::process::Command;

use super::cache::Cache;
use super::{embedded, tool};
use crate::base::error::{Hint, Result, WrapErr, ensure, eyre};

pub const REPOSITORY: &str = "kindrs/base:";
const SUITE: &str = "trixie";
const KEYRING: &str = "usr/share/keyrings/debian-archive-keyring.gpg";

/// What mmdebstrap is asked for, apart from where this host gets it.
pub struct Base {
    args: Vec<String>,
    /// The other suites that single packages come from, separated by spaces.
    extra_suites: String,
}

impl Base {
    pub fn new(arch: &str, containerd_suite: Option<&str>) -> Result<Self> {
        let hook = |stage, file| {
            embedded::text(file).map(|script| format!("--{stage}-hook={}", script.trim_end()))
        };
        let lines = embedded::text("base/packages")?.lines();
        let packages = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        if let Some(suite) = containerd_suite {
            let plain = !suite.is_empty() && suite.bytes().all(|b| b.is_ascii_lowercase());
            ensure!(plain, "{suite:?} is not the code name of a Debian suite, such as forky");
        }
        let packages = packages.map(|name| match containerd_suite {
            Some(suite) if name.starts_with("containerd/") => format!("containerd/{suite}"),
            _ => name.to_owned(),
        });
        let packages: Vec<_> = packages.collect();
        let suites = packages.iter().filter_map(|name| Some(name.split_once('/')?.1));
        let suites: BTreeSet<_> = suites.filter(|suite| *suite != SUITE).collect();
        let args = vec![
            "--variant=apt".to_owned(),
            format!("--architectures={arch}"),
            format!("--include={}", packages.join(",")),
            hook("customize", "base/trim.sh")?,
            hook("setup", "base/add-suite.sh")?,
            SUITE.to_owned(),
        ];
        Ok(Self { args, extra_suites: Vec::from_iter(suites).join(" ") })
    }

    fn key(&self) -> String {
        format!("{SUITE}-{}", hex::encode(&Sha256::digest(self.args.join("\0"))[..6]))
    }

    pub fn tag(&self) -> String {
        format!("{REPOSITORY}{}", self.key())
    }

    fn file_name(&self) -> String {
        format!("debian-{}.tar", self.key())
    }

    pub fn is_in(&self, cache: &Cache) -> bool {
        cache.path(&self.file_name()).exists()
    }

    /// Returns the file system as a tar archive in the cache.
    pub async fn rootfs(&self, cache: &Cache) -> Result<PathBuf> {
        let made = cache.entry(&self.file_name(), |target| self.install(cache, target)).await;
        made.wrap_err_with(|| format!("cannot install Debian {SUITE}"))
    }

    async fn install(&self, cache: &Cache, target: PathBuf) -> Result<()> {
        let program = match tool::find("mmdebstrap") {
            Some(program) => program,
            None => unpack(cache, "mmdebstrap").await?.join("usr/bin/mmdebstrap"),
        };
        let mut keys = Path::new("/").join(KEYRING);
        if !keys.exists() {
            keys = unpack(cache, "debian-archive-keyring").await?.join(KEYRING);
        }
        // Without root, apt runs as another user, who may not be able to enter the cache.
        let keyring = tempfile::Builder::new().suffix(".gpg").tempfile()?;
        fs::copy(keys, &keyring)?;

        let mut command = Command::new(program);
        command.arg("--keyring").arg(keyring.path()).args(&self.args).arg(target);
        command.env("BASE_SUITE", SUITE).env("EXTRA_SUITES", &self.extra_suites);
        follow_host_apt(&mut command).await;
        tool::run(&mut command).await.map(drop).hint(
            "mmdebstrap needs perl, a Debian mirror, and either root or the uidmap package with a range in /etc/subuid",
        )
    }
}

/// Passes the host's mirrors and proxies to mmdebstrap, which does not read apt's configuration.
async fn follow_host_apt(mmdebstrap: &mut Command) {
    for scheme in ["http", "https"] {
        let proxy = apt_setting(&format!("Acquire::{scheme}::Proxy")).await;
        if let Some(proxy) = proxy.filter(|proxy| proxy.contains("://")) {
            mmdebstrap.env(format!("{scheme}_proxy"), proxy);
        }
    }
    let list = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"];
    let sources = sources(&ask_apt("apt-get", &list).await);
    if sources.is_empty() {
        return;
    }
    mmdebstrap.args(sources);
    // A host whose mirror is a snapshot has these set for it.
    for key in ["Acquire::Check-Date", "Acquire::Check-Valid-Until"] {
        if let Some(value) = apt_setting(key).await {
            mmdebstrap.arg(format!("--aptopt={key} {value:?}"));
        }
    }
}

async fn apt_setting(key: &str) -> Option<String> {
    let values = ask_apt("apt-config", &["dump", "--format=%v%n", key]).await;
    values.lines().next().filter(|value| !value.is_empty()).map(str::to_owned)
}

/// Returns an apt program's output, or nothing on a host without apt.
async fn ask_apt(program: &str, args: &[&str]) -> String {
    tool::run(Command::new(program).args(args)).await.unwrap_or_default()
}

/// Returns source lines for the host's own Debian mirrors. With none, mmdebstrap uses its default.
fn sources(archives: &str) -> Vec<String> {
    // The lines stay in the image, so they must hold no password and no path of the host.
    let usable = || archives.lines().filter(|uri| uri.starts_with("http") && !uri.contains('@'));
    // Other vendors have paths like /linux/debian/, so only a top-level one counts.
    let find = |path| usable().find(|uri| uri.splitn(4, '/').nth(3) == Some(path));
    let Some(main) = find("debian/") else { return Vec::new() };
    let security = find("debian-security/").map(|uri| format!("deb {uri} {SUITE}-security main"));
    std::iter::once(format!("deb {main} {SUITE} main")).chain(security).collect()
}

/// Unpacks one of the host's packages into the cache, and changes nothing on the system.
async fn unpack(cache: &Cache, package: &str) -> Result<PathBuf> {
    let unpacked = cache.entry(package, |root| async move {
        let work = root.with_file_name("apt");
        fs::create_dir_all(work.join("lists/partial"))?;
        let hooks = "#clear APT::Update::Pre-Invoke;\n\
                     #clear APT::Update::Post-Invoke;\n\
                     #clear APT::Update::Post-Invoke-Success;\n";
        fs::write(work.join("apt.conf"), hooks)?;
        let apt = |args: &[&str]| {
            let mut command = Command::new("apt-get");
            command.current_dir(&work).args(["-qq", "-c", "apt.conf"]);
            command.arg(format!("-oDir::State::Lists={}/lists", work.display()));
            command.arg(format!("-oDir::Cache={}", work.display())).args(args);
            command
        };
        // A broken third-party source fails the update, and need not stop the download.
        let updated = tool::run(&mut apt(&["update"])).await;
        if let Err(error) = tool::run(&mut apt(&["download", package])).await {
            return Err(updated.err().unwrap_or(error));
        }
        let mut files = fs::read_dir(&work)?.flatten().map(|entry| entry.path());
        let deb = files.find(|path| path.extension().is_some_and(|end| end == "deb"));
        let deb = deb.ok_or_else(|| eyre!("apt-get downloaded nothing"))?;
        tool::run(Command::new("dpkg-deb").arg("--extract").arg(deb).arg(root)).await.map(drop)
    });
    let unpacked = unpacked.await.wrap_err_with(|| format!("{package} is not installed"));
    unpacked.hint(format!("run `sudo apt-get install {package}`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_debian_mirrors_without_passwords_are_used() {
        let archives = "https://vendor.example/linux/debian/\n\
                        http://me:secret@private.example/debian/\n\
                        http://mirror.example/debian-security/\n\
                        http://mirror.example/debian/\n";
        let expected = [
            "deb http://mirror.example/debian/ trixie main",
            "deb http://mirror.example/debian-security/ trixie-security main",
        ];
        assert_eq!(sources(archives), expected);
        assert!(sources("http://mirror.example/ubuntu/\n").is_empty());
    }

    #[test]
    fn another_containerd_is_another_base() {
        let tag = |suite| Base::new("amd64", suite).map(|base| base.tag());
        assert_ne!(tag(None).unwrap(), tag(Some("trixie")).unwrap());
        assert!(tag(Some("forky/ main")).is_err());
    }
}
