//! Building the graph, and naming what is in it.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use super::record::{Action, Dependency, Graph, Id, Name, Recorded, Section};
use super::{Quoted, Users};
use crate::data::{Access, Datum, Mode, Naming};

/// Applies the dependency rule a second time, because the running flow forgets finished tasks.
#[derive(Default)]
pub(crate) struct Recorder {
    pub graph: Graph,
    data: HashMap<u64, (Id, Users<usize>)>,
    /// How often each path has been given out.
    paths: HashMap<String, usize>,
    data_names: HashMap<String, usize>,
    /// The section that each thread is in.
    open: HashMap<ThreadId, usize>,
}

/// The second of one name is `name#2`.
fn unique(counts: &mut HashMap<String, usize>, name: String) -> Id {
    let count = counts.entry(name.clone()).or_default();
    *count += 1;
    if *count == 1 { name.into() } else { format!("{name}#{count}").into() }
}

impl Recorder {
    pub fn tasks(&self) -> usize {
        self.graph.tasks.len()
    }

    fn section(&self) -> Option<usize> {
        self.open.get(&thread::current().id()).copied()
    }

    fn path(&mut self, section: Option<usize>, name: &str) -> Id {
        let path = match section {
            Some(section) => format!("{}/{}", self.graph.sections[section].id, Quoted(name)),
            None => Quoted(name).to_string(),
        };
        unique(&mut self.paths, path)
    }

    pub fn open(&mut self, name: Name, turns: Option<String>) {
        let parent = self.section();
        let id = self.path(parent, &name);
        self.open.insert(thread::current().id(), self.graph.sections.len());
        self.graph.sections.push(Section { name, id, parent, turns });
    }

    pub fn close(&mut self) {
        match self.section().and_then(|section| self.graph.sections[section].parent) {
            Some(parent) => self.open.insert(thread::current().id(), parent),
            None => self.open.remove(&thread::current().id()),
        };
    }

    /// Data with no name is called after its first task, as `fill.1` for the first access of `fill`,
    /// and its regions after that.
    fn datum(&mut self, datum: &Datum, task: &str, at: usize) -> &mut (Id, Users<usize>) {
        let (own, after_task) = (datum.id.serial, || format!("{task}.{}", at + 1));
        let name = (!self.data.contains_key(&own)).then(|| match datum.naming() {
            Naming::Given(name) => Quoted(&name).to_string(),
            Naming::Numbered { serial, .. } if serial == own => after_task(),
            Naming::Numbered { serial, suffix, .. } => {
                format!("{}{suffix}", self.entry(serial, after_task).0)
            }
        });
        self.entry(own, || name.unwrap_or_default())
    }

    fn entry(&mut self, serial: u64, name: impl FnOnce() -> String) -> &mut (Id, Users<usize>) {
        let new = || (unique(&mut self.data_names, name()), Users::default());
        self.data.entry(serial).or_insert_with(new)
    }

    /// The name of a datum that is tested by a loop, or used by a task that has been recorded.
    pub fn name_of(&mut self, datum: &Datum) -> Id {
        Arc::clone(&self.datum(datum, "while", 0).0)
    }

    /// A queue's `allocate` is recorded before the program can name what it returns.
    pub fn rename_if_only_allocated(&mut self, datum: &Datum) {
        let Some((id, users)) = self.data.get_mut(&datum.id.serial) else { return };
        let &[last] = users.predecessors(Mode::Overwrite) else { return };
        let Recorded { name, action, accesses, .. } = &mut self.graph.tasks[last];
        let name_given = Quoted(&datum.name()).to_string();
        if matches!(*action, Action::Marker { .. }) && name == "allocate" && **id != name_given {
            *id = unique(&mut self.data_names, name_given);
            accesses[0].1 = Arc::clone(id);
        }
    }

    /// For a datum that a recorded task has used.
    pub fn name_by_serial(&self, serial: u64) -> Option<Id> {
        Some(Arc::clone(&self.data.get(&serial)?.0))
    }

    pub fn last_writer(&self, datum: &Datum) -> Option<usize> {
        self.data.get(&datum.id.serial)?.1.predecessors(Mode::Read).first().copied()
    }

    pub fn record(&mut self, name: Name, action: Action, accesses: &[Access]) {
        let (section, task) = (self.section(), self.tasks());
        let (id, mut causes, mut named) = (self.path(section, &name), Vec::new(), Vec::new());
        for (at, Access { datum, mode }) in accesses.iter().enumerate() {
            let (name, users) = self.datum(datum, &id, at);
            let earlier = users.predecessors(*mode).iter();
            causes.extend(earlier.map(|&earlier| (earlier, Arc::clone(name))));
            users.add(task, *mode);
            named.push((*mode, Arc::clone(name)));
        }
        causes.sort();
        causes.dedup();
        let dependencies = causes.chunk_by(|a, b| a.0 == b.0).map(|edge| Dependency {
            task: edge[0].0,
            data: edge.iter().map(|(_, datum)| Arc::clone(datum)).collect(),
        });
        self.graph.tasks.push(Recorded {
            name,
            id,
            section,
            action,
            accesses: named,
            dependencies: dependencies.collect(),
            notes: Vec::new(),
            time: None,
            group: None,
        });
    }
}
