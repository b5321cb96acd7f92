//! Asking cluster DNS a question from inside a node.

use std::net::IpAddr;

use crate::base::error::Result;
use crate::node::Node;
use crate::provision::probe;

/// Returns whether `server` resolves the API's Service name for this node. An answer proves the node's
/// kube-proxy rules, its route to the pod, and CoreDNS's view of the API.
pub async fn answers(node: &Node, server: IpAddr, domain: &str) -> Result<bool> {
    let query = query(&format!("kubernetes.default.svc.{domain}"), server.is_ipv6());
    let escaped: String = query.iter().map(|byte| format!("\\x{byte:02x}")).collect();
    Ok(probe::attempt(node, &["dns", &server.to_string(), &escaped]).await?.is_some())
}

/// Returns an A or AAAA query, framed for TCP.
fn query(name: &str, ipv6: bool) -> Vec<u8> {
    const HEADER: [u8; 12] = [0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    let mut message = HEADER.to_vec();
    for label in name.split('.').filter(|label| !label.is_empty()) {
        message.push(label.len() as u8);
        message.extend(label.bytes());
    }
    message.extend([0, 0, if ipv6 { 28 } else { 1 }, 0, 1]);
    [&(message.len() as u16).to_be_bytes(), &message[..]].concat()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_query_is_framed_as_rfc_1035_says() {
        let expected = b"\0\x16\0\x01\x01\0\0\x01\0\0\0\0\0\0\x01a\x02bc\0\0\x1c\0\x01";
        assert_eq!(super::query("a.bc.", true), expected);
    }
}
