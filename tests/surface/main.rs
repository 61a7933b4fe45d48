//! Prints the public items in the file of rustdoc's JSON that it is given.

/// Unstable traits, those that follow from private details, and what only generated code may use.
const NO_PROMISE: [&str; 6] = [
    "::Freeze for",
    "::UnsafeUnpin for",
    "UnwindSafe for",
    "::Indexed for",
    "::Covered<",
    "::WithData for",
];

fn is_promised(line: &str) -> bool {
    let name = line.split('(').next().unwrap_or(line);
    !name.contains("::__") && NO_PROMISE.iter().all(|it| !line.contains(it))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: stf-surface FILE.json")?;
    let listing = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;
    let lines = listing.items().map(ToString::to_string);
    lines.filter(|line| is_promised(line)).for_each(|line| println!("{line}"));
    Ok(())
}
