//! The files of `images/`, which travel inside the program.

use crate::base::error::{Result, eyre};

/// Each file's path below `images/`, and its content.
pub const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/images.rs"));

pub fn text(path: &str) -> Result<&'static str> {
    let file = FILES.iter().find(|(name, _)| *name == path);
    Ok(str::from_utf8(
        file.ok_or_else(|| eyre!("this program was built without images/{path}"))?.1,
    )?)
}
