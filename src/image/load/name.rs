//! Image names, spelled as the kubelet asks for them.

/// Adds the default registry, namespace and tag. Beside a digest, a tag means nothing.
pub fn normalize(reference: &str) -> String {
    let repository = repository(reference);
    let version = match reference.split_once('@') {
        Some((_, digest)) => &format!("@{digest}"),
        None if repository == reference => ":latest",
        None => &reference[repository.len()..],
    };
    let (registry, path) = match repository.split_once('/') {
        Some(("index.docker.io", path)) => ("docker.io", path),
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
        _ => ("docker.io", repository),
    };
    let namespace = if registry == "docker.io" && !path.contains('/') { "library/" } else { "" };
    format!("{registry}/{namespace}{path}{version}")
}

/// Returns the name without its tag and digest.
pub(super) fn repository(reference: &str) -> &str {
    let name = reference.split_once('@').map_or(reference, |(name, _)| name);
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name)
}
