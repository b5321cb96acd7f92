//! Agreeing on a version of the engine's API.

use bollard::models::SystemVersion;
use bollard::{API_DEFAULT_VERSION, Docker};
use http::Uri;

type ApiVersion = (usize, usize);

/// Names the agreed version in every request. bollard names none, which asks an engine for its
/// newest, however much newer that is than this program.
pub(super) fn negotiate(docker: Docker, engine: &SystemVersion) -> Docker {
    let ours = (API_DEFAULT_VERSION.major_version, API_DEFAULT_VERSION.minor_version);
    let Some((major, minor)) = agree(ours, engine) else { return docker };
    docker.with_request_modifier(move |mut request| {
        let mut parts = request.uri().clone().into_parts();
        let path = parts.path_and_query.map(|path| format!("/v{major}.{minor}{path}"));
        parts.path_and_query = path.and_then(|path| path.parse().ok());
        if let Ok(uri) = Uri::from_parts(parts) {
            *request.uri_mut() = uri;
        }
        request
    })
}

/// Returns the engine's version that is nearest to ours.
fn agree(ours: ApiVersion, engine: &SystemVersion) -> Option<ApiVersion> {
    let parse = |text: &Option<String>| {
        let (major, minor) = text.as_ref()?.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    };
    let oldest = parse(&engine.min_api_version).unwrap_or_default();
    Some(ours.min(parse(&engine.api_version)?).max(oldest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_version_that_the_engine_has_is_chosen() {
        let with = |oldest: &str, newest: &str| {
            let min_api_version = Some(oldest.into());
            let api_version = Some(newest.into());
            agree((1, 53), &SystemVersion { min_api_version, api_version, ..Default::default() })
        };
        assert_eq!(with("1.12", "1.41"), Some((1, 41)));
        assert_eq!(with("1.44", "1.60"), Some((1, 53)));
        assert_eq!(with("1.55", "1.100"), Some((1, 55)));
        assert_eq!(with("", ""), None);
    }
}
