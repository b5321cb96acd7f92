//! Real Kubernetes clusters in Docker containers.
#![allow(dead_code, unused_imports)]

#[cfg(target_os = "linux")]
mod agent;
mod config;
mod containerd;
mod deadline;
mod engine;
mod error;
mod image;
mod kubeadm;
mod kubeconfig;
mod node;
mod yaml;
