//! Compiled kernels on the disk, and records of the self-checks that have passed.
//!
//! A file is a checksum, the whole key, and the contents. One that is damaged, half written or of
//! another key fails to match, and is written anew. Its time of modification is that of its last use.
//!
//! Processes share the folder without a lock: losing a file to another one only costs a recompile.

use std::env;
use std::fs::{self, DirEntry, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::error::{Result, bail};

const DEFAULT_LIMIT_MIB: u64 = 1024;

/// Every key starts by naming the compiler, which tells the cache's files from others in its folder.
const KEY_PREFIX: &str = "NVRTC ";

const CHECKSUM_BYTES: usize = size_of::<u64>();

#[derive(Clone, Copy)]
pub(crate) enum Entry {
    /// A cubin, or PTX under the same extension.
    Kernel,
    SelfCheck,
}

impl Entry {
    const EXTENSIONS: [&str; 2] = ["cubin", "passed"];

    fn path(self, folder: &Path, key: &str) -> PathBuf {
        let extension = Self::EXTENSIONS[self as usize];
        folder.join(format!("{:016x}.{extension}", hash(key.as_bytes())))
    }
}

pub(crate) fn get_or_insert(
    entry: Entry,
    key: &str,
    make: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    debug_assert!(key.starts_with(KEY_PREFIX));
    let Some(folder) = folder() else { return make() };
    let (limit, path) = (limit()?, entry.path(&folder, key));
    let key = [key.as_bytes(), b"\0"].concat();
    if let Ok(file) = fs::read(&path)
        && let Some((checksum, contents)) = file.split_first_chunk()
        && u64::from_le_bytes(*checksum) == hash(contents)
        && let Some(value) = contents.strip_prefix(&key[..])
    {
        let touch = |file: File| file.set_modified(SystemTime::now());
        _ = File::options().write(true).open(&path).and_then(touch);
        return Ok(value.to_vec());
    }
    let value = make()?;
    let contents = [key, value.clone()].concat();
    let file = [&hash(&contents).to_le_bytes()[..], &contents].concat();
    // A cache that cannot be written only costs time.
    _ = fs::create_dir_all(&folder).and_then(|()| fs::write(path, file));
    _ = evict(&folder, limit);
    Ok(value)
}

pub(crate) fn remove(entry: Entry, key: &str) {
    folder().into_iter().for_each(|folder| _ = fs::remove_file(entry.path(&folder, key)));
}

/// In bytes.
fn limit() -> Result<u64> {
    let Some(text) = env::var_os("STF_CACHE_MIB").filter(|text| !text.is_empty()) else {
        return Ok(DEFAULT_LIMIT_MIB << 20);
    };
    match text.to_string_lossy().trim().parse::<u64>() {
        Ok(mebibytes) => Ok(mebibytes.saturating_mul(1 << 20)),
        Err(_) => bail!(Config, "STF_CACHE_MIB is {text:?}, not a whole number of MiB"),
    }
}

/// Deletes the cache's least recently used files, until the rest take at most `limit` bytes.
fn evict(folder: &Path, limit: u64) -> io::Result<()> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)?.flatten().filter(is_own) {
        // Another process may have deleted it since.
        if let Ok(metadata) = entry.metadata() {
            files.push((metadata.modified()?, metadata.len(), entry.path()));
        }
    }
    files.sort_unstable();
    let mut total = 0;
    for (_, bytes, path) in files.into_iter().rev() {
        total += bytes;
        if total > limit {
            _ = fs::remove_file(path);
        }
    }
    Ok(())
}

/// The folder can be one of the user's, with files of other programs.
fn is_own(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let parts = name.to_str().and_then(|name| name.split_once('.'));
    let stem = parts.filter(|it| Entry::EXTENSIONS.contains(&it.1)).map(|it| it.0);
    let mut start = [0; CHECKSUM_BYTES + KEY_PREFIX.len()];
    stem.is_some_and(|stem| stem.len() == 16 && stem.bytes().all(|it| it.is_ascii_hexdigit()))
        && entry.file_type().is_ok_and(|kind| kind.is_file())
        && File::open(entry.path()).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start.ends_with(KEY_PREFIX.as_bytes())
}

pub(crate) fn folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("STF_CACHE_DIR").or_else(|| Some(caches()?.join("stf")))
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}
