//! Sparse matrices on the host: as a list of entries, and as compressed rows.

/// Entries in any order, which may repeat a place.
pub struct Coo {
    pub rows: usize,
    pub columns: usize,
    /// Each is a row, a column and a value. Indices count from 0.
    pub entries: Vec<(usize, usize, f64)>,
}

impl Coo {
    pub fn new(rows: usize, columns: usize) -> Self {
        Self { rows, columns, entries: Vec::new() }
    }

    pub fn push(&mut self, row: usize, column: usize, value: f64) {
        self.entries.push((row, column, value));
    }
}

/// Compressed sparse rows, each in the order of its columns.
pub struct Csr {
    /// Where each row starts in `columns` and `values`, and then where the last one ends.
    pub starts: Vec<usize>,
    pub columns: Vec<u32>,
    pub values: Vec<f64>,
}

impl Csr {
    /// Entries at the same place add up, in the order in which they were pushed.
    pub fn new(Coo { rows, mut entries, .. }: Coo) -> Self {
        entries.sort_by_key(|&(row, column, _)| (row, column));
        let mut starts = vec![0; rows + 1];
        let (mut columns, mut values) = (Vec::new(), Vec::new());
        for repeats in entries.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (row, column, _) = repeats[0];
            starts[row + 1] += 1;
            columns.push(u32::try_from(column).expect("a matrix has fewer than 2^32 columns"));
            values.push(repeats.iter().map(|entry| entry.2).sum());
        }
        for row in 0..rows {
            starts[row + 1] += starts[row];
        }
        Self { starts, columns, values }
    }

    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    /// The column and the value of each entry of a row.
    pub fn row(&self, row: usize) -> impl Iterator<Item = (usize, f64)> {
        let entries = self.starts[row]..self.starts[row + 1];
        entries.map(|at| (self.columns[at] as usize, self.values[at]))
    }

    /// The value at a place, which is 0 if there is no entry.
    pub fn get(&self, row: usize, column: usize) -> f64 {
        let (start, end) = (self.starts[row], self.starts[row + 1]);
        let found = self.columns[start..end].binary_search(&(column as u32));
        found.map_or(0.0, |at| self.values[start + at])
    }
}
