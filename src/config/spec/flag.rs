//! How each flag is spelt, and the add-on that it controls.

use super::cluster::ClusterSpec;
use super::provenance::Flag;

impl Flag {
    pub(crate) const ADDONS: [Self; 4] =
        [Self::Registry, Self::LoadBalancer, Self::Ingress, Self::Metrics];

    /// Returns the argument that turns it off.
    pub fn off(self) -> &'static str {
        match self {
            Self::ControlPlanes => "--control-planes=1",
            Self::Workers => "--workers=0",
            Self::Registry => "--registry=false",
            Self::LoadBalancer => "--load-balancer=false",
            Self::Ingress => "--ingress=false",
            Self::Metrics => "--metrics=false",
            Self::Publish => "--publish=false",
            Self::Mount => "--mount=false",
            Self::Gpus => "--gpus=false",
        }
    }

    /// Returns the flag as it is typed.
    pub fn name(self) -> &'static str {
        self.off().split('=').next().unwrap_or_default()
    }

    pub(crate) fn is_on_in(self, spec: &ClusterSpec) -> bool {
        match self {
            Self::Registry => spec.extras.local_registry.is_some(),
            Self::LoadBalancer => spec.networking.load_balancer,
            Self::Ingress => spec.extras.ingress.is_some(),
            Self::Metrics => spec.extras.metrics,
            _ => false,
        }
    }

    /// Gives `spec` the add-on as `from` has it, or takes it away.
    pub(crate) fn copy_addon(self, from: Option<&ClusterSpec>, spec: &mut ClusterSpec) {
        let is_on = from.is_some_and(|from| self.is_on_in(from));
        let extras = &mut spec.extras;
        match self {
            Self::Registry => {
                extras.local_registry = from.and_then(|from| from.extras.local_registry.clone());
            }
            Self::Ingress => extras.ingress = from.and_then(|from| from.extras.ingress),
            Self::LoadBalancer => spec.networking.load_balancer = is_on,
            Self::Metrics => extras.metrics = is_on,
            _ => {}
        }
    }
}
