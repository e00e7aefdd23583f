//! The `precedent` binary: it runs the command line and exits with its status.

use std::{io::Write, process::ExitCode};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

unsafe extern "C" {
    safe fn _exit(status: i32) -> !;
}

fn main() {
    let code = precedent::cli::main();
    drop(std::io::stdout().flush());
    // A Kafka client may still be closing on its own thread, and crashes if C's exit handlers free what it uses.
    // `_exit` skips those handlers.
    _exit(status_of(code))
}

/// `ExitCode` does not reveal its number, so this finds the number by comparison.
fn status_of(code: ExitCode) -> i32 {
    let status = (0..=u8::MAX).find(|status| ExitCode::from(*status) == code);
    status.unwrap_or(1).into()
}
