//! Finding out whether a cluster and its workloads work, and waiting until they do.

pub mod diagnosis;
pub mod dns;
pub mod failed_jobs;
pub mod ready;
pub mod routes;
pub mod traffic;
pub mod workloads;
