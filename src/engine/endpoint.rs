//! Finding the engine as the `docker` command does, and opening a connection to it.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bollard::{API_DEFAULT_VERSION, Docker};
use http::Uri;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::client_config::ClientConfig;
use super::request::{NO_TIMEOUT, mentions};
use super::ssh::Ssh;
use crate::base::error::{Hint, Report, Result, WrapErr, eyre, message};
use crate::config::EngineAddress;

const LOCAL_SCHEME: &str = if cfg!(windows) { "npipe" } else { "unix" };
const SYSTEM_SOCKET: &str = "/var/run/docker.sock";
const PODMAN_SOCKET: &str = "/run/podman/podman.sock";
/// Names the path of the engine's socket on the engine's machine.
pub const SOCKET_VARIABLE: &str = "KINDRS_ENGINE_SOCKET";

#[derive(Debug, PartialEq)]
pub(super) struct Endpoint {
    /// The engine's address, in the form of `DOCKER_HOST`.
    pub host: String,
    /// The directory with `ca.pem`, `cert.pem` and `key.pem`.
    tls: Option<PathBuf>,
    /// The setting that chose this engine, if one did.
    chosen_by: Option<String>,
}

pub(super) struct Connection {
    pub docker: Docker,
    pub remote_host: Option<String>,
    ssh: Option<Arc<Ssh>>,
}

impl Endpoint {
    pub fn choose(config: &ClientConfig, env: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let env = |name: &str| env(name).filter(|value| !value.is_empty());
        if let Some(host) = env("DOCKER_HOST") {
            let certs = || env("DOCKER_CERT_PATH").map_or(config.dir.clone(), PathBuf::from);
            let tls = env("DOCKER_TLS_VERIFY").or(env("DOCKER_TLS")).map(|_| certs());
            let host = if host.contains("://") { host } else { format!("tcp://{host}") };
            return Ok(Self { host, tls, chosen_by: Some("DOCKER_HOST".into()) });
        }
        let context = env("DOCKER_CONTEXT").or(config.current_context.clone());
        if let Some(name) = context.filter(|name| !matches!(name.as_str(), "" | "default")) {
            return Self::from_context(&config.dir, &name)
                .wrap_err_with(|| format!("cannot read the Docker context {name:?}"))
                .hint("`docker context ls` lists the contexts; DOCKER_CONTEXT=default uses none");
        }
        let only_podman = env("KIND_EXPERIMENTAL_PROVIDER").is_some_and(|name| name == "podman");
        if cfg!(windows) {
            // Podman's machine answers on Docker's pipe too, unless Docker has it.
            let pipe = if only_podman { "podman-machine-default" } else { "docker_engine" };
            return Ok(Self {
                host: format!("npipe:////./pipe/{pipe}"),
                tls: None,
                chosen_by: None,
            });
        }
        let personal = |dir: &str, file: &str| Some(format!("{}/{file}", env(dir)?));
        let docker = [
            Some(SYSTEM_SOCKET.to_owned()),
            personal("XDG_RUNTIME_DIR", "docker.sock"),
            personal("HOME", ".docker/run/docker.sock"),
            personal("HOME", ".docker/desktop/docker.sock"),
        ];
        let podman = [
            personal("XDG_RUNTIME_DIR", "podman/podman.sock"),
            // The socket of `podman machine`, on macOS.
            personal("TMPDIR", "podman/podman-machine-default-api.sock"),
            Some(PODMAN_SOCKET.into()),
        ];
        let mut sockets = docker.into_iter().filter(|_| !only_podman).chain(podman).flatten();
        let socket = sockets.find(|path| Path::new(path).exists());
        let missing = if only_podman { PODMAN_SOCKET } else { SYSTEM_SOCKET };
        let host = format!("unix://{}", socket.as_deref().unwrap_or(missing));
        Ok(Self { host, tls: None, chosen_by: None })
    }

    /// Returns the engine that `docker --host` or `docker --context` would use.
    pub fn at(
        address: &EngineAddress,
        config: &ClientConfig,
        env: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        Self::choose(config, |name| match (name, address) {
            ("DOCKER_HOST", EngineAddress::Host(text))
            | ("DOCKER_CONTEXT", EngineAddress::Context(text)) => Some(text.clone()),
            ("DOCKER_HOST" | "DOCKER_CONTEXT", _) => None,
            _ => env(name),
        })
    }

