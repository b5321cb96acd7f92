//! A Kubernetes version as users ask for one, and the node images that stand for it.

use std::fmt;
use std::str::FromStr;

use semver::Version;

/// The official images, pinned by digest, newest first. The workflow `official.yml` reads this file
/// too.
const OFFICIAL: &str = include_str!("../official-images.txt");
/// The minor and patch versions of which conda-forge has packages.
const PACKAGED: [(u64, u64); 6] = [(29, 4), (30, 3), (31, 4), (32, 3), (33, 4), (34, 3)];
const OFFICIAL_REPOSITORY: &str = "kindest/node";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KubernetesVersion {
    minor: u64,
    /// The patch version. `None` accepts any.
    patch: Option<u64>,
}

impl KubernetesVersion {
    /// The version of a cluster that names no image: the newest that the tests boot.
    pub const DEFAULT: Self = Self { minor: 34, patch: None };

    /// Returns the version in an image's tag, where node images have it by convention.
    pub fn in_name(image: &str) -> Option<Self> {
        let (_, tag) = image.split('@').next()?.rsplit_once(":v")?;
        tag.split(['-', '_']).next()?.parse().ok()
    }

    /// Returns the minor version that a name such as `kindest/node:v1.34` leaves open.
    pub fn left_open_by(image: &str) -> Option<Self> {
        Self::in_name(image).filter(|version| version.patch.is_none() && version.image() == image)
    }

    /// Returns the image name for a spec. A minor version gives no real tag: the image is chosen once
    /// it is known what the engine has and can pull.
    pub fn image(self) -> String {
        match (self.patch, self.official().next(), self.packaged()) {
            (Some(_), Some(pinned), _) => pinned.to_owned(),
            (Some(_), None, Some(packaged)) => format!("kindrs/node:v{packaged}"),
            _ => format!("{OFFICIAL_REPOSITORY}:{self}"),
        }
    }

    /// Returns the official images of this version that are pinned, newest first.
    pub fn official(self) -> impl Iterator<Item = &'static str> {
        OFFICIAL.lines().filter(move |image| self.is_met_by(image))
    }

    /// Returns the one official image that can be guessed where none is pinned.
    pub fn unpinned(self) -> String {
        format!("{OFFICIAL_REPOSITORY}:v1.{}.{}", self.minor, self.patch.unwrap_or(0))
    }

    /// Returns the version from which our own image would be built.
    pub fn packaged(self) -> Option<Version> {
        let packaged = PACKAGED.into_iter().find(|(minor, _)| *minor == self.minor);
        let (minor, patch) =
            packaged.filter(|(_, patch)| self.patch.is_none_or(|p| p == *patch))?;
        Some(Version::new(1, minor, patch))
    }

    /// Returns whether an image's name says that it has this version.
    pub fn is_met_by(self, image: &str) -> bool {
        Self::in_name(image).is_some_and(|named| {
            named.minor == self.minor && (self.patch.is_none() || named.patch == self.patch)
        })
    }

    /// Returns the most likely full version, for rendering before an image is available.
    pub fn likely(self) -> Version {
        let patch = self.patch.or(self.packaged().map(|packaged| packaged.patch));
        Version::new(1, self.minor, patch.unwrap_or(0))
    }

    pub fn warning(self) -> Option<String> {
        (self.official().next().is_none() && self.packaged().is_none()).then(|| {
            format!(
                "this kindrs knows no digest for Kubernetes {self}, so it pulls {} by its tag",
                self.unpinned()
            )
        })
    }
}

impl FromStr for KubernetesVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.strip_prefix('v').unwrap_or(text).split('.');
        match parts.map(str::parse).collect::<Result<Vec<u64>, _>>().as_deref() {
            Ok(&[1, minor]) => Ok(Self { minor, patch: None }),
            Ok(&[1, minor, patch]) => Ok(Self { minor, patch: Some(patch) }),
            _ => Err(format!("{text:?} is no Kubernetes version; write one like 1.36 or v1.36.1")),
        }
    }
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v1.{}", self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> KubernetesVersion {
        text.parse().unwrap()
    }

    #[test]
    fn a_full_version_is_pinned_or_built_or_else_warned_about() {
        for (text, image, warns) in [
            ("v1.36.1", "kindest/node:v1.36.1@sha256:3489c767", false),
            ("1.33.4", "kindrs/node:v1.33.4", false),
            ("1.35.2", "kindest/node:v1.35.2", true),
        ] {
            assert!(version(text).image().starts_with(image), "{text}");
            assert_eq!(version(text).warning().is_some(), warns, "{text}");
        }
    }

    #[test]
    fn a_minor_version_stays_open() {
        for text in ["1.30", "v1.36", "1.99"] {
            assert_eq!(
                KubernetesVersion::left_open_by(&version(text).image()),
                Some(version(text))
            );
        }
        for name in ["my/node:v1.36", "kindest/node:v1.36.1", "kindest/node:v1.36@sha256:00"] {
            assert_eq!(KubernetesVersion::left_open_by(name), None, "{name}");
        }
        assert!(version("1.99").warning().unwrap().contains("kindest/node:v1.99.0"));
    }

    #[test]
    fn the_table_is_pinned_and_newest_first_and_covers_the_default() {
        let listed = OFFICIAL.lines().map(|image| {
            assert_eq!(image.split_once("@sha256:").unwrap().1.len(), 64, "{image}");
            KubernetesVersion::in_name(image).unwrap().likely()
        });
        assert!(listed.is_sorted_by(|a, b| a > b));
        let default = KubernetesVersion::DEFAULT;
        assert!(default.official().next().is_some() && default.packaged().is_some());
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "1", "2.0", "1.x", "latest", "1.34.3.1", "vv1.34"] {
            assert!(text.parse::<KubernetesVersion>().is_err(), "{text}");
        }
    }
}
