//! Arguments that several commands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::TypedValueParser;

use crate::config::{KubernetesVersion, Overrides};

#[derive(clap::Args)]
#[group(skip)]
pub struct Name {
    /// The cluster's name [default: $KIND_CLUSTER_NAME, or kind]
    #[arg(short, long)]
    name: Option<String>,
}

impl Name {
    /// Scripts pass unset variables along, so an empty name counts as none.
    pub fn given(&self) -> Option<String> {
        let names = [self.name.clone(), std::env::var("KIND_CLUSTER_NAME").ok()];
        names.into_iter().flatten().find(|name| !name.is_empty())
    }

    pub fn get(&self) -> String {
        self.given().unwrap_or_else(|| "kind".to_owned())
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Kubeconfig {
    /// The kubeconfig file to use [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE", value_parser = maybe_empty_path())]
    kubeconfig: Option<PathBuf>,
}

impl Kubeconfig {
    pub fn path(&self) -> Option<&Path> {
        non_empty(&self.kubeconfig)
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Drain {
    /// How long pods get to leave a node; 0s leaves them where they are [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub drain_timeout: Option<Duration>,
}

/// What can be asked of a cluster without a config.
#[derive(clap::Args)]
#[group(skip)]
pub struct Wishes {
    /// The image of every node, whatever the config says
    #[arg(long)]
    image: Option<String>,
    /// The Kubernetes version of every node, such as 1.36 or v1.36.1, whatever the config says
    #[arg(long, value_name = "VERSION", conflicts_with = "image")]
    kubernetes_version: Option<KubernetesVersion>,
    /// Start a registry at localhost:5001, as `registry: {}` in a config does
    #[arg(long)]
    registry: bool,
    /// Give Services of type LoadBalancer addresses, as `networking.loadBalancer` does
    #[arg(long)]
    load_balancer: bool,
}

impl Wishes {
    pub fn overrides(self, name: Option<String>) -> Overrides {
        let Self { image, kubernetes_version: version, registry, load_balancer } = self;
        Overrides {
            name,
            image: image.filter(|image| !image.is_empty()),
            version,
            registry,
            load_balancer,
        }
    }
}

/// clap's own parser refuses `--flag=`, which kind takes as absent.
pub fn maybe_empty_path() -> impl TypedValueParser<Value = PathBuf> {
    clap::builder::OsStringValueParser::new().map(PathBuf::from)
}

pub fn non_empty(path: &Option<PathBuf>) -> Option<&Path> {
    path.as_deref().filter(|path| !path.as_os_str().is_empty())
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Output {
    /// The format of the result
    #[arg(short, long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }
}

/// Go's syntax, which kind's users write: `90s`, `1m30s`, `1.5h`, or a bare `0`.
pub fn duration(text: &str) -> Result<Duration, String> {
    const UNITS: [(&str, f64); 7] = [
        ("ns", 1e-9),
        ("us", 1e-6),
        ("µs", 1e-6),
        ("ms", 1e-3),
        ("s", 1.0),
        ("m", 60.0),
        ("h", 3600.0),
    ];
    let parse = || {
        let (mut rest, mut secs) = (text, 0.0);
        loop {
            let (number, tail) =
                rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
            let (unit, factor) = UNITS.iter().find(|(unit, _)| tail.starts_with(unit))?;
            secs += number.parse::<f64>().ok()? * factor;
            rest = &tail[unit.len()..];
            if rest.is_empty() {
                return Duration::try_from_secs_f64(secs).ok();
            }
        }
    };
    let parsed = if text == "0" { Some(Duration::ZERO) } else { parse() };
    parsed.ok_or_else(|| "expected a number with a unit, such as 90s, 5m or 1m30s".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_follow_go() {
        for (text, millis) in
            [("0", 0), ("0s", 0), ("500ms", 500), ("1m30s", 90_000), ("1.5h", 5_400_000)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "60", "s", "1m30", "-1s", "1d", "1 s", "1.2.3s", "1e99s"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
