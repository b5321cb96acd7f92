//! Where each version of containerd's config keeps the CRI plugin's settings.

use std::ops::RangeInclusive;

use json_patch::jsonptr::PointerBuf;

/// The config versions whose patches can be translated.
pub const KNOWN: RangeInclusive<u64> = 1..=4;

pub const CRI: &str = "io.containerd.grpc.v1.cri";
const IMAGES: &str = "io.containerd.cri.v1.images";
const RUNTIME: &str = "io.containerd.cri.v1.runtime";

/// Settings that version 3 moved to the images plugin, with their paths before and after.
const IMAGE_SETTINGS: &[(&str, &str)] = &[
    ("/containerd/snapshotter", "/snapshotter"),
    ("/containerd/disable_snapshot_annotations", "/disable_snapshot_annotations"),
    ("/containerd/discard_unpacked_layers", "/discard_unpacked_layers"),
    ("/sandbox_image", "/pinned_images/sandbox"),
    ("/registry", "/registry"),
    ("/image_decryption", "/image_decryption"),
    ("/image_pull_progress_timeout", "/image_pull_progress_timeout"),
    ("/image_pull_with_sync_fs", "/image_pull_with_sync_fs"),
    ("/max_concurrent_downloads", "/max_concurrent_downloads"),
    ("/stats_collect_period", "/stats_collect_period"),
];

/// Settings that stayed. All others went to the runtime plugin under their old names.
const SERVER_SETTINGS: &[&str] = &[
    "/disable_tcp_service",
    "/enable_tls_streaming",
    "/stream_idle_timeout",
    "/stream_server_address",
    "/stream_server_port",
    "/x509_key_pair_streaming",
];

#[derive(Clone, Copy)]
pub enum Layout {
    /// Version 2: one CRI plugin.
    Joined,
    /// Version 3 and later: a plugin each for the server, images and the runtime.
    Split,
}

impl Layout {
    pub fn of(version: u64) -> Self {
        if version < 3 { Self::Joined } else { Self::Split }
    }

    /// Returns the place in this layout of a setting that is named as in any version.
    pub fn locate(self, path: &PointerBuf) -> PointerBuf {
        let moved = self.moved(path.as_str());
        let moved = moved.and_then(|path| PointerBuf::parse(format!("/plugins/{path}")).ok());
        moved.unwrap_or_else(|| path.clone())
    }

    fn moved(self, path: &str) -> Option<String> {
        let path = path.strip_prefix("/plugins/")?;
        let (plugin, setting) = path.split_at(path.find('/').unwrap_or(path.len()));
        let mut image_settings = IMAGE_SETTINGS.iter();
        match (self, plugin) {
            (Self::Joined, "cri" | RUNTIME) => Some(format!("{CRI}{setting}")),
            // Newer image settings stay in their own table, where containerd 2 still reads them.
            (Self::Joined, IMAGES) => image_settings
                .find_map(|(old, new)| Some(format!("{CRI}{old}{}", below(setting, new)?))),
            (Self::Split, "cri" | CRI) => {
                let stayed = SERVER_SETTINGS.iter().any(|name| below(setting, name).is_some());
                let home = if stayed || setting.is_empty() { CRI } else { RUNTIME };
                let image = image_settings
                    .find_map(|(old, new)| Some(format!("{IMAGES}{new}{}", below(setting, old)?)));
                Some(image.unwrap_or_else(|| format!("{home}{setting}")))
            }
            _ => None,
        }
    }
}

/// Returns the rest of `path` if it is `parent` or lies below it.
fn below<'a>(path: &'a str, parent: &str) -> Option<&'a str> {
    path.strip_prefix(parent).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}
