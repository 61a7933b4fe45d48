//! Vectors, as files with one number a line.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::market::read_lines;

/// Lines that start with `%` or `#` are comments.
pub fn read_vector(path: &Path, rows: usize) -> Result<Vec<f64>> {
    let lines = read_lines(path)?.into_iter().filter(|(_, line)| !line.starts_with(['%', '#']));
    let parse = |(number, line): (usize, String)| {
        let value = line.parse::<f64>().ok().filter(|value| value.is_finite());
        value.with_context(|| format!("line {number} is `{line}`, not one finite number"))
    };
    let values = lines.map(parse).collect::<Result<Vec<_>>>()?;
    let found = values.len();
    ensure!(found >= rows, "the file is cut short: it has {found} numbers for {rows} rows");
    ensure!(found == rows, "the file has {found} numbers, and the matrix {rows} rows");
    Ok(values)
}

/// Each number is written with the digits that give back its exact value.
pub fn write_vector(path: &Path, values: &[f64]) -> Result<()> {
    Ok(fs::write(path, values.iter().map(|value| format!("{value:?}\n")).collect::<String>())?)
}
