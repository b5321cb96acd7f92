//! What any program needs: errors, deadlines, waits, secrets, YAML and the operating system.

pub mod count;
pub mod deadline;
pub mod duration;
pub mod error;
#[cfg(test)]
mod layers;
pub mod os;
pub mod protobuf;
pub mod script;
pub mod secrets;
#[cfg(test)]
pub mod seeded;
pub mod verbose;
pub mod wait;
pub mod yaml;
