//! What the config formats and the stored spec have in common.

pub const API_VERSION: &str = "kind.x-k8s.io/v1alpha4";
pub const OWN_API_VERSION: &str = "kindrs/v1alpha1";
/// The JSON Schema of both formats.
pub const SCHEMA: &str = include_str!("../../../schema/cluster.json");

/// The control characters that text of several lines may hold.
pub const BLOCK_CONTROLS: &[char] = &['\n', '\r', '\t'];

/// Describes the first control character that is not `allowed`.
pub fn control_character(text: &str, allowed: &[char]) -> Option<String> {
    let found = text.chars().find(|c| c.is_control() && !allowed.contains(c))?;
    Some(format!("the control character U+{:04X} is not allowed", u32::from(found)))
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
