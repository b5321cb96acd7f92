//! The sections `registries` and `registry`.

use super::content;
use super::reader::{Field, Reader, Section};
use crate::config::spec::{LocalRegistry, Login, Registry};

pub const REGISTRY: Section = Section {
    place: "in an item of `registries`",
    fields: &[],
    extras: &["host", "mirrors", "username", "password", "ca", "insecure"],
};

pub const LOCAL: Section =
    Section { place: "under `registry`", fields: &[], extras: &["port", "cache"] };

pub fn read_local(reader: &mut Reader, field: Option<Field>) -> Option<LocalRegistry> {
    if let Some(is_wanted) = field?.node.boolean() {
        return is_wanted.then(LocalRegistry::default);
    }
    let fields = reader.section(field?, &LOCAL)?;
    let mut local = LocalRegistry::default();
    local.port = reader.port(fields.get("port")).unwrap_or(local.port);
    for item in reader.list(fields.get("cache")) {
        let Some(text) = reader.text(Some(item)) else { continue };
        let url = upstream_url(&text, &local.cache);
        local.cache.extend(reader.check(item.line(), url));
    }
    Some(local)
}

fn upstream_url(text: &str, earlier: &[String]) -> Result<String, String> {
    let url = mirror_url(text).ok().filter(|url| url.split('/').count() == 3);
    let url =
        url.ok_or("`cache` takes registries such as docker.io or http://registry.example:5000")?;
    let host = url.rsplit('/').next().unwrap_or_default();
    if host.split(':').next() == Some("localhost")
        || ["127.", "[::1]"].iter().any(|own| host.starts_with(own))
    {
        return Err(format!(
            "to a cache, {host} is its own container; use an address that containers reach"
        ));
    }
    if earlier.iter().any(|other| other.ends_with(&format!("/{host}"))) {
        return Err(format!("{host} is listed twice; drop one"));
    }
    Ok(url)
}

pub fn read_all(reader: &mut Reader, field: Option<Field>) -> Vec<Registry> {
    let mut registries: Vec<Registry> = Vec::new();
    for item in reader.list(field) {
        let Some(registry) = read(reader, item) else { continue };
        if registries.iter().any(|other| other.host == registry.host) {
            reader.fault(item.line(), format!("{} is listed twice; merge the two", registry.host));
        }
        registries.push(registry);
    }
    registries
}

fn read(reader: &mut Reader, item: Field) -> Option<Registry> {
    let fields = reader.section(item, &REGISTRY)?;
    let mirror = |reader: &mut Reader, field: Field| {
        let url = reader.text(Some(field))?;
        reader.check(field.line(), mirror_url(&url))
    };
    let mirrors = reader
        .list(fields.get("mirrors"))
        .into_iter()
        .filter_map(|item| mirror(reader, item))
        .collect();
    if fields.get("username").is_some() != fields.get("password").is_some() {
        reader.fault(item.line(), "`username` and `password` go together");
    }
    let username = reader.text(fields.get("username"));
    let password = content::read(reader, fields.get("password"));
    let login = username.zip(password).map(|(username, password)| Login { username, password });
    let ca = content::read_pem(reader, fields.get("ca"));
    let insecure = reader.boolean(fields.get("insecure")).unwrap_or(false);
    let field = reader.require(&fields, "host", item.line())?;
    let host = reader.text(Some(field))?;
    if !is_host(&host) {
        reader.fault(
            field.line(),
            "`host` takes a name and an optional port, as in `registry.example:5000`",
        );
    }
    Some(Registry { host, mirrors, login, ca, insecure })
}

fn is_host(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[') && text.chars().all(allowed)
}

fn mirror_url(text: &str) -> Result<String, String> {
    let (scheme, rest) = text
        .trim_end_matches('/')
        .split_once("://")
        .unwrap_or(("https", text.trim_end_matches('/')));
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    if host.contains('@') {
        return Err(
            "a mirror's login goes in an item of `registries` for the mirror's own host".into()
        );
    }
    let plain_path = path.chars().all(|c| c.is_ascii_alphanumeric() || "/.-_".contains(c));
    if !matches!(scheme, "http" | "https") || !is_host(host) || !plain_path {
        return Err("`mirrors` takes URLs such as https://mirror.example:5000".into());
    }
    Ok(format!("{scheme}://{rest}"))
}
