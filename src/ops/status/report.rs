//! A cluster's health as data, and as a table.

use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::Serialize;

use crate::base::count::count;
use crate::ops::fault_rules::Fault;
use crate::state::{Group, labels};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub name: String,
    pub healthy: bool,
    pub problems: Vec<String>,
    nodes: Vec<NodeStatus>,
    etcd: Vec<EtcdMember>,
    load_balancer_backends: Vec<Backend>,
    certificates: Vec<Certificate>,
    pub faults: Vec<Fault>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeStatus {
    pub name: String,
    pub role: Group,
    /// The container's state as the engine names it, or `missing`, or `unknown`.
    pub state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
    pub phase: String,
    /// Whether the node is Ready. It is `None` for the load balancer, and when no API server answers.
    pub ready: Option<bool>,
    pub addresses: Vec<IpAddr>,
    pub version: Option<String>,
    pub cpu_cores: Option<f64>,
    pub memory_bytes: Option<u64>,
}

impl NodeStatus {
    pub fn is_running(&self) -> bool {
        self.state == "running"
    }
}

#[derive(Serialize)]
pub(super) struct EtcdMember {
    pub name: String,
    pub healthy: bool,
    pub leader: bool,
    /// Whether the member answered. One that did not may only be slow.
    pub answered: bool,
    pub error: Option<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Backend {
    name: String,
    up: bool,
}

#[derive(Clone, Serialize)]
pub(super) struct Certificate {
    node: String,
    path: &'static str,
    expires: Timestamp,
}

impl Certificate {
    pub fn new(node: &str, path: &'static str, expires: Timestamp) -> Self {
        Self { node: node.to_owned(), path, expires }
    }
}

/// Reads the servers from haproxy's statistics.
pub(super) fn parse_backends(csv: &str) -> Vec<Backend> {
    let mut rows = csv.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let status = rows.next().and_then(|header| header.iter().position(|&name| name == "status"));
    let server = |row: Vec<&str>| {
        let name = row.get(1).filter(|name| !["FRONTEND", "BACKEND"].contains(name))?;
        Some(Backend { name: (*name).to_owned(), up: row.get(status?)?.starts_with("UP") })
    };
    rows.filter(|row| row[0] == "control-planes").filter_map(server).collect()
}

impl Status {
    /// Adds what the back ends and the certificates show to the `problems`.
    pub(super) fn judge(
        name: String,
        nodes: Vec<NodeStatus>,
        etcd: Vec<EtcdMember>,
        backends: Vec<Backend>,
        certificates: Vec<Certificate>,
        mut problems: Vec<String>,
    ) -> Self {
        // What follows from a stopped node is not listed again.
        let runs = |name: &str| nodes.iter().any(|node| node.name == name && node.is_running());
        for backend in backends.iter().filter(|backend| !backend.up && runs(&backend.name)) {
            problems.push(format!("the load balancer has marked {} down", backend.name));
        }
        let expired = certificates.iter().filter(|cert| cert.expires < Timestamp::now()).count();
        if expired > 0 {
            problems.push(format!(
                "{} expired; run `kindrs renew certs`",
                count(expired, "certificate")
            ));
        }
        let healthy = problems.is_empty();
        Self {
            name,
            healthy,
            problems,
            nodes,
            etcd,
            load_balancer_backends: backends,
            certificates,
            faults: Vec::new(),
        }
    }

    /// Adds the injected faults. They come first, as they may explain the other problems.
    pub(super) fn with_faults(mut self, faults: Vec<Fault>) -> Self {
        if !faults.is_empty() {
            self.problems
                .insert(0, "faults are in place; `kindrs fault heal` ends them".to_owned());
        }
        Self { healthy: self.problems.is_empty(), faults, ..self }
    }

    fn rows(&self) -> Vec<[String; 8]> {
        let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
        let row = |node: &NodeStatus| {
            let state = match node.ready.filter(|_| node.is_running()) {
                Some(true) => "Ready",
                Some(false) => "NotReady",
                None => &node.state,
            };
            [
                node.name.clone(),
                labels::role(node.role).to_owned(),
                state.to_owned(),
                or_dash(node.addresses.first().map(IpAddr::to_string)),
                or_dash(node.version.clone()),
                or_dash(node.cpu_cores.map(|cores| format!("{:.0}%", cores * 100.0))),
                or_dash(node.memory_bytes.map(|bytes| format!("{} MiB", bytes >> 20))),
                node.engine.clone().unwrap_or_default(),
            ]
        };
        let engine =
            if self.nodes.iter().any(|node| node.engine.is_some()) { "ENGINE" } else { "" };
        let header = ["NAME", "ROLE", "STATE", "ADDRESS", "VERSION", "CPU", "MEMORY", engine];
        [header.map(String::from)].into_iter().chain(self.nodes.iter().map(row)).collect()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.rows();
        let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        for row in &rows {
            let cells = row.iter().enumerate().map(|(i, cell)| format!("{cell:0$}", width(i)));
            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        writeln!(f)?;
        if !self.etcd.is_empty() {
            let healthy = self.etcd.iter().filter(|member| member.healthy).count();
            let leader = self.etcd.iter().find(|member| member.leader);
            let leader = leader.map_or("no leader".to_owned(), |m| format!("leader {}", m.name));
            let silent = match self.etcd.iter().filter(|member| !member.answered).count() {
                0 => String::new(),
                count => format!("{count} with no answer yet, "),
            };
            writeln!(
                f,
                "etcd:          {healthy} of {} healthy, {silent}{leader}",
                self.etcd.len()
            )?;
        }
        if !self.load_balancer_backends.is_empty() {
            let state = |b: &Backend| format!("{} {}", b.name, if b.up { "up" } else { "down" });
            let states: Vec<_> = self.load_balancer_backends.iter().map(state).collect();
            writeln!(f, "Load balancer: {}", states.join(", "))?;
        }
        if let Some(first) = self.certificates.iter().min_by_key(|cert| cert.expires) {
            let day = first.expires.strftime("%Y-%m-%d");
            writeln!(f, "Certificates:  first expiry {day} ({} on {})", first.path, first.node)?;
        }
        self.faults.iter().try_for_each(|fault| writeln!(f, "Fault:         {fault}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_servers_are_back_ends() {
        let csv = "# pxname,svname,qcur,status\napi,FRONTEND,,OPEN\ncontrol-planes,a,0,UP 1/3\n\
                   control-planes,b,0,MAINT (resolution)\ncontrol-planes,BACKEND,0,UP\n\
                   unchecked,a,0,no check\n\n";
        let backend = |name: &str, up| Backend { name: name.to_owned(), up };
        assert_eq!(parse_backends(csv), [backend("a", true), backend("b", false)]);
    }

    #[test]
    fn an_expired_certificate_makes_a_cluster_unhealthy() {
        let judge = |days: i64| {
            let expires = Timestamp::now() + jiff::SignedDuration::from_hours(24 * days);
            let certificates = vec![Certificate::new("a", "/a.crt", expires)];
            Status::judge("c".into(), vec![], vec![], vec![], certificates, vec![]).healthy
        };
        assert!(judge(1));
        assert!(!judge(-1));
    }
}
