//! Settings for property tests, which try the same cases on every run.

use proptest::test_runner::{Config, RngSeed};

/// `PROPTEST_RNG_SEED` picks other cases.
pub fn config(cases: u32) -> Config {
    let default = Config::default();
    let rng_seed = match default.rng_seed {
        RngSeed::Random => RngSeed::Fixed(1),
        chosen => chosen,
    };
    Config { cases, rng_seed, failure_persistence: None, ..default }
}
