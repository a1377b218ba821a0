use std::process::ExitCode;

// Records are many small allocations on every thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    recipe_cli::main(std::env::args_os(), None).into()
}
