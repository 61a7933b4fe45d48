//! The text that explains stalled waits. Like lines are counted, and each list is cut short.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use super::snapshot::{Snapshot, Status, Unfinished};
use crate::error::TaskLabel;
use crate::executor::{Awaited, Wait};
use crate::submit::Runtime;
use crate::sync::thread::Thread;

const LINES_IN_A_LIST: usize = 5;

pub(super) struct Report<'a> {
    pub runtime: &'a Runtime,
    pub patience: Duration,
    pub snapshot: &'a Snapshot,
    pub waits: &'a [Wait],
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stf: no progress for {} s (STF_PATIENCE)", self.patience.as_secs())?;
        self.runtime.ranks.iter().try_for_each(|ranks| write!(f, " on rank {}", ranks.own))?;
        writeln!(f, "; still waiting")?;
        self.write_waits(f)?;

        let Snapshot { tasks, running, on_gpus, .. } = self.snapshot;
        let labels = |is_wanted: fn(&Unfinished) -> bool| {
            tasks.iter().filter(move |it| is_wanted(it)).map(|it| it.node.task().label())
        };
        let stages = self.runtime.pool.running_stages(running);
        let on_host = labels(|it| matches!(it.status, Status::Running | Status::OpenScope { .. }));
        write_tasks(f, "running", on_host.chain(&stages))?;
        write_tasks(f, "issued to GPUs", on_gpus)?;
        let ready =
            labels(|it| matches!(it.status, Status::Ready) && !it.node.task().is_blocking());
        write_tasks(f, "ready", ready)?;
        let queued =
            labels(|it| matches!(it.status, Status::Ready) && it.node.task().is_blocking());
        let threads = running.blocking_threads;
        write_tasks(f, &format!("queued for the {threads} threads for blocking tasks"), queued)?;
        match labels(|it| matches!(it.status, Status::Blocked)).count() {
            0 => Ok(()),
            blocked => writeln!(f, "  tasks that wait for other tasks: {blocked}"),
        }
    }
}

impl Report<'_> {
    fn write_waits(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups =
            group(self.waits.iter().map(|it| ((it.is_async, self.describe(it)), &it.thread)));
        for ((is_async, awaited), threads) in groups.iter().take(LINES_IN_A_LIST) {
            let threads = group(threads.iter().map(|&thread| (thread.id(), thread)));
            let names = Vec::from_iter(threads.iter().map(|(_, same)| name_of(same[0])));
            let (one, many) =
                if *is_async { ("awaits", "await") } else { ("waits for", "wait for") };
            match &names[..] {
                [only] => writeln!(f, "  thread {only} {one} {awaited}"),
                [first, second] => writeln!(f, "  threads {first} and {second} {many} {awaited}"),
                _ => {
                    let (first, more) = (names[..2].join(", "), names.len() - 2);
                    writeln!(f, "  threads {first} and {more} more {many} {awaited}")
                }
            }?;
        }
        match groups.iter().skip(LINES_IN_A_LIST).map(|(_, waits)| waits.len()).sum() {
            0_usize => Ok(()),
            more => writeln!(f, "  and {more} more waits"),
        }
    }

    fn describe(&self, wait: &Wait) -> String {
        let awaited = match &wait.awaited {
            Awaited::Task(node) => node.task().label().to_string(),
            Awaited::All(_) => "all tasks".to_owned(),
            Awaited::Thread { scope, id } => format!("thread {id} of {}", scope.task().label()),
            Awaited::RoomInScope(scope) => format!("room to spawn in {}", scope.task().label()),
            Awaited::Room => "room to submit a task".to_owned(),
            Awaited::Gpu => "a GPU".to_owned(),
            Awaited::Ranks => "the other ranks".to_owned(),
        };
        let Some(node) = wait.awaited.node() else { return awaited };
        let Some(cause) = self.snapshot.cause_of(node) else { return awaited };
        if cause.node.address() == node.address() && !matches!(wait.awaited, Awaited::All(_)) {
            return format!("{awaited}, {}", cause.status);
        }
        format!("{awaited},\n    held up by {}, {}", cause.node.task().label(), cause.status)
    }
}

/// What is said of a task after its name.
impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = |holder: &Option<Thread>| match holder {
            Some(thread) => format!("only thread {}", name_of(thread)),
            None => "any thread".to_owned(),
        };
        match self {
            Self::Blocked => f.write_str("which follows other tasks"),
            Self::Ready => f.write_str("which is ready and has not started"),
            Self::Plan => f.write_str("a plan that is running"),
            Self::Message => f.write_str("which waits for another rank"),
            Self::Running => f.write_str("which is running"),
            Self::OpenScope { holder } => write!(f, "an open scope that {} can close", who(holder)),
            Self::ClosedGate { holder } => write!(f, "a closed gate that {} can open", who(holder)),
        }
    }
}

fn name_of(thread: &Thread) -> String {
    thread.name().map_or_else(|| format!("{:?}", thread.id()), |name| format!("`{name}`"))
}

fn write_tasks<'a>(
    f: &mut fmt::Formatter<'_>,
    heading: &str,
    tasks: impl IntoIterator<Item = &'a TaskLabel>,
) -> fmt::Result {
    let groups = group(tasks.into_iter().map(|label| ((&label.name, label.location), label)));
    if !groups.is_empty() {
        writeln!(f, "  {heading}:")?;
    }
    for (_, like) in groups.iter().take(LINES_IN_A_LIST) {
        match like.len() {
            1 => writeln!(f, "    {}", like[0]),
            count => writeln!(f, "    {count} × {}", like[0]),
        }?;
    }
    match groups.iter().skip(LINES_IN_A_LIST).map(|(_, like)| like.len()).sum() {
        0_usize => Ok(()),
        more => writeln!(f, "    and {more} more"),
    }
}

/// The values of each key, with the keys in the order in which they first come.
fn group<K: Clone + Eq + Hash, V>(pairs: impl Iterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups = Vec::new();
    let mut positions = HashMap::new();
    for (key, value) in pairs {
        let at = *positions.entry(key).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[at].1.push(value);
    }
    groups
}
