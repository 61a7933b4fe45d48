//! A flow's graph and timeline: for the program, and as the files that the environment asks for.

use std::env;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::setting::Setting;
use super::{Flow, Runtime};
use crate::error::{Result, bail};
use crate::graph::Graph;
use crate::timeline::Timeline;
use crate::unwind;

/// What is written when the flow is dropped.
#[derive(Default)]
pub(super) struct Pictures {
    dot: Option<(PathBuf, File)>,
    trace: Option<(PathBuf, File)>,
    summary: bool,
}

/// The second flow of a process writes `name.2.json` for `name.json`, and so on. A rank writes
/// `name.rank0.json`.
fn create(
    variable: &str,
    flows: &AtomicUsize,
    rank: Option<usize>,
) -> Result<Option<(PathBuf, File)>> {
    let Some(path) = env::var_os(variable).filter(|path| !path.is_empty()) else { return Ok(None) };
    let mut path = PathBuf::from(path);
    let number =
        || Some(flows.fetch_add(1, Relaxed) + 1).filter(|&it| it > 1).map(|it| it.to_string());
    if let Some(infix) = rank.map(|rank| format!("rank{rank}")).or_else(number) {
        let extension = path.extension().unwrap_or_default().to_owned();
        path = path.with_extension(infix).with_added_extension(extension);
    }
    match File::create(&path) {
        Ok(file) => Ok(Some((path, file))),
        Err(error) => bail!(Config, "{variable} names {path:?}, which cannot be written: {error}"),
    }
}

impl Pictures {
    /// The files are made now, so that a bad path does not cost a whole run.
    pub fn from_environment(rank: Option<usize>) -> Result<Self> {
        static FLOWS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
        let summary = Setting::find(None, "", "STF_SUMMARY").map_or(Ok(false), |it| it.switch())?;
        Ok(Self {
            dot: create("STF_DOT", &FLOWS[0], rank)?,
            trace: create("STF_TRACE", &FLOWS[1], rank)?,
            summary,
        })
    }

    pub fn need_graph(&self) -> bool {
        self.dot.is_some()
    }

    pub fn need_timeline(&self) -> bool {
        self.dot.is_some() || self.trace.is_some() || self.summary
    }

    /// Every task has finished.
    pub fn write(self, runtime: &Runtime) {
        let save = |(path, mut file): (PathBuf, File), text: String| {
            if let Err(error) = file.write_all(text.as_bytes()) {
                eprintln!("stf: cannot write {path:?}: {error}");
            }
        };
        let Some(journal) = runtime.pool.journal.as_ref().filter(|_| self.need_timeline()) else {
            return;
        };
        let timeline = journal.timeline();
        if let Some(file) = self.dot {
            save(file, runtime.graph().unwrap_or_default().reduced().to_dot());
        }
        if let Some(file) = self.trace {
            save(file, timeline.to_json());
        }
        if self.summary {
            eprint!("{}", timeline.summary());
        }
    }
}

impl Flow {
    /// Returns the graph of all tasks submitted so far. This needs
    /// [`Builder::record_graph`](super::Builder::record_graph).
    ///
    /// If the flow also records a timeline, the graph has the times of the tasks that are known to
    /// have finished.
    pub fn graph(&self) -> Result<Graph> {
        self.runtime.flush();
        match self.runtime.graph() {
            Some(graph) => Ok(graph),
            None => bail!(Usage, "no graph was recorded: use `Flow::builder().record_graph(true)`"),
        }
    }

    /// Waits for all tasks submitted so far, and returns when and where they ran. This needs
    /// [`Builder::record_timeline`](super::Builder::record_timeline).
    pub fn timeline(&self) -> Result<Timeline> {
        let Some(journal) = &self.runtime.pool.journal else {
            bail!(
                Usage,
                "no timeline was recorded: use `Flow::builder().record_timeline(true)`, and no dry run"
            );
        };
        unwind::refuse_in_task("wait")?;
        self.runtime.begin_waiting("wait for the timeline")?;
        self.runtime.drain();
        self.runtime.gpus.iter().try_for_each(|gpus| gpus.wait_all())?;
        Ok(journal.timeline())
    }
}
