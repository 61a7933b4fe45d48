//! Building an example, running it, and reading what it prints.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::LazyLock;

use crate::common::{devices, outcome_within_timeout};

/// Cargo tells a test nothing of another package's examples, so this builds them, unless
/// `STF_TEST_EXAMPLES` says where they are.
static EXAMPLES: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(folder) = std::env::var_os("STF_TEST_EXAMPLES") {
        return folder.into();
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--workspace", "--examples"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    assert!(cargo.status().unwrap().success(), "the examples do not build");
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples")
});

pub struct Program(Command);

impl Program {
    pub fn new(name: &str) -> Self {
        let mut command = Command::new(EXAMPLES.join(name));
        command.env("STF_DEVICES", devices(1)).env("STF_WORKERS", "2");
        Self(command)
    }

    /// With so little address space that it could not allocate what a bad file declares.
    pub fn capped(name: &str) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", r#"ulimit -v 500000 && exec "$0" "$@""#]).arg(EXAMPLES.join(name));
        command.env("STF_DEVICES", "cpu").env("STF_WORKERS", "2");
        Self(command)
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.0.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.0.env(name, value);
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Report {
        let Output { status, stdout, stderr } = self.run();
        assert!(status.success() && stderr.is_empty(), "{}", String::from_utf8_lossy(&stderr));
        Report(String::from_utf8(stdout).unwrap())
    }

    /// A panic would exit with 101.
    #[track_caller]
    pub fn fails(self, cause: &str) {
        let Output { status, stdout, stderr } = self.run();
        let message = String::from_utf8_lossy(&stderr);
        assert!(message.contains(cause), "`{cause}` is missing from: {message}");
        assert_eq!((status.code(), stdout.len()), (Some(1), 0));
    }

    pub fn run(mut self) -> Output {
        println!("{:?}", self.0);
        outcome_within_timeout(move || self.0.output().unwrap())
    }
}

/// Lines of `key: value`.
#[derive(Debug, PartialEq)]
pub struct Report(String);

impl Report {
    #[track_caller]
    pub fn text(&self, key: &str) -> &str {
        let value = self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("`{key}` is missing from: {}", self.0))
    }

    #[track_caller]
    pub fn number(&self, key: &str) -> f64 {
        self.text(key).parse().unwrap()
    }
}
