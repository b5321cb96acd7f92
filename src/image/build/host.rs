//! Whether this machine can make the Debian layer, and what to do if it cannot.

use super::tool;
use crate::base::error::{Hint, Result, eyre};

/// Fails unless this host can build the Debian layer for `image`.
pub fn check(image: &str, arch: &str) -> Result<()> {
    let has_apt = tool::find("apt-get").is_some();
    verdict(std::env::consts::OS, has_apt, image, arch)
}

fn verdict(os: &str, has_apt: bool, image: &str, arch: &str) -> Result<()> {
    let cause = match os {
        "linux" if has_apt => return Ok(()),
        "linux" => "building an image takes apt-get, and PATH has none",
        _ => "building an image takes mmdebstrap, which runs only on Linux",
    };
    let version = env!("CARGO_PKG_VERSION");
    Err(eyre!(cause)
        .hint("if the engine reaches Docker Hub, `kindrs create cluster` needs no build")
        .hint(format!(
            "otherwise run the same command with kindrs {version} on an {arch} machine with Debian \
             or Ubuntu, and copy the result here: `ssh MACHINE docker save {image} | docker load`"
        )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::{hints, message};

    #[test]
    fn a_host_that_cannot_build_is_told_how_to_get_the_image() {
        let verdict = |os, has_apt| verdict(os, has_apt, "kindrs/node:v1", "arm64");
        assert!(verdict("linux", true).is_ok());
        for (os, has_apt, cause) in [
            ("macos", true, "only on Linux"),
            ("windows", false, "only on Linux"),
            ("linux", false, "apt"),
        ] {
            let error = verdict(os, has_apt).unwrap_err();
            assert!(message(&error).contains(cause));
            assert!(hints(&error)[1].contains("docker save kindrs/node:v1 | docker load"));
        }
    }
}
