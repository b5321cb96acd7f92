//! The add-ons that a config can ask for.

use askama::Template;
use semver::Version;
use serde_json::{Value, json};

use super::FileSet;
use crate::base::error::Result;
use crate::base::yaml;
use crate::config::Extras;

/// The name under which nodes know whichever Traefik image the engine has.
pub const TRAEFIK_IMAGE: &str = "kindrs.local/traefik:local";
/// The Service to which names under `localhost` lead in pods. It has the host's ports too.
pub const LOCALHOST_SERVICE: &str = "traefik-localhost";
/// The directory of a control plane in which Traefik finds its certificate.
pub const TRAEFIK_FILES: &str = "/run/kindrs-traefik";
pub const TRAEFIK_USER: u32 = 65532;
/// The label that tells these objects from the user's objects of the same name.
pub const OWNER: (&str, &str) = ("app.kubernetes.io/managed-by", "kindrs");
pub const METRICS_UNIT: &str = "/etc/systemd/system/kindrs-metrics.service";
pub const METRICS_API: &str = include_str!("../../templates/addons/metrics-api.yml");

/// Returns the files that a control plane needs to keep metrics-server's APIService in step with
/// its pod.
pub fn metrics_files() -> FileSet {
    let wanted = "[Unit]\nWants=kindrs-metrics.service\n";
    let files = [
        (METRICS_UNIT, 0o644, include_str!("../../templates/node/kindrs-metrics.service")),
        ("/etc/systemd/system/multi-user.target.d/kindrs-metrics.conf", 0o644, wanted),
    ];
    files.map(|(path, mode, text)| (path.to_owned(), (mode, text.into()))).into()
}

#[derive(Template)]
#[template(path = "addons/traefik.yml", escape = "none")]
struct Traefik<'a> {
    image: &'a str,
}

#[derive(Template)]
#[template(path = "addons/metrics-server.yml", escape = "none")]
struct MetricsServer<'a> {
    image: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Addon {
    Ingress,
    Metrics,
}

impl Addon {
    pub const ALL: [Self; 2] = [Self::Ingress, Self::Metrics];

    pub fn field(self) -> &'static str {
        match self {
            Self::Ingress => "ingress",
            Self::Metrics => "metrics",
        }
    }

    pub fn is_in(self, extras: &Extras) -> bool {
        match self {
            Self::Ingress => extras.ingress.is_some(),
            Self::Metrics => extras.metrics,
        }
    }

    pub fn objects(self, kubernetes: &Version) -> Result<Vec<Value>> {
        let text = match self {
            Self::Ingress => Traefik { image: TRAEFIK_IMAGE }.render()?,
            Self::Metrics => {
                // As its compatibility table has them.
                let tag = if kubernetes.minor >= 31 { "v0.8.1" } else { "v0.7.2" };
                let image = &format!("registry.k8s.io/metrics-server/metrics-server:{tag}");
                format!("{}\n---\n{METRICS_API}", MetricsServer { image }.render()?)
            }
        };
        let mut objects = yaml::documents(&text)?;
        for object in &mut objects {
            object["metadata"]["labels"][OWNER.0] = json!(OWNER.1);
        }
        Ok(objects)
    }
}
