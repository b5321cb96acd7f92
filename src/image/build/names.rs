//! The names and labels of built images.

use std::collections::BTreeMap;

use semver::Version;

use crate::base::error::{Hint, Result, eyre};
use crate::engine::{Engine, Image};

const NODE_PREFIX: &str = "kindrs/node:v";

const INPUTS: &str = env!("KINDRS_IMAGE_INPUTS");
const INPUTS_LABEL: &str = "kindrs.image.inputs";
/// Whether the image's name says all that is needed to build it again.
pub const STANDARD_LABEL: &str = "kindrs.image.standard";

/// Returns the name without the registry that an engine may put in front.
pub fn short_name(name: &str) -> &str {
    ["docker.io/", "localhost/"].iter().find_map(|host| name.strip_prefix(host)).unwrap_or(name)
}

/// An image that can be built from its name alone.
#[derive(Clone, Debug, PartialEq)]
pub enum Recipe {
    Node(Version),
    Server(Server),
}

/// An image of one program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Server {
    /// The program's name, which is also the name of its script in `images/build`.
    pub name: &'static str,
    /// The version in conda-forge, or the branch that the Debian suite follows.
    pub version: &'static str,
    pub entrypoint: &'static [&'static str],
}

pub const HAPROXY: Server = Server {
    name: "haproxy",
    version: "3.0",
    entrypoint: &["haproxy", "-W", "-db", "-f", "/usr/local/etc/haproxy/haproxy.cfg"],
};

pub const REGISTRY: Server = Server {
    name: "registry",
    version: "2",
    entrypoint: &["registry", "serve", "/etc/docker/registry/config.yml"],
};

pub const TRAEFIK: Server = Server { name: "traefik", version: "3.7.1", entrypoint: &["traefik"] };

impl Recipe {
    pub fn for_node_image(name: &str) -> Option<Self> {
        short_name(name).strip_prefix(NODE_PREFIX)?.parse().ok().map(Self::Node)
    }

    /// Returns whether any version of kindrs gives an image this name.
    pub fn is_name(name: &str) -> bool {
        [NODE_PREFIX, "kindrs/haproxy:", "kindrs/registry:", "kindrs/traefik:"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    }

    pub fn tag(&self) -> String {
        match self {
            Self::Node(version) => format!("{NODE_PREFIX}{version}").replace('+', "_"),
            Self::Server(Server { name, version, .. }) => format!("kindrs/{name}:{version}"),
        }
    }

    pub async fn is_built(&self, engine: &Engine) -> Result<bool> {
        let image = engine.inspect_image(&self.tag()).await?;
        Ok(image.is_some_and(|image| Standing::of(&image) == Standing::Usable))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// It is current, or it holds something of the user's that a new build would lose.
    Usable,
    Stale,
}

impl Standing {
    pub fn of(image: &Image) -> Self {
        let has = |label, value| image.labels.get(label).is_some_and(|found| found == value);
        if has(STANDARD_LABEL, "true") && !has(INPUTS_LABEL, INPUTS) {
            Self::Stale
        } else {
            Self::Usable
        }
    }
}

pub fn labels(standard: bool) -> BTreeMap<String, String> {
    [(INPUTS_LABEL.into(), INPUTS.into()), (STANDARD_LABEL.into(), standard.to_string())].into()
}

pub fn is_ours(labels: &BTreeMap<String, String>) -> bool {
    labels.contains_key(INPUTS_LABEL)
}

/// Catches the usual mistakes before the build, as the engine would object only after it.
pub fn check_tag(reference: &str) -> Result<()> {
    let word = |text: &str, extra: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
    };
    let tagged = reference.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (name, tag) = tagged.unwrap_or((reference, "latest"));
    let path = match name.split_once('/') {
        Some((host, path)) if host.contains(['.', ':']) && word(host, ".:-") => path,
        _ => name,
    };
    let lower_case = !path.contains(|c: char| c.is_ascii_uppercase());
    if lower_case && path.split('/').all(|part| word(part, "._-")) && word(tag, "._-") {
        return Ok(());
    }
    Err(eyre!("{reference:?} is not a valid name for an image"))
        .hint("use a lower-case name and an optional tag, such as my/node:v1")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_names_are_built() {
        let ours = Some(Recipe::Node(Version::new(1, 33, 4)));
        assert_eq!(Recipe::for_node_image("kindrs/node:v1.33.4"), ours);
        assert_eq!(Recipe::for_node_image("docker.io/kindrs/node:v1.33.4"), ours);
        for name in [
            "kindest/node:v1.33.4",
            "example.com/kindrs/node:v1.33.4",
            "kindrs/node:v1.33",
            "kindrs/node:v1.33.4@sha256:00",
        ] {
            assert_eq!(Recipe::for_node_image(name), None, "{name}");
        }
    }

    #[test]
    fn only_a_standard_build_from_other_inputs_is_stale() {
        let standing = |standard, inputs: &str| {
            let mut labels = labels(standard);
            labels.insert(INPUTS_LABEL.into(), inputs.into());
            Standing::of(&Image { labels, ..Image::default() })
        };
        assert_eq!(standing(true, "other"), Standing::Stale);
        assert_eq!(standing(true, INPUTS), Standing::Usable);
        assert_eq!(standing(false, "other"), Standing::Usable);
        assert_eq!(Standing::of(&Image::default()), Standing::Usable);
    }

    #[test]
    fn tags_are_checked() {
        let development = Recipe::Node("1.35.0-alpha.1.5+0a1b".parse().unwrap()).tag();
        for good in ["node", "my/node:V1.2_3", "localhost:5000/a/b", &development] {
            assert!(check_tag(good).is_ok(), "{good}");
        }
        for bad in ["", "Node", "a b", "a:", "a//b", "a:v1+2", "a@sha256:00", "-a"] {
            assert!(check_tag(bad).is_err(), "{bad}");
        }
    }
}
