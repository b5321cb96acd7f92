//! A real registry with TLS and a password, on an address that nodes can reach.

use super::command::Background;
use super::{Cluster, eventually, setting};

pub struct Registry {
    /// With its port.
    pub host: String,
    port: u16,
    server: Background,
}

impl Registry {
    pub const PASSWORD: &str = "hunter2-e2e";

    /// The user is `ci`. It leaves the CA in the scratch home as `<port>.pem`. All share their images.
    pub fn start(cluster: &Cluster, port: u16) -> Self {
        Self::with(cluster, port, "auth: {htpasswd: {realm: e2e, path: htpasswd}},")
    }

    /// The same without a password.
    pub fn public(cluster: &Cluster, port: u16) -> Self {
        Self::with(cluster, port, "")
    }

    /// How many layers and configs it has served.
    pub fn downloads(&self) -> usize {
        let parts = ["response completed", "http.request.method=GET", "/blobs/"];
        self.server
            .stderr()
            .lines()
            .filter(|line| parts.iter().all(|part| line.contains(part)))
            .count()
    }

    fn with(cluster: &Cluster, port: u16, auth: &str) -> Self {
        let address = cluster.host_address();
        let openssl = |words: &str| {
            let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
            cluster.run("openssl").words(request).words(words).ok()
        };
        openssl(&format!("-subj /CN=ca-{port} -keyout ca.key -out {port}.pem"));
        openssl(&format!(
            "-subj /CN=registry -CA {port}.pem -CAkey ca.key -keyout {port}.key -out {port}.crt \
             -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{address}"
        ));
        cluster
            .write("htpasswd", "ci:$2b$04$C594edS9ZxYXu.8VZErDReKXUPDA0R7miMHzRRIeXIirvM8qd0Ifq\n");
        let config = format!(
            "{{version: 0.1, log: {{level: info}}, storage: {{filesystem: {{rootdirectory: {}}}}}, \
             {auth} \
             http: {{addr: ':{port}', tls: {{certificate: {port}.crt, key: {port}.key}}}}}}",
            cluster.path("registry").display()
        );
        cluster.write(&format!("{port}.yaml"), config);
        let server =
            cluster.run(setting("E2E_REGISTRY")).words(&format!("serve {port}.yaml")).background();
        Self { host: format!("{address}:{port}"), port, server }
    }

    /// The engine checks no certificate on loopback.
    pub fn push(&self, cluster: &Cluster, image: &str, name: &str) {
        let local = format!("127.0.0.1:{}", self.port);
        eventually("the registry", || {
            cluster
                .docker("login --username ci --password-stdin")
                .arg(&local)
                .stdin(Self::PASSWORD)
                .attempt()
        });
        let tag = format!("{local}/{name}");
        cluster.docker("tag").arg(image).arg(&tag).ok();
        let pushed = cluster.docker("push").arg(&tag).attempt();
        cluster.docker("rmi").arg(&tag).ok();
        cluster.docker("logout").arg(&local).ok();
        pushed.unwrap();
    }
}
