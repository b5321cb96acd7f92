//! What a static pod's manifest says of a control-plane component.

use crate::base::error::{Result, eyre};
use crate::base::yaml;

#[derive(Clone, Debug)]
pub struct StaticPod {
    command: Vec<String>,
    image: String,
}

impl StaticPod {
    pub fn parse(manifest: &[u8]) -> Result<Self> {
        let pod = yaml::documents(&String::from_utf8_lossy(manifest))?;
        let container = pod.first().and_then(|pod| pod.pointer("/spec/containers/0"));
        let container = container.ok_or_else(|| eyre!("the manifest has no container"))?;
        Ok(Self {
            command: serde_json::from_value(container["command"].clone())?,
            image: container["image"].as_str().unwrap_or_default().to_owned(),
        })
    }

    pub fn image_tag(&self) -> &str {
        self.image.rsplit(':').next().unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        let value =
            self.command.iter().rev().map(|flag| flag.strip_prefix("--")?.strip_prefix(name));
        value.flatten().find_map(|rest| rest.strip_prefix('='))
    }
}
