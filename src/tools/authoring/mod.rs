//! Help with writing a policy: a starter, imports, learning from a run, and warnings.

mod base;
mod draft;
pub mod import;
mod learner;
mod observed;
mod registries;
mod starter;
mod warnings;

pub use base::learned_policy;
pub use draft::{check_free, how_to_use, is_same_file, save};
pub use learner::Learner;
pub use observed::Observed;
pub use registries::{Registries, registries};
pub use starter::{Offer, starter};
pub use warnings::warnings;
