//! The engines of `hack/swarm`, called `a`, `b` and `c`. The test's own engine is not among them.

use super::{Cmd, OWN_HEADER, ROOT, sorted_lines};

/// Dropping it clears the engines and stops them.
pub struct Swarm(usize);

impl Swarm {
    pub fn up(count: usize) -> Self {
        let swarm = Self(count);
        swarm.bring_back();
        swarm
    }

    pub fn script(&self, words: &str) -> Cmd {
        Cmd::new(format!("{ROOT}/hack/swarm")).words(words)
    }

    pub fn bring_back(&self) {
        self.script(&format!("up {}", self.0)).ok();
    }

    pub fn power_off(&self, engine: char) {
        self.script(&format!("power-off {}", Self::number(engine))).ok();
    }

    fn number(engine: char) -> u32 {
        u32::from(engine) - u32::from('a') + 1
    }

    pub fn address(engine: char) -> String {
        format!("198.18.0.{}", Self::number(engine))
    }

    pub fn host(engine: char) -> String {
        format!("tcp://{}:2375", Self::address(engine))
    }

    fn engines(&self) -> impl Iterator<Item = char> {
        ('a'..).take(self.0)
    }

    /// A config that lists them all. It works on a kernel without IPsec.
    pub fn config(&self, rest: &str) -> String {
        self.encrypted_config(&format!("networking: {{encryptOverlay: false}}\n{rest}"))
    }

    pub fn encrypted_config(&self, rest: &str) -> String {
        let item = |name| format!("- {{name: {name}, host: '{}'}}\n", Self::host(name));
        format!("{OWN_HEADER}engines:\n{}{rest}", self.engines().map(item).collect::<String>())
    }

    /// Whether the kernel has IPsec.
    pub fn can_encrypt(&self) -> bool {
        let state = "unshare --net ip xfrm state add src 127.0.0.1 dst 127.0.0.2 proto esp spi 256 \
                     aead rfc4106(gcm(aes)) 0x0000000000000000000000000000000000000001 64";
        self.on_machine('a', state).attempt().is_ok()
    }

    /// A command in an engine's own network.
    pub fn on_machine(&self, engine: char, words: &str) -> Cmd {
        let run = Cmd::new(format!("{ROOT}/hack/engine")).env("SPARE", "");
        run.env("MEMBER", Self::number(engine).to_string()).arg("run").words(words)
    }

    pub fn docker(&self, engine: char, words: &str) -> Cmd {
        Cmd::new("docker").arg("--host").arg(Self::host(engine)).words(words)
    }

    /// The containers, volumes and overlays on one engine, but for the cache's and Swarm's own.
    pub fn contents(&self, engine: char) -> Vec<String> {
        let networks = "network ls --filter name=kindrs --format {{.Name}}";
        let [containers, volumes, overlays] =
            ["ps --all --format {{.Names}}", "volume ls --quiet", networks]
                .map(|words| self.docker(engine, words).ok());
        let volumes = volumes.lines().filter(|name| !name.starts_with("kindrs-cache-"));
        let all = containers.lines().chain(volumes).chain(overlays.lines());
        sorted_lines(&all.collect::<Vec<_>>().join("\n"))
            .into_iter()
            .filter(|name| !name.is_empty())
            .map(String::from)
            .collect()
    }

    #[track_caller]
    pub fn assert_empty(&self) {
        for engine in self.engines() {
            assert_eq!(self.contents(engine), [""; 0], "on {engine}");
        }
    }
}

impl Drop for Swarm {
    fn drop(&mut self) {
        self.script(&format!("up {}", self.0)).output();
        let rosters = "docker volume ls -qf label=io.kindrs.spanning | xargs -r docker volume rm";
        let clear = format!("docker ps -aq | xargs -r docker rm -fv; {rosters}");
        for engine in self.engines() {
            Cmd::new("sh").arg("-c").arg(&clear).env("DOCKER_HOST", Self::host(engine)).output();
        }
        Cmd::new("sh").arg("-c").arg(rosters).output();
        self.script("down").output();
    }
}
