//! Whether a config's engines can share an overlay, and the commands that let them.

use std::net::IpAddr;

use super::finding::{Finding, Verdict};
use crate::config::{EngineAddress, EngineSpec};
use crate::engine::{Facts, Swarm};

pub(super) const PORTS: &str = "2377/tcp, 7946/tcp, 7946/udp and 4789/udp";

pub(super) struct Seen<'a> {
    pub spec: &'a EngineSpec,
    pub facts: &'a Facts,
    /// The engine's machine, unless that is this one.
    pub host: Option<&'a str>,
}

impl Seen<'_> {
    /// Returns the start of a `docker` command for this engine.
    fn docker(&self) -> String {
        let (flag, text) = match &self.spec.address {
            EngineAddress::Context(name) => ("--context", name),
            EngineAddress::Host(host) => ("--host", host),
        };
        match text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/@".contains(c)) {
            true => format!("docker {flag} {text}"),
            false => format!("docker {flag} '{}'", text.replace('\'', r"'\''")),
        }
    }
}

/// Checks that the engines are in one swarm. `own` is the user's engine, from which images come.
pub(super) fn check(own: &Facts, engines: &[Seen<'_>]) -> Finding {
    let (text, fix) = match incompatibility(own, engines).or_else(|| swarm_problem(engines)) {
        Some(objection) => objection,
        None => return Finding::new("swarm", Verdict::Ok, "the engines are in one swarm"),
    };
    Finding::new("swarm", Verdict::Error, text).fix(fix)
}

/// Returns a problem that joining a swarm would not solve, and its fix.
fn incompatibility(own: &Facts, engines: &[Seen<'_>]) -> Option<(String, String)> {
    engines.iter().enumerate().find_map(|(at, Seen { spec, facts, .. })| {
        let name = &spec.name;
        let (text, fix) = match engines[..at].iter().find(|other| other.facts.id == facts.id) {
            Some(same) => (
                format!("{} and {name} are the same engine", same.spec.name),
                "list it once; on a cloned machine, delete /var/lib/docker/engine-id and restart Docker",
            ),
            _ if facts.podman || facts.rootless => {
                (format!("the engine {name} has no overlay networks"), "use Docker, run as root")
            }
            _ if facts.arch != own.arch => (
                format!("the engine {name} is {}, and your own is {}", facts.arch, own.arch),
                "list engines of one architecture, and point DOCKER_HOST or your context at one of them",
            ),
            _ => return None,
        };
        Some((text, fix.to_owned()))
    })
}

fn swarm_problem(engines: &[Seen<'_>]) -> Option<(String, String)> {
    let members = || engines.iter().filter_map(|one| Some((one, one.facts.swarm.as_ref()?)));
    if let Some((one, trouble)) = members().find_map(|(one, s)| Some((one, s.trouble.as_ref()?))) {
        let text = format!("the swarm of the engine {} does not work: {trouble}", one.spec.name);
        return Some((text, format!("see `{} info`", one.docker())));
    }
    let mut commands = Vec::new();
    let (manager, swarm) = match (members().find(|(_, swarm)| swarm.is_manager), members().next()) {
        (Some((manager, swarm)), _) => (manager, Some(swarm)),
        (None, Some((_, Swarm { node_id, .. }))) => {
            let fix = format!("list a manager too, or on one run `docker node promote {node_id}`");
            return Some(("none of the engines is a manager of its swarm".to_owned(), fix));
        }
        (None, None) => {
            let first = engines.first()?;
            let address = first.host.filter(|host| host.parse::<IpAddr>().is_ok());
            let flag = address.map(|ip| format!(" --advertise-addr {ip}")).unwrap_or_default();
            commands.push(format!("{} swarm init{flag}", first.docker()));
            (first, None)
        }
    };
    let docker = manager.docker();
    let address = swarm.and_then(|swarm| swarm.managers.get(&swarm.node_id).cloned());
    let address = address
        .unwrap_or_else(|| format!("\"$({docker} info --format '{{{{.Swarm.NodeAddr}}}}'):2377\""));
    for other in engines.iter().filter(|other| other.spec.name != manager.spec.name) {
        match &other.facts.swarm {
            Some(own) if swarm.is_some_and(|its| own.managers.contains_key(&its.node_id)) => {
                continue;
            }
            // Without --force, Docker spares a swarm that would not survive it.
            Some(_) => commands.push(format!("{} swarm leave", other.docker())),
            None => {}
        }
        let token = format!("\"$({docker} swarm join-token --quiet worker)\"");
        commands.push(format!("{} swarm join --token {token} {address}", other.docker()));
    }
    let fix = format!("open {PORTS} between their machines, and run:\n  {}", commands.join("\n  "));
    (!commands.is_empty()).then(|| ("the engines are not in one swarm".to_owned(), fix))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each engine is given by the name of its swarm's manager.
    fn verdict(managers: [Option<&str>; 3], change: impl FnOnce(&mut [Facts])) -> String {
        let addresses = [
            ("a", EngineAddress::Host("tcp://192.0.2.1:2376".into())),
            ("b", EngineAddress::Context("far".into())),
            ("c", EngineAddress::Host("unix:///it's here".into())),
        ];
        let specs = addresses.map(|(name, address)| EngineSpec {
            name: name.into(),
            address,
            id: name.into(),
            memory_bytes: 0,
        });
        let facts = |(spec, manager): (&EngineSpec, Option<&str>)| {
            let swarm = manager.map(|manager| Swarm {
                node_id: spec.id.clone(),
                is_manager: manager == spec.id,
                managers: [(manager.into(), format!("{manager}.example:2377"))].into(),
                trouble: None,
            });
            Facts { id: spec.id.clone(), swarm, ..Facts::default() }
        };
        let mut facts: Vec<_> = specs.iter().zip(managers).map(facts).collect();
        change(&mut facts);
        let seen = |(spec, facts)| Seen { spec, facts, host: Some("192.0.2.1") };
        let seen: Vec<_> = specs.iter().zip(&facts).map(seen).collect();
        let Finding { message, fix, .. } = check(&Facts::default(), &seen);
        format!("{message}\n{}", fix.unwrap_or_default())
    }

    #[test]
    fn engines_that_are_apart_get_the_commands_that_join_them() {
        insta::assert_snapshot!(verdict([None; 3], |_| {}), @r#"
        the engines are not in one swarm
        open 2377/tcp, 7946/tcp, 7946/udp and 4789/udp between their machines, and run:
          docker --host tcp://192.0.2.1:2376 swarm init --advertise-addr 192.0.2.1
          docker --context far swarm join --token "$(docker --host tcp://192.0.2.1:2376 swarm join-token --quiet worker)" "$(docker --host tcp://192.0.2.1:2376 info --format '{{.Swarm.NodeAddr}}'):2377"
          docker --host 'unix:///it'\''s here' swarm join --token "$(docker --host tcp://192.0.2.1:2376 swarm join-token --quiet worker)" "$(docker --host tcp://192.0.2.1:2376 info --format '{{.Swarm.NodeAddr}}'):2377"
        "#);
        insta::assert_snapshot!(verdict([Some("x"), Some("b"), Some("b")], |_| {}), @r#"
        the engines are not in one swarm
        open 2377/tcp, 7946/tcp, 7946/udp and 4789/udp between their machines, and run:
          docker --host tcp://192.0.2.1:2376 swarm leave
          docker --host tcp://192.0.2.1:2376 swarm join --token "$(docker --context far swarm join-token --quiet worker)" b.example:2377
        "#);
    }

    #[test]
    fn other_obstacles_are_named() {
        let one = [Some("b"); 3];
        for (found, expected) in [
            (verdict(one, |_| {}), "are in one swarm"),
            (verdict([Some("x"); 3], |_| {}), "docker node promote a"),
            (verdict(one, |all| all[2].id = "a".into()), "a and c are the same engine"),
            (verdict(one, |all| all[1].podman = true), "b has no overlay networks"),
            (verdict(one, |all| all[1].arch = "arm64".into()), "b is arm64"),
        ] {
            assert!(found.contains(expected), "{found}");
        }
    }
}
