//! What must not compile, and the message for each.

use std::fs;
use std::path::Path;

#[test]
#[rustversion::attr(not(stable(1.95)), ignore = "the expected messages are those of Rust 1.95")]
fn misuse_is_a_compile_error() {
    trybuild::TestCases::new().compile_fail("misuse/*.rs");
}

/// Generated names start with two underscores, and users can do nothing with them. rustc still shows some in
/// its notes on where a bound comes from.
#[test]
fn no_error_or_suggestion_has_a_generated_name() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("misuse");
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.extension().is_some_and(|it| it == "stderr"));
    let text = String::from_iter(files.map(|path| fs::read_to_string(path).unwrap()));
    let advice = text.lines().filter(|line| line.starts_with("error") || line.contains("help: "));
    let shown = Vec::from_iter(advice.filter(|line| line.contains("__")));
    // This is the one headline that rustc writes from a function's hidden type.
    assert!(matches!(shown[..], [only] if only.contains("as Spawnable>::Data")), "{shown:#?}");
}
