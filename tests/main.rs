//! The real binary, against servers and files of the tests' own. One crate, so that all share `support`.

// Items that the topics share are plain `pub`: nothing is outside a test binary.
#![allow(unreachable_pub)]

mod support;
#[macro_use]
mod sandbox;

mod audit;
mod commands;
mod credentials;
mod layers;
mod properties;
mod proxy;
mod supervisor;
mod tables;
mod tools;
