//! The `tracing` targets that `-v` shows.

pub const STEPS: &str = "kindrs::steps";
pub const KUBEADM_CONFIG: &str = "kindrs::kubeadm_config";
pub const KUBEADM_OUTPUT: &str = "kindrs::kubeadm_output";
pub const API_CHECKS: &str = "kindrs::api_checks";
pub const ADDONS: &str = "kindrs::addons";

/// `-v N` shows the first N.
pub const BY_LEVEL: [&str; 5] = [STEPS, KUBEADM_CONFIG, KUBEADM_OUTPUT, API_CHECKS, ADDONS];
