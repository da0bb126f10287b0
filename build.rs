//! Keeps start-up quick in builds that do not read `.cargo/config.toml`, such as `cargo install --git`.
//!
//! By default aws-lc seeds itself from CPU jitter, which takes longer than all the rest of starting
//! `run`. Its variable for choosing the kernel instead cannot be set from a manifest. It makes the
//! same choice in a virtual machine that reports snapshots, and its test for one has no other
//! caller, so the linker replaces that test with the one in `src/main.rs`. If a later aws-lc drops
//! the symbol, nothing is replaced and the start is only slower.

use std::env;

const OPT_OUT: &str = "AWS_LC_SYS_NO_JITTER_ENTROPY";

fn main() {
    println!("cargo::rerun-if-env-changed={OPT_OUT}");
    println!("cargo::rustc-check-cfg=cfg(wrap_aws_lc)");
    // Only Linux has `run`, and Apple's linker has no --wrap.
    if env::var_os(OPT_OUT).is_some() || env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        return;
    }
    if let Some(prefix) = symbol_prefix() {
        let symbol = format!("{prefix}_CRYPTO_get_vm_ube_supported");
        println!("cargo::rustc-link-arg-bins=-Wl,--wrap={symbol}");
        println!("cargo::rustc-env=AWS_LC_WRAPPER=__wrap_{symbol}");
        println!("cargo::rustc-cfg=wrap_aws_lc");
    }
}

/// The library is named like `aws_lc_0_48_0_crypto`, and its symbols start with `aws_lc_0_48_0`.
fn symbol_prefix() -> Option<String> {
    env::vars_os().find_map(|(name, value)| {
        name.to_str()?
            .strip_prefix("DEP_AWS_LC_RS_")?
            .strip_suffix("_LIBCRYPTO")?;
        value.to_str()?.strip_suffix("_crypto").map(String::from)
    })
}
