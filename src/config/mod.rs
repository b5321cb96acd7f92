//! Config files, defaults and validation.

mod spec;

pub use spec::*;
