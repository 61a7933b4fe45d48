//! Matrices and vectors in Matrix Market files.

#[path = "text.rs"]
pub mod text;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::sparse::{Coo, Csr};

/// Mirrored entries may differ by this much of their size, as rounding in assembly leaves them.
const ASYMMETRY: f64 = 1e-12;

/// What a file's first line says.
#[derive(Clone, Copy)]
struct Banner {
    /// The object is a `vector`: one column, which neither the size nor the entries mention.
    is_vector: bool,
    is_coordinate: bool,
    is_pattern: bool,
    is_symmetric: bool,
}

impl Banner {
    fn parse(line: &str, fields: &[&str]) -> Result<Self> {
        let line = line.to_lowercase();
        let ["%%matrixmarket", object @ ("matrix" | "vector"), format, field, symmetry] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            bail!("the first line is not like `%%MatrixMarket matrix coordinate real symmetric`");
        };
        ensure!(
            fields.contains(&field),
            "the values are `{field}`, not `{}`",
            fields.join("` or `")
        );
        ensure!(
            matches!(format, "coordinate" | "array"),
            "the format is `{format}`, not `coordinate` or `array`"
        );
        ensure!(
            matches!(symmetry, "symmetric" | "general"),
            "the matrix is `{symmetry}`, not `symmetric` or `general`"
        );
        let (is_coordinate, is_pattern) = (format == "coordinate", field == "pattern");
        ensure!(is_coordinate || !is_pattern, "a `pattern` has to be in `coordinate` format");
        let (is_vector, is_symmetric) = (object == "vector", symmetry == "symmetric");
        Ok(Self { is_vector, is_coordinate, is_pattern, is_symmetric })
    }

    /// The rows, the columns and the number of entries that follow.
    fn parse_size(self, line: &str) -> Option<[usize; 3]> {
        let count = |word: &str| Some(word.parse::<u32>().ok()? as usize);
        let mut counts = line.split_whitespace().map(count);
        let rows = counts.next()??;
        let columns = if self.is_vector { 1 } else { counts.next()?? };
        let entries = match (self.is_coordinate, self.is_symmetric) {
            (true, _) => counts.next()??,
            (false, true) => rows * (rows + 1) / 2,
            (false, false) => rows * columns,
        };
        counts.next().is_none().then_some([rows, columns, entries])
    }

    /// The row, the column and the value of an entry of a `coordinate` file. Indices count from 0.
    fn parse_entry(self, line: &str, [rows, columns]: [usize; 2]) -> Option<(usize, usize, f64)> {
        let mut words = line.split_whitespace();
        let mut index = |extent| {
            words.next()?.parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < extent)
        };
        let row = index(rows)?;
        let column = if self.is_vector { 0 } else { index(columns)? };
        let value = if self.is_pattern { 1.0 } else { text::number(words.next()?)? };
        words.next().is_none().then_some((row, column, value))
    }

    /// What an entry's line should hold, as text and as a number of words.
    fn describe_entry(self, [rows, columns]: [usize; 2]) -> (String, usize) {
        let (place, words) = match self {
            Self { is_coordinate: false, .. } => return ("one finite number".to_owned(), 1),
            Self { is_vector: true, .. } => (format!("a row from 1 to {rows}"), 1),
            _ if rows == columns => (format!("a row and a column from 1 to {rows}"), 2),
            _ => (format!("a row from 1 to {rows} and a column from 1 to {columns}"), 2),
        };
        if self.is_pattern { (place, words) } else { (place + ", and a finite number", words + 1) }
    }
}

/// A square matrix, whose values are of one of those `fields`. Those of a `pattern` are 1.
pub fn read(path: &Path, fields: &[&str]) -> Result<Coo> {
    parse(&text::read(path)?, fields, require_square)
}

fn require_square([rows, columns]: [usize; 2]) -> Result<()> {
    ensure!(rows == columns, "the matrix is not square: it is {rows} x {columns}");
    Ok(())
}

/// Like [`read`], for a matrix of any rows and columns that `check_size` accepts.
pub fn parse(
    text: &str,
    fields: &[&str],
    check_size: impl FnOnce([usize; 2]) -> Result<()>,
) -> Result<Coo> {
    let mut lines = text::lines(text);
    let banner = Banner::parse(lines.next().context("the file is empty")?.1, fields)?;
    let mut lines = lines.filter(|(_, line)| !line.starts_with('%'));
    let (number, line) =
        lines.next().context("the file is cut short: it ends before the matrix's size")?;
    let found = lines.clone().count();
    let Some([rows, columns, declared]) = banner.parse_size(line) else {
        let cause = if found == 0 { "the file is cut short: " } else { "" };
        bail!("{cause}line {number} is not a size, in counts below 2^32: `{line}`");
    };
    let size = [rows, columns];
    check_size(size)?;
    if banner.is_symmetric {
        require_square(size)?;
    }
    ensure!(found >= declared, "the file is cut short: it has {found} of {declared} entries");
    ensure!(found == declared, "the file has {found} entries, and declares {declared}");

    // An `array` goes down each column, from the diagonal if it is `symmetric`.
    let mut places = (0..columns).flat_map(|column| {
        (if banner.is_symmetric { column } else { 0 }..rows).map(move |row| (row, column))
    });
    let mut matrix = Coo::new(rows, columns);
    for (at, (number, line)) in lines.enumerate() {
        let entry = if banner.is_coordinate {
            banner.parse_entry(line, size)
        } else {
            places.next().zip(text::number(line)).map(|((row, column), value)| (row, column, value))
        };
        let Some((row, column, value)) = entry else {
            let (expected, words) = banner.describe_entry(size);
            let is_cut = at + 1 == found && line.split_whitespace().count() <= words;
            let hint = if is_cut { "; is the file cut short?" } else { "" };
            bail!("line {number} is `{line}`, not {expected}{hint}");
        };
        matrix.push(row, column, value);
        if banner.is_symmetric && row != column {
            ensure!(
                row > column,
                "line {number} is above the diagonal, and a `symmetric` file holds the entries \
                 below it: swap its rows and columns"
            );
            matrix.push(column, row, value);
        }
    }
    Ok(matrix)
}

/// Entries at the same place add up. It takes memory for each row, whose number a file merely claims.
pub fn symmetric(entries: Coo) -> Result<Csr> {
    let matrix = Csr::new(entries);
    for i in 0..matrix.rows() {
        for (j, value) in matrix.row(i) {
            let (mirrored, row, column) = (matrix.get(j, i), i + 1, j + 1);
            ensure!(value.is_finite(), "entry ({row}, {column}) is {value}");
            if (value - mirrored).abs() > ASYMMETRY * value.abs() {
                bail!(
                    "the matrix is not symmetric: entry ({row}, {column}) is {value}, and \
                     ({column}, {row}) is {mirrored}"
                );
            }
        }
    }
    Ok(matrix)
}
