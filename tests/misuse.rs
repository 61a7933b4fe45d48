//! What must not compile, and the message for each.

use std::fs;
use std::path::Path;

#[test]
#[rustversion::attr(not(stable(1.95)), ignore = "the expected messages are those of Rust 1.95")]
fn misuse_is_a_compile_error() {
    trybuild::TestCases::new().compile_fail("misuse/*.rs");
}

/// Generated names start with two underscores, and users can do nothing with them.
#[test]
fn no_message_shows_a_generated_name() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("misuse");
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let messages =
        Vec::from_iter(files.filter(|it| it.extension().is_some_and(|it| it == "stderr")));
    assert!(messages.len() > 15);
    for path in messages {
        let text = fs::read_to_string(&path).unwrap();
        // A line with a bar quotes source code.
        let shown =
            text.lines().find(|line| line.contains("__") && !line.trim_start().starts_with('|'));
        assert_eq!(shown, None, "in {}", path.display());
    }
}
