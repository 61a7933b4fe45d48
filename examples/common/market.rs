//! Square matrices in Matrix Market files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nalgebra_sparse::io::load_coo_from_matrix_market_str;
use nalgebra_sparse::{CooMatrix, CsrMatrix};

/// Mirrored entries may differ by this much of their size, as rounding in assembly leaves them.
const ASYMMETRY: f64 = 1e-12;

/// The lines that are not blank, numbered from 1, with single spaces between their words.
pub fn read_lines(path: &Path) -> Result<Vec<(usize, String)>> {
    let bytes = fs::read(path)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    Ok((1..).zip(lines).filter(|(_, line)| !line.is_empty()).collect())
}

/// The values are of one of those `fields`. Those of a `pattern` are 1.
pub fn read(path: &Path, fields: &[&str]) -> Result<CooMatrix<f64>> {
    let mut lines = read_lines(path)?.into_iter();
    let header = lines.next().context("the file is empty")?.1.to_lowercase();
    let ["%%matrixmarket", "matrix", format, field, symmetry] =
        header.split(' ').collect::<Vec<_>>()[..]
    else {
        bail!("the first line is not like `%%MatrixMarket matrix coordinate real symmetric`");
    };
    ensure!(fields.contains(&field), "the values are `{field}`, not `{}`", fields.join("` or `"));
    ensure!(
        matches!(format, "coordinate" | "array"),
        "the format is `{format}`, not `coordinate` or `array`"
    );
    ensure!(
        matches!(symmetry, "symmetric" | "general"),
        "the matrix is `{symmetry}`, not `symmetric` or `general`"
    );
    let data: Vec<_> = lines.filter(|(_, line)| !line.starts_with('%')).collect();
    let is_pattern = field == "pattern";
    ensure!(!is_pattern || format == "coordinate", "a `pattern` has to be in `coordinate` format");
    check_lines(&data, format == "coordinate", symmetry == "symmetric", is_pattern)?;

    // Integers are reals too. The parser accepts comments and blank lines in only some places.
    let mut text = format!("%%MatrixMarket matrix {format} real {symmetry}");
    let value = |at| if is_pattern && at > 0 { " 1" } else { "" };
    text.extend(data.iter().enumerate().flat_map(|(at, (_, line))| ["\n", line, value(at)]));
    load_coo_from_matrix_market_str(&text).map_err(|error| anyhow!("{error}"))
}

/// The parser panics on a line with too few numbers, and does not know the file's line numbers.
fn check_lines(
    data: &[(usize, String)],
    is_sparse: bool,
    is_triangle: bool,
    is_pattern: bool,
) -> Result<()> {
    let Some(((size_line, size), entries)) = data.split_first() else {
        bail!("the file is cut short: it ends before the matrix's size");
    };
    let counts = size.split(' ').map(|word| word.parse::<u32>().map(|count| count as usize));
    let (rows, columns, declared) =
        match (is_sparse, counts.collect::<Result<Vec<_>, _>>().as_deref()) {
            (true, Ok(&[rows, columns, entries])) => (rows, columns, entries),
            (false, Ok(&[rows, columns])) if is_triangle => (rows, columns, rows * (rows + 1) / 2),
            (false, Ok(&[rows, columns])) => (rows, columns, rows * columns),
            _ => {
                let cause = if entries.is_empty() { "the file is cut short: " } else { "" };
                bail!("{cause}line {size_line} is not a size, in counts below 2^32: `{size}`");
            }
        };
    ensure!(rows == columns, "the matrix is not square: it is {rows} x {columns}");
    let found = entries.len();
    ensure!(found >= declared, "the file is cut short: it has {found} of {declared} entries");
    ensure!(found == declared, "the file has {found} entries, and declares {declared}");
    for (at, (number, line)) in entries.iter().enumerate() {
        let is_index = |word: &str| word.parse().is_ok_and(|index| (1..=rows).contains(&index));
        let is_value = |word: &str| word.parse().is_ok_and(f64::is_finite);
        let are_values = |words: &[&str]| {
            words.len() == usize::from(!is_pattern) && words.iter().all(|it| is_value(it))
        };
        let expected = match (is_sparse, &line.split(' ').collect::<Vec<_>>()[..]) {
            (true, [i, j, values @ ..]) if is_index(i) && is_index(j) && are_values(values) => {
                ensure!(
                    !is_triangle || i.parse::<usize>()? >= j.parse()?,
                    "line {number} is above the diagonal, and a `symmetric` file holds the entries \
                     below it: swap its rows and columns"
                );
                continue;
            }
            (false, [value]) if is_value(value) => continue,
            (true, _) if is_pattern => format!("a row and a column from 1 to {rows}"),
            (true, _) => format!("a row and a column from 1 to {rows}, and a finite number"),
            (false, _) => "one finite number".to_owned(),
        };
        let has_spare_words = line.split(' ').count() > 3 - usize::from(is_pattern);
        let is_cut = at + 1 == entries.len() && !has_spare_words;
        let hint = if is_cut { "; is the file cut short?" } else { "" };
        bail!("line {number} is `{line}`, not {expected}{hint}");
    }
    Ok(())
}

/// Entries at the same place add up. It takes memory for each row, whose number a file merely claims.
pub fn symmetric(entries: &CooMatrix<f64>) -> Result<CsrMatrix<f64>> {
    let matrix = CsrMatrix::from(entries);
    for (i, j, &value) in matrix.triplet_iter() {
        let mirrored = matrix.get_entry(j, i).map_or(0.0, |entry| entry.into_value());
        let (row, column) = (i + 1, j + 1);
        ensure!(value.is_finite(), "entry ({row}, {column}) is {value}");
        if (value - mirrored).abs() > ASYMMETRY * value.abs() {
            bail!(
                "the matrix is not symmetric: entry ({row}, {column}) is {value}, and \
                 ({column}, {row}) is {mirrored}"
            );
        }
    }
    Ok(matrix)
}
