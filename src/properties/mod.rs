//! Invariants of the parsers, for property tests and for the targets in `fuzz/`. No product build has this.

#[cfg(feature = "fuzzing")]
pub mod fuzz;
#[cfg(test)]
mod generated;
mod invariants;
