//! Vectors, as Matrix Market files or files with one number a line.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::market::{self, text};

pub fn read_vector(path: &Path, rows: usize) -> Result<Vec<f64>> {
    let text = text::read(path)?;
    let is_banner = |(_, line): (_, &str)| line.to_lowercase().starts_with("%%matrixmarket");
    if text::lines(&text).next().is_some_and(is_banner) {
        parse_market(&text, rows)
    } else {
        parse_list(&text, rows)
    }
}

/// One column or one row. Entries at the same place add up, and missing ones are 0.
fn parse_market(text: &str, rows: usize) -> Result<Vec<f64>> {
    let matrix = market::parse(text, &["real", "integer"], |size @ [height, width]| {
        ensure!(
            size == [rows, 1] || size == [1, rows],
            "the file is {height} x {width}, and the matrix needs one column of {rows} rows"
        );
        Ok(())
    })?;
    let mut values = vec![0.0_f64; rows];
    for (row, column, value) in matrix.entries {
        let at = row.max(column);
        values[at] += value;
        ensure!(values[at].is_finite(), "entry {} is {}", at + 1, values[at]);
    }
    Ok(values)
}

/// Lines that start with `%` or `#` are comments.
fn parse_list(text: &str, rows: usize) -> Result<Vec<f64>> {
    let lines = text::lines(text).filter(|(_, line)| !line.starts_with(['%', '#']));
    let parse = |(number, line): (usize, &str)| {
        text::number(line)
            .with_context(|| format!("line {number} is `{line}`, not one finite number"))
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
