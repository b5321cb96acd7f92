//! Which port of a Service is meant, and where a connection to it goes.

use serde_json::Value;

use super::available::{items, text};
use crate::base::error::{Hint, Result, eyre};

#[derive(Debug, PartialEq)]
pub struct ServicePort {
    pub number: u16,
    /// The port to connect to on the addresses that the Service's name resolves to.
    pub target: u16,
}

fn number(value: &Value) -> Option<u16> {
    value.as_u64()?.try_into().ok()
}

/// Picks a Service's port. `wanted` is a port's number or name. `slices` are the Service's
/// EndpointSlices.
pub fn choose(service: &Value, slices: &[Value], wanted: Option<&str>) -> Result<ServicePort> {
    let spec = &service["spec"];
    let name = text(&service["metadata"]["name"]);
    let wanted_number = wanted.and_then(|wanted| wanted.parse().ok());
    // Such a name leads to any port of another host.
    if let Some(number) = wanted_number.filter(|_| spec["type"] == "ExternalName") {
        return Ok(ServicePort { number, target: number });
    }
    let tcp: Vec<_> =
        items(&spec["ports"]).iter().filter(|port| port["protocol"] == "TCP").collect();
    let is_meant = |port: &&Value| {
        wanted.is_none_or(|wanted| port["name"] == wanted || number(&port["port"]) == wanted_number)
    };
    let port = match tcp.iter().copied().filter(is_meant).collect::<Vec<_>>()[..] {
        [only] => only,
        _ if tcp.is_empty() => {
            let hint =
                "only TCP can be published; for an ExternalName, add its port, as in svc/web:80";
            return Err(eyre!("the Service {name} has no TCP port").hint(hint));
        }
        _ => {
            let cause =
                wanted.map_or("several ports".to_owned(), |wanted| format!("no TCP port {wanted}"));
            let choices: Vec<_> =
                tcp.iter().map(|port| format!("svc/{name}:{}", port["port"])).collect();
            return Err(eyre!("the Service {name} has {cause}")
                .hint(format!("choose from {}", choices.join(", "))));
        }
    };
    let own =
        number(&port["port"]).ok_or_else(|| eyre!("a port of the Service {name} has no number"))?;
    if spec["clusterIP"] != "None" {
        return Ok(ServicePort { number: own, target: own });
    }
    // A headless Service's name stands for its pods, and only they know a port that goes by name.
    let mut served = slices.iter().flat_map(|slice| items(&slice["ports"]));
    let served = served.find(|other| text(&other["name"]) == text(&port["name"]));
    let target = served.and_then(|other| number(&other["port"])).or(number(&port["targetPort"]));
    let target = target.ok_or_else(|| {
        eyre!("no pod of the headless Service {name} has the port {}", port["targetPort"])
            .hint("start its pods first")
    })?;
    Ok(ServicePort { number: own, target })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::error::{hints, message};

    fn chosen(spec: &Value, slices: &[Value], wanted: Option<&str>) -> String {
        match choose(&json!({"metadata": {"name": "web"}, "spec": spec}), slices, wanted) {
            Ok(ServicePort { number, target }) => format!("{number} to {target}"),
            Err(error) => format!("{}; {}", message(&error), hints(&error).join(" ")),
        }
    }

    fn port(name: &str, number: u16, protocol: &str) -> Value {
        json!({"name": name, "port": number, "targetPort": name, "protocol": protocol})
    }

    #[test]
    fn the_only_tcp_port_needs_no_name_and_any_other_does() {
        let one = json!({"ports": [port("udp", 53, "UDP"), port("tcp", 53, "TCP")]});
        assert_eq!(chosen(&one, &[], None), "53 to 53");
        let two = json!({"ports": [port("http", 80, "TCP"), port("admin", 81, "TCP")]});
        for wanted in ["admin", "81"] {
            assert_eq!(chosen(&two, &[], Some(wanted)), "81 to 81");
        }
        let choices = "choose from svc/web:80, svc/web:81";
        assert_eq!(
            chosen(&two, &[], None),
            format!("the Service web has several ports; {choices}")
        );
        assert_eq!(
            chosen(&two, &[], Some("82")),
            format!("the Service web has no TCP port 82; {choices}")
        );
        assert!(
            chosen(&json!({"ports": [port("udp", 53, "UDP")]}), &[], None).contains("only TCP")
        );
    }

    #[test]
    fn a_name_that_stands_for_pods_or_another_host_goes_to_their_port() {
        let headless = json!({"clusterIP": "None", "ports": [port("http", 80, "TCP")]});
        let slices = [json!({"ports": [{"name": "http", "port": 8080}]})];
        assert_eq!(chosen(&headless, &slices, None), "80 to 8080");
        assert!(chosen(&headless, &[], None).ends_with("start its pods first"));
        assert_eq!(chosen(&json!({"type": "ExternalName"}), &[], Some("443")), "443 to 443");
    }
}
