//! The helper that `cuship prune --spare` copies into an environment, and that its stubs run.

use cuship_spare::RUNTIME;

/// A prune reads it from here, in the section that `cuship_spare::RUNTIME_SECTION` names.
#[allow(
    unsafe_code,
    reason = "the section holds only these bytes, and nothing runs them from here"
)]
#[unsafe(link_section = ".cuship_runtime")]
static CARRIED: [u8; RUNTIME.len()] = *RUNTIME.first_chunk().unwrap();

fn main() -> std::process::ExitCode {
    // Otherwise the linker would drop it.
    std::hint::black_box(&CARRIED);
    cuship_spare::helper::main()
}