    fn from_context(dir: &Path, name: &str) -> Result<Self> {
        let id = hex::encode(Sha256::digest(name));
        let meta = dir.join("contexts/meta").join(&id).join("meta.json");
        let text = std::fs::read(&meta).wrap_err_with(|| meta.display().to_string())?;
        let meta: Value = serde_json::from_slice(&text)?;
        let host = meta["Endpoints"]["docker"]["Host"].as_str();
        let host = host.ok_or_else(|| eyre!("it names no Docker endpoint"))?.to_owned();
        let tls = Some(dir.join("contexts/tls").join(id).join("docker")).filter(|dir| dir.is_dir());
        Ok(Self { host, tls, chosen_by: Some(format!("the Docker context {name:?}")) })
    }

    /// Returns the path of the engine's socket on the engine's machine. Under another kernel, a
    /// local socket only leads into a virtual machine.
    pub fn socket(&self, same_kernel: bool, podman: bool) -> &str {
        let named = match self.host.split_once("://") {
            Some(("unix", path)) if same_kernel => Some(path),
            Some(("ssh", rest)) => rest.find('/').map(|at| &rest[at..]).filter(|path| *path != "/"),
            _ => None,
        };
        named.unwrap_or(if podman { PODMAN_SOCKET } else { SYSTEM_SOCKET })
    }

    pub async fn open(&self) -> Result<Connection> {
        self.connection().await.map_err(|error| self.unreachable(error))
    }

    async fn connection(&self) -> Result<Connection> {
        let local = |docker| Connection { docker, remote_host: None, ssh: None };
        match self.host.split_once("://") {
            #[cfg(windows)]
            Some(("npipe", path)) => {
                Ok(local(Docker::connect_with_named_pipe(path, NO_TIMEOUT, API_DEFAULT_VERSION)?))
            }
            #[cfg(unix)]
            Some(("unix", path)) => {
                std::fs::metadata(path)?;
                Ok(local(Docker::connect_with_unix(path, NO_TIMEOUT, API_DEFAULT_VERSION)?))
            }
            Some(("tcp", _)) => {
                let uri: Uri = self.host.parse()?;
                let host = uri.host().ok_or_else(|| eyre!("it names no host"))?;
                let docker = self.over_tcp(host, uri.port_u16())?;
                Ok(Connection { remote_host: remote_host_name(host), ..local(docker) })
            }
            Some(("ssh", _)) => {
                let ssh = Arc::new(Ssh::new(&self.host.parse()?)?);
                let remote_host = remote_host_name(&ssh.host_name().await?);
                Ok(Connection { docker: ssh.clone().docker()?, remote_host, ssh: Some(ssh) })
            }
            _ => Err(eyre!("only {LOCAL_SCHEME}://, tcp:// and ssh:// addresses are supported")),
        }
    }

    fn over_tcp(&self, host: &str, port: Option<u16>) -> Result<Docker> {
        let Some(dir) = &self.tls else {
            let address = format!("{host}:{}", port.unwrap_or(2375));
            return Ok(Docker::connect_with_http(&address, NO_TIMEOUT, API_DEFAULT_VERSION)?);
        };
        let address = format!("{host}:{}", port.unwrap_or(2376));
        let [key, cert, ca] = ["key.pem", "cert.pem", "ca.pem"].map(|file| dir.join(file));
        Ok(Docker::connect_with_ssl(&address, &key, &cert, &ca, NO_TIMEOUT, API_DEFAULT_VERSION)?)
    }

    /// Adds the address and the next step to the failure of a first request.
    pub fn explain(&self, connection: &Connection, error: Report) -> Report {
        let said = connection.ssh.as_ref().and_then(|ssh| ssh.last_stderr());
        self.unreachable(said.map_or(error, Report::msg))
    }

