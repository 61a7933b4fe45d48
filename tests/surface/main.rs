//! Prints the public items in the file of rustdoc's JSON that it is given.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: stf-surface FILE.json")?;
    let listing = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;
    // These are unstable, or follow from private details that are no promise.
    let is_promised = |line: &String| {
        ["::Freeze for", "::UnsafeUnpin for", "UnwindSafe for"].iter().all(|it| !line.contains(it))
    };
    listing
        .items()
        .map(ToString::to_string)
        .filter(is_promised)
        .for_each(|line| println!("{line}"));
    Ok(())
}
