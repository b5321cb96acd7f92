//! The forms in which etcd holds objects.

use serde_json::Value;

/// Begins an object in protobuf. Field `OBJECT` of what follows is the object itself.
pub const PROTOBUF: &[u8] = b"k8s\0";
pub const OBJECT: u64 = 2;
/// Begins the keys of a baseline. They are left out of whatever is made from a snapshot.
pub const OWN_KEYS: &str = "kindrs/";
const ENCRYPTED: &[u8] = b"k8s:enc:";

pub fn is_encrypted(value: &[u8]) -> bool {
    value.starts_with(ENCRYPTED)
}

/// Splits a key into its resource and the rest. Returns `None` for etcd's own keys.
pub fn split_key(key: &str) -> Option<(&str, &str)> {
    let path = key.strip_prefix('/')?.split_once('/')?.1;
    let depth = usize::from(path.starts_with("services/"));
    let (at, _) = path.match_indices('/').nth(depth)?;
    Some((&path[..at], &path[at + 1..]))
}

/// JSON that `change` leaves alone keeps its bytes. Other JSON is written as Go does, since a
/// ControllerRevision is compared with what its controller would write.
pub fn edit_json(json: &[u8], change: impl FnOnce(&mut Value)) -> Vec<u8> {
    let Ok(old) = serde_json::from_slice::<Value>(json) else { return json.into() };
    let mut new = old.clone();
    change(&mut new);
    if new == old {
        return json.into();
    }
    let escape = |text: String, c: char| text.replace(c, &format!("\\u{:04x}", u32::from(c)));
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(new.to_string(), escape).into()
}

#[cfg(test)]
pub fn object(fields: &[(&[u64], &[u8])]) -> Vec<u8> {
    use crate::base::protobuf::encode;
    let field = |(path, bytes): &(&[u64], &[u8])| {
        path.iter().rev().fold(Vec::from(*bytes), |inner, number| encode(*number, &inner))
    };
    [PROTOBUF, &encode(OBJECT, &fields.iter().flat_map(field).collect::<Vec<_>>())].concat()
}
