//! The graph as text for snapshots.

use std::fmt;

use super::record::{Action, Graph};

/// Users store this text: `docs/diagnostics.md` says what each version promises.
const VERSION: u32 = 1;

/// A user's name: bare if it is a plain word, else quoted, so that it cannot pass for structure.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |c: char| c.is_alphanumeric() || "_-.[]".contains(c);
        if !self.0.is_empty() && self.0.chars().all(plain) {
            f.write_str(self.0)
        } else {
            write!(f, "{:?}", self.0)
        }
    }
}

/// With two decimals, unless it is a whole number of its unit.
pub(crate) struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(3);
        let (name, unit) = (["B", "KiB", "MiB", "GiB"][power as usize], 1 << (10 * power));
        let decimals = if self.0.is_multiple_of(unit) { 0 } else { 2 };
        f.pad(&format!("{:.decimals$} {name}", self.0 as f64 / unit as f64))
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("host"),
            Self::Library { place } => write!(f, "library on {place}"),
            Self::Copy { place } => write!(f, "copy on {place}"),
            Self::Marker { place } => write!(f, "marker on {place}"),
            Self::Message { route } => write!(f, "message {route}"),
            Self::Threads { place } => write!(f, "threads on {place}"),
            Self::ParallelFor { shape, place, .. } => write!(f, "parallel_for {shape} on {place}"),
            Self::Launch { levels, place, geometry, .. } => {
                write!(f, "launch [{levels}] on {place} as {geometry}")
            }
        }
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "stf snapshot {VERSION}")?;
        // Sections are made in order, so each loop's line comes before its first task.
        let mut announced = 0;
        for (index, task) in self.tasks.iter().enumerate() {
            let known = task.section.map_or(0, |section| section + 1).max(announced);
            for section in &self.sections[std::mem::replace(&mut announced, known)..known] {
                section
                    .turns
                    .iter()
                    .try_for_each(|turns| writeln!(f, "{}: {turns}", section.id))?;
            }
            writeln!(f, "{}: {}", task.id, task.action)?;
            let access = |(at, (mode, datum))| match task.action.halo(at) {
                Some(width) => format!("{mode} {datum} with halo {width}"),
                None => format!("{mode} {datum}"),
            };
            line(f, "", task.accesses.iter().cloned().enumerate().map(access))?;
            line(f, "after ", self.predecessors(index).iter().map(|&it| self.id(it as usize)))?;
            task.notes.iter().try_for_each(|note| writeln!(f, "    {note}"))?;
        }
        Ok(())
    }
}

fn line(
    f: &mut fmt::Formatter<'_>,
    heading: &str,
    mut items: impl Iterator<Item: fmt::Display>,
) -> fmt::Result {
    let Some(first) = items.next() else { return Ok(()) };
    write!(f, "    {heading}{first}")?;
    items.try_for_each(|item| write!(f, ", {item}"))?;
    writeln!(f)
}
