//! The timeline in the JSON form of the Trace Event Format, which Perfetto opens.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::time::Duration;

use super::{Role, Span, Timeline, Track};

struct Text<'a>(&'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for character in self.0.chars() {
            match character {
                '"' | '\\' | '\0'..' ' => write!(f, "\\u{:04x}", character as u32),
                _ => f.write_char(character),
            }?;
        }
        f.write_char('"')
    }
}

fn microseconds(time: Duration) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "{}.{:03}", time.as_micros(), time.subsec_nanos() % 1000))
}

impl Timeline {
    /// The timeline as a file for Perfetto, with a track for each worker and each stream.
    pub fn to_json(&self) -> String {
        fmt::from_fn(|f| self.write_json(f)).to_string()
    }

    fn write_json(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut spans: Vec<_> = self.spans.iter().collect();
        spans.sort_by_key(|span| span.start);
        // Spans on one track must not overlap, so other threads get as many tracks as that takes.
        let (mut ends, mut tracks) = (Vec::new(), BTreeMap::new());
        writeln!(f, r#"{{"traceEvents": ["#)?;
        for &Span { track, ref activity, start, length } in spans {
            let (process, thread, kind, number) = match track {
                Track::Worker(index) => (1, 1 + index, "worker", Some(index)),
                Track::Other => {
                    let free = ends.iter().position(|&end| end <= start).unwrap_or(ends.len());
                    ends.resize(ends.len().max(free + 1), start);
                    ends[free] = start + length;
                    (1, 2000 + free, "thread", Some(free))
                }
                Track::Stream(device, at, name) => {
                    (2 + device, 10_000 + 10 * device + at, name, None)
                }
            };
            tracks.insert((process, thread), (kind, number));
            let category = match activity.role {
                Role::Runtime => "runtime",
                Role::Task(_) => "task",
                Role::Share => "share",
                Role::Group => "group",
                Role::Copy => "copy",
            };
            let (name, start, length) =
                (Text(&activity.name), microseconds(start), microseconds(length));
            write!(f, r#"{{"ph": "X", "pid": {process}, "tid": {thread}, "cat": "{category}", "#)?;
            writeln!(f, r#""name": {name}, "ts": {start}, "dur": {length}}},"#)?;
        }
        let mut name = |what, process, thread, name: &str| {
            write!(
                f,
                r#"{{"ph": "M", "pid": {process}, "tid": {thread}, "name": "{what}_name", "#
            )?;
            write!(f, r#""args": {{"name": "{name}"}}}}"#)?;
            writeln!(f, "{}", if thread == 0 { "" } else { "," })
        };
        for (&(process, thread), (kind, number)) in &tracks {
            let number = number.map(|number| format!(" {number}")).unwrap_or_default();
            name("thread", process, thread, &format!("{kind}{number}"))?;
            if process > 1 {
                name("process", process, thread, &format!("cuda{}", process - 2))?;
            }
        }
        let omitted = format!("cpu ({} later spans of all tracks are left out)", self.omitted);
        name("process", 1, 0, if self.omitted > 0 { &omitted } else { "cpu" })?;
        writeln!(f, "]}}")
    }
}