    fn unreachable(&self, error: Report) -> Report {
        let cause = message(&error);
        let hint = if self.host.starts_with("ssh://") {
            "check that you can log in there with ssh and run `docker info`".to_owned()
        } else if self.host.starts_with("unix://") && mentions(&cause, &["permission denied"]) {
            "join the `docker` group (`sudo usermod -aG docker $USER`) and log in again".to_owned()
        } else if mentions(&cause, &["certificate", "https"]) {
            match &self.tls {
                Some(dir) => format!("check ca.pem, cert.pem and key.pem in {}", dir.display()),
                None => "set DOCKER_TLS_VERIFY=1 and DOCKER_CERT_PATH to use TLS".to_owned(),
            }
        } else if self.host.ends_with(PODMAN_SOCKET) {
            "run `systemctl start podman.socket`".to_owned()
        } else if let Some(setting) = &self.chosen_by {
            format!("start that engine, or change {setting}")
        } else {
            "install and start Docker, or point DOCKER_HOST at a running engine".to_owned()
        };
        error.wrap_err(format!("cannot reach Docker at {}", self.host)).hint(hint)
    }
}

/// Returns the host, unless it is this machine.
fn remote_host_name(host: &str) -> Option<String> {
    let host = host.trim_matches(['[', ']']);
    let here = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
    (!matches!(host, "" | "localhost") && !host.parse().is_ok_and(here)).then(|| host.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(dir: &Path, env: &[(&str, &str)]) -> Result<Endpoint> {
        let lookup = |name: &str| env.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        Endpoint::choose(&ClientConfig::read(dir.to_owned())?, lookup)
    }

    #[test]
    fn the_host_variable_wins_over_the_context_variable_and_that_over_the_file() {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path();
        std::fs::write(dir.join("config.json"), r#"{"currentContext": "a"}"#).unwrap();
        for name in ["a", "b"] {
            let meta = dir.join("contexts/meta").join(hex::encode(Sha256::digest(name)));
            std::fs::create_dir_all(&meta).unwrap();
            let text = format!(r#"{{"Endpoints": {{"docker": {{"Host": "ssh://{name}"}}}}}}"#);
            std::fs::write(meta.join("meta.json"), text).unwrap();
        }
        let host = |env| choose(dir, env).unwrap().host;
        assert_eq!(host(&[("DOCKER_HOST", "")]), "ssh://a");
        assert_eq!(host(&[("DOCKER_CONTEXT", "b")]), "ssh://b");
        assert_eq!(host(&[("DOCKER_CONTEXT", "b"), ("DOCKER_HOST", "c:1")]), "tcp://c:1");
        assert!(host(&[("DOCKER_CONTEXT", "default")]).starts_with("unix://"));
        let error = choose(dir, &[("DOCKER_CONTEXT", "gone")]).unwrap_err();
        assert!(message(&error).contains("context \"gone\""));
    }

    #[test]
    fn an_empty_variable_does_not_turn_tls_on() {
        let dir = tempfile::tempdir().unwrap();
        let tls = |on| choose(dir.path(), &[("DOCKER_HOST", "h"), ("DOCKER_TLS_VERIFY", on)]);
        assert_eq!(tls("").unwrap().tls, None);
        assert_eq!(tls("1").unwrap().tls.as_deref(), Some(dir.path()));
    }

    #[test]
    fn the_socket_of_a_podman_machine_is_found() {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("podman/podman-machine-default-api.sock");
        std::fs::create_dir(dir.path().join("podman")).unwrap();
        std::fs::write(&socket, "").unwrap();
        let env =
            [("KIND_EXPERIMENTAL_PROVIDER", "podman"), ("TMPDIR", dir.path().to_str().unwrap())];
        assert_eq!(choose(dir.path(), &env).unwrap().host, format!("unix://{}", socket.display()));
    }

    #[test]
    fn only_an_address_on_the_engines_machine_names_its_socket_there() {
        for (host, same_kernel, socket) in [
            ("unix:///run/user/1/docker.sock", true, "/run/user/1/docker.sock"),
            ("unix:///Users/a/docker.sock", false, SYSTEM_SOCKET),
            ("ssh://a@b:22/run/c.sock", false, "/run/c.sock"),
            ("ssh://b", true, SYSTEM_SOCKET),
            ("tcp://b:2376", true, SYSTEM_SOCKET),
        ] {
            let endpoint = Endpoint { host: host.into(), tls: None, chosen_by: None };
            assert_eq!(endpoint.socket(same_kernel, false), socket, "{host}");
        }
    }

    #[test]
    fn loopback_is_not_remote() {
        assert_eq!(["localhost", "127.0.0.1", "[::1]"].map(remote_host_name), [None, None, None]);
        assert_eq!(remote_host_name("[2001:db8::1]").as_deref(), Some("2001:db8::1"));
    }
}
