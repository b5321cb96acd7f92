//! Telling connections from outside a cluster from its own.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

/// The addresses of a cluster's containers, pods and Services.
#[derive(Clone, Debug, Default)]
pub struct Insiders(pub Vec<IpNet>);

impl Insiders {
    pub fn contains(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        address.is_loopback() || self.0.iter().any(|net| net.contains(&address))
    }

    /// Returns the source and the port of an outsider's connection in the output of `conntrack -L`.
    pub fn client_in_conntrack(&self, listing: &str) -> Option<(IpAddr, u16)> {
        listing.lines().find_map(|line| {
            let words: Vec<_> = line.split_whitespace().collect();
            // The first of each is that of the first packet.
            let value = |key| words.iter().find_map(|word| word.strip_prefix(key));
            let has_ended = ["TIME_WAIT", "CLOSE", "CLOSED", "LAST_ACK", "[UNREPLIED]"];
            let source = value("src=")?.parse().ok()?;
            let is_client =
                !self.contains(source) && !has_ended.iter().any(|word| words.contains(word));
            is_client.then_some((source, value("dport=")?.parse().ok()?))
        })
    }

    /// Does the same for the output of `ss -Htn`.
    pub fn client_in_sockets(&self, listing: &str) -> Option<(IpAddr, u16)> {
        listing.lines().find_map(|line| {
            let mut ends =
                line.split_whitespace().filter_map(|word| word.parse::<SocketAddr>().ok());
            let own = ends.next()?;
            let peer = ends.next()?.ip().to_canonical();
            (!self.contains(peer)).then_some((peer, own.port()))
        })
    }
}

/// Returns the source of an IP packet.
pub fn source(packet: &[u8]) -> Option<IpAddr> {
    match packet.first()? >> 4 {
        4 => Some(<[u8; 4]>::try_from(packet.get(12..16)?).ok()?.into()),
        _ => Some(<[u8; 16]>::try_from(packet.get(8..24)?).ok()?.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn insiders() -> Insiders {
        Insiders(["172.18.0.2/32", "10.244.0.0/16"].map(|net| net.parse().unwrap()).into())
    }

    #[test]
    fn only_an_open_connection_that_an_outsider_began_counts() {
        let client = |start: &str, source: &str, flag: &str| {
            let line = format!(
                "{start} src={source} dst=172.18.0.2 sport=4 dport=30080 {flag} \
                 src=8.8.8.8 dst=172.18.0.2 sport=80 dport=4 mark=0 use=1"
            );
            insiders().client_in_conntrack(&line).map(|(_, port)| port)
        };
        assert_eq!(client("tcp 6 86399 ESTABLISHED", "172.18.0.1", ""), Some(30080));
        assert_eq!(client("tcp 6 3599 CLOSE_WAIT", "fc00::1", ""), Some(30080));
        assert_eq!(client("udp 17 29", "172.18.0.9", ""), Some(30080));
        assert_eq!(client("udp 17 29", "172.18.0.1", "[UNREPLIED]"), None);
        assert_eq!(client("tcp 6 119 TIME_WAIT", "172.18.0.1", ""), None);
        for own in ["10.244.1.7", "127.0.0.1", "::1"] {
            assert_eq!(client("tcp 6 86399 ESTABLISHED", own, ""), None);
        }
    }

    #[test]
    fn a_proxys_connections_to_and_from_nodes_do_not_count() {
        let own = "ESTAB 0 0 [::ffff:172.18.0.5]:6443 [::ffff:172.18.0.2]:4000\n";
        assert_eq!(insiders().client_in_sockets(own), None);
        let both = format!("{own}ESTAB 0 0 172.18.0.5:6443 172.18.0.1:4000\n");
        assert_eq!(insiders().client_in_sockets(&both), Some(([172, 18, 0, 1].into(), 6443)));
    }
}
