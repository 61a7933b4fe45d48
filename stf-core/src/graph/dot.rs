//! The graph in Graphviz's language.

use std::fmt::{self, Write};

use super::record::{Action, Graph, Recorded};

const HOST_COLOUR: &str = "#eeeeee";

/// For places, in the order in which they come up.
const COLOURS: [&str; 6] = ["#cfe6f7", "#fde0c5", "#cdeedd", "#ecd9f2", "#fbf3bd", "#f7d1d6"];

/// A quoted string. Graphviz reads backslashes and entities in it.
struct Label<'a>(&'a str);

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for character in self.0.chars() {
            match character {
                '"' | '\\' => write!(f, "\\{character}"),
                '&' => f.write_str("&amp;"),
                '\n' => f.write_str("\\n"),
                _ if character.is_control() => f.write_char(char::REPLACEMENT_CHARACTER),
                _ => f.write_char(character),
            }?;
        }
        f.write_char('"')
    }
}

enum Member {
    Task(usize),
    Section(usize),
    End,
}

impl Graph {
    /// The graph as DOT. Sections are boxes, each place has a colour, and each edge is labelled
    /// with the data that caused it. The tasks of a plan's [group](crate::Plan::explain) have its number
    /// and a thick border. Tasks show their times if the flow has recorded a timeline.
    pub fn to_dot(&self) -> String {
        fmt::from_fn(|f| self.write_dot(f)).to_string()
    }

    fn write_dot(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "digraph {{")?;
        writeln!(f, "graph [fontname = Helvetica, style = rounded, labeljust = l, color = gray]")?;
        writeln!(f, "node [fontname = Helvetica, shape = box, style = \"rounded, filled\"]")?;
        writeln!(f, "edge [fontname = Helvetica, fontsize = 11]")?;
        let mut members: Vec<_> = (0..=self.sections.len()).map(|_| Vec::new()).collect();
        let position = |section: Option<usize>| section.map_or(0, |section| section + 1);
        for (at, section) in self.sections.iter().enumerate().rev() {
            members[position(section.parent)].push(Member::Section(at));
        }
        for (at, task) in self.tasks.iter().enumerate().rev() {
            members[position(task.section)].push(Member::Task(at));
        }
        let (mut pending, mut places) = (std::mem::take(&mut members[0]), Vec::new());
        while let Some(member) = pending.pop() {
            match member {
                Member::Task(at) => write_task(f, at, &self.tasks[at], &mut places)?,
                Member::Section(at) => {
                    let section = &self.sections[at];
                    let label = section.turns.as_deref().unwrap_or(&section.name);
                    writeln!(f, "subgraph cluster{at} {{ label = {}", Label(label))?;
                    pending.push(Member::End);
                    pending.append(&mut members[at + 1]);
                }
                Member::End => writeln!(f, "}}")?,
            }
        }
        for (to, task) in (1..).zip(&self.tasks) {
            for earlier in &task.dependencies {
                let data = format!(" {}", earlier.data.join(", "));
                writeln!(f, "{} -> {to} [label = {}]", earlier.task + 1, Label(&data))?;
            }
        }
        writeln!(f, "}}")
    }
}

fn write_task<'a>(
    f: &mut fmt::Formatter<'_>,
    at: usize,
    task: &'a Recorded,
    places: &mut Vec<&'a str>,
) -> fmt::Result {
    let (place, colour) = match &task.action {
        Action::Host => ("host", HOST_COLOUR),
        Action::Message { route } => (&**route, HOST_COLOUR),
        Action::Copy { place } | Action::Marker { place } if place == "host" => {
            ("host", HOST_COLOUR)
        }
        Action::Library { place }
        | Action::Copy { place }
        | Action::Marker { place }
        | Action::Threads { place }
        | Action::ParallelFor { place, .. }
        | Action::Launch { place, .. } => {
            let known = places.iter().position(|known| known == place).unwrap_or_else(|| {
                places.push(place);
                places.len() - 1
            });
            (&**place, COLOURS[known % COLOURS.len()])
        }
    };
    let time = task.time.map(|time| format!(", {time:.1?}")).unwrap_or_default();
    let group = task.group.map(|number| format!("\ngroup {number}")).unwrap_or_default();
    let border = if task.group.is_some() { ", penwidth = 3" } else { "" };
    let (label, tip) = (format!("{}\n{place}{time}{group}", task.name), task.action.to_string());
    let (label, tip) = (Label(&label), Label(&tip));
    writeln!(f, "{} [label = {label}, tooltip = {tip}, fillcolor = \"{colour}\"{border}]", at + 1)
}
