//! Text files of numbers, which may be compressed with gzip.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use flate2::bufread::MultiGzDecoder;

const GZIP: &[u8] = b"\x1f\x8b";

/// The formats that are refused by name, each with its magic number and where that is.
const PACKED_FORMATS: [(&str, &[u8], usize); 8] = [
    ("a tar archive", b"ustar", 257),
    ("a zip archive", b"PK\x03\x04", 0),
    ("a 7z archive", b"7z\xbc\xaf", 0),
    ("a RAR archive", b"Rar!\x1a", 0),
    ("compressed with bzip2", b"BZh", 0),
    ("compressed with xz", b"\xfd7zXZ", 0),
    ("compressed with zstd", b"\x28\xb5\x2f\xfd", 0),
    ("compressed with gzip twice", GZIP, 0),
];

/// Enough of a file's start to hold any of those magic numbers.
const HEAD_BYTES: u64 = 512;

pub fn read(path: &Path) -> Result<String> {
    let mut file = BufReader::new(File::open(path)?);
    let (mut source, failure): (Box<dyn Read>, _) = if file.fill_buf()?.starts_with(GZIP) {
        (Box::new(MultiGzDecoder::new(file)), "cannot unpack it; is it damaged or cut short?")
    } else {
        (Box::new(file), "cannot read it")
    };
    let mut bytes = Vec::new();
    source.by_ref().take(HEAD_BYTES).read_to_end(&mut bytes).context(failure)?;
    for (format, magic, offset) in PACKED_FORMATS {
        if bytes.get(offset..).is_some_and(|rest| rest.starts_with(magic)) {
            bail!("the file is {format}: unpack it, and give the file that is inside");
        }
    }
    source.read_to_end(&mut bytes).context(failure)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// The lines that are not blank, trimmed, each with its number from 1.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    (1..).zip(lines.map(str::trim)).filter(|(_, line)| !line.is_empty())
}

/// A finite number. Its exponent may start with Fortran's `D`.
pub fn number(word: &str) -> Option<f64> {
    let parsed = word.parse::<f64>().or_else(|_| word.replace(['D', 'd'], "e").parse());
    parsed.ok().filter(|value| value.is_finite())
}
