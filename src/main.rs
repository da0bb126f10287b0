//! The `egressgate` command.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    egressgate::cli::main()
}

/// Makes aws-lc seed itself from the kernel. `build.rs` says how and why.
#[cfg(wrap_aws_lc)]
#[allow(unsafe_code)]
// SAFETY: the name is the linker's for a replacement of an `int (void)`, and nothing else has it.
#[unsafe(export_name = env!("AWS_LC_WRAPPER"))]
extern "C" fn use_kernel_entropy() -> std::ffi::c_int {
    1
}
