//! When a cluster may sleep, and when it has to wake.

pub mod clients;
pub mod cron;
pub mod leases;
pub mod schedule;
pub mod work;
