//! How the larger examples end.

use std::process::ExitCode;

pub fn exit_code(outcome: anyhow::Result<()>) -> ExitCode {
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
