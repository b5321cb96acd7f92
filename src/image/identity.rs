//! Telling whether two engines have node images that work alike.

use super::build::{Recipe, STANDARD_LABEL, short_name};
use crate::engine::Image;

/// Returns the image's ID, or for a standard kindrs build its inputs, as no two builds share an ID.
pub fn identity(name: &str, image: &Image, arch: &str) -> String {
    let Image { id, labels, layers, entrypoint, cmd, .. } = image;
    let is_standard = labels.get(STANDARD_LABEL).is_some_and(|value| value == "true");
    // An image that a user has made from ours has its labels too, but more layers.
    if !is_standard || Recipe::for_node_image(name).is_none() || layers.len() > BUILT_LAYERS {
        return id.clone();
    }
    serde_json::json!([short_name(name), arch, labels, entrypoint, cmd]).to_string()
}

/// The layers of an image that kindrs builds: Debian's, and the node's own.
const BUILT_LAYERS: usize = 2;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_two_standard_builds_of_one_name_are_alike() {
        let are_alike = |name: &str, standard: &str, layers: usize| {
            let [one, other] = ["1", "2"].map(|id| Image {
                id: id.into(),
                labels: [("kindrs.image.standard".into(), standard.into())].into(),
                layers: vec![id.into(); layers],
                ..Image::default()
            });
            identity(name, &one, "amd64") == identity(name, &other, "amd64")
        };
        assert!(are_alike("kindrs/node:v1.34.3", "true", 2));
        assert!(!are_alike("kindrs/node:v1.34.3", "false", 2));
        assert!(!are_alike("kindrs/node:v1.34.3", "true", 3));
        assert!(!are_alike("my/node:v1.34.3", "true", 2));
    }
}
