//! Plans in a cluster. A rank replays its share of each stretch of tasks; see `replay`. A loop's turns
//! are submitted one by one: the ranks agree on each, since a failure on any ends the loop, and where
//! the data is afterwards depends on how many there were.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Joint;
use super::choice::RunsOn;
use super::replay::{Start, Stretch};
use crate::data::{Access, Datum, Mode};
use crate::error::{Error, Result, TaskLabel};
use crate::executor::Preparation;
use crate::graph::{Contents, Item, Kind, Turns, Uses};
use crate::plan::{BoundGraph, Task, resolve};
use crate::submit::handle::Submitted;
use crate::submit::{Handle, Runtime, Submission};
use crate::sync::Mutex;
use crate::task::{HostFn, Op, Origin, TaskDesc};

/// A plan in the form in which a rank submits it. Its rebound copies share this.
struct Distributed {
    parts: Vec<Part>,
    /// For each slot, whether its datum is symmetric. What the audit compares depends on that.
    is_symmetric: Vec<bool>,
    /// The last state with which no task was refused.
    accepted: Mutex<Option<Start>>,
}

impl Distributed {
    fn of(plan: &BoundGraph) -> Arc<Self> {
        let is_symmetric = Vec::from_iter(plan.data().iter().map(|it| it.whole().is_symmetric));
        let mut cached = plan.cached::<Mutex<Option<Arc<Self>>>>().lock();
        cached.take_if(|it| it.is_symmetric != is_symmetric);
        Arc::clone(cached.get_or_insert_with(|| {
            let parts = parts_of(&plan.graph().items(), plan.data());
            Arc::new(Self { parts, is_symmetric, accepted: Mutex::default() })
        }))
    }
}

enum Part {
    Stretch(Stretch),
    Loop { label: TaskLabel, uses: Uses, turns: Turns, body: Vec<Part> },
}

fn parts_of(items: &[Item<&Task>], data: &[Arc<Datum>]) -> Vec<Part> {
    let task = |item: &Item<&Task>| match item.kind {
        Kind::Task(task) => Some((TaskDesc::to_owned(task), item.uses.clone())),
        Kind::Loop(..) => None,
    };
    let part = |items: &[Item<&Task>]| match &items[0] {
        Item { label, uses, kind: Kind::Loop(turns, body), .. } => Part::Loop {
            label: label.clone(),
            uses: uses.clone(),
            turns: *turns,
            body: parts_of(body, data),
        },
        _ => Part::Stretch(Stretch::new(items.iter().filter_map(task).collect(), data)),
    };
    let is_task = |item: &Item<&Task>| matches!(item.kind, Kind::Task(_));
    items.chunk_by(|one, next| is_task(one) && is_task(next)).map(part).collect()
}

fn check(parts: &[Part], data: &[Arc<Datum>]) -> Result<()> {
    parts.iter().try_for_each(|part| match part {
        Part::Stretch(stretch) => stretch.check(data),
        Part::Loop { body, .. } => check(body, data),
    })
}

fn on_all_ranks(label: &TaskLabel, body: HostFn) -> Task {
    TaskDesc::new(label.clone(), Origin::Rank, Op::Host).with_body(body)
}

impl Runtime {
    pub(super) fn distribute_plan(
        self: &Arc<Self>,
        plan: &BoundGraph,
        label: &TaskLabel,
        accesses: &[Access],
    ) -> Result<Submitted> {
        let data = plan.data();
        let Distributed { parts, accepted, .. } = &*Distributed::of(plan);
        let start = Some(Start::of(self, accesses));
        if *accepted.lock() != start {
            check(parts, data)?;
            *accepted.lock() = start;
        }
        let mut joint = Joint::new(self, &self.numbered(label), None);
        self.after_copies(Submission::Plan(plan, label), accesses, |_| {
            self.with_tracker(|tracker| tracker.check(accesses))?;
            // Once a part has been submitted, it can only fail, and no longer be refused.
            self.go_through(parts, label, data, &mut joint).or_else(|error| {
                let error = self.pool.failures.add_of_task(error, label);
                self.abandon((label, accesses), error, &mut joint)
            })
        })?;
        Ok(Submitted::indirect(joint))
    }

    /// `label` is that of the run, or of the loop, which has those parts.
    fn go_through(
        self: &Arc<Self>,
        parts: &[Part],
        label: &TaskLabel,
        data: &[Arc<Datum>],
        joint: &mut Joint,
    ) -> Result<()> {
        parts.iter().try_for_each(|part| match part {
            Part::Stretch(stretch) => stretch.run(self, label, data, joint),
            Part::Loop { label, uses, turns, body } => {
                match self.take_turns(label, *turns, body, data)? {
                    Some(failure) => self.abandon((label, &resolve(uses, data)), failure, joint),
                    None => self.pass_over(label, &resolve(uses, data), joint),
                }
            }
        })
    }

    /// Returns the failure that has ended the loop, if one has.
    fn take_turns(
        self: &Arc<Self>,
        label: &TaskLabel,
        turns: Turns,
        body: &[Part],
        data: &[Arc<Datum>],
    ) -> Result<Option<Error>> {
        for taken in 0.. {
            let mut turn = Joint::new(self, label, None);
            if taken > 0 {
                self.go_through(body, label, data, &mut turn)?;
            }
            let goes_on = Arc::new(Mutex::new(match turns {
                Turns::Count(count) => taken < count,
                // That is all in a dry run.
                Turns::While { .. } => taken == 0,
            }));
            if let Turns::While { slot, .. } = turns {
                turn.add(self.test(label, &data[slot as usize], Arc::clone(&goes_on))?);
            }
            match turn.agree() {
                Ok(()) if *goes_on.lock() => {}
                outcome => return Ok(outcome.err()),
            }
        }
        Ok(None)
    }

    /// Marks what a loop has left unwritten by making no turn. Later tasks are accepted as if it
    /// had made one, and fail when they read that. A part of an array becomes zeros instead.
    fn pass_over(
        self: &Arc<Self>,
        label: &TaskLabel,
        accesses: &[Access],
        joint: &mut Joint,
    ) -> Result<()> {
        for access @ Access { datum, mode } in accesses {
            let contents = self.with_tracker(|tracker| tracker.contents(datum.id));
            if (*mode, contents) != (Mode::MayWrite, Contents::Unwritten) {
                continue;
            }
            if datum.is_part() {
                let zeroed = [Access { mode: Mode::Write, ..*access }];
                let mut task = on_all_ranks(label, HostFn::new(|_, _| Ok(())));
                joint.add(self.carry_out_shared(&mut task, &zeroed, RunsOn::All)?);
            } else {
                self.poison((label, &[*access]), Error::left_unwritten(datum), joint)?;
            }
        }
        Ok(())
    }

    fn test(
        self: &Arc<Self>,
        label: &TaskLabel,
        condition: &Datum,
        goes_on: Arc<Mutex<bool>>,
    ) -> Result<SmallVec<[Handle; 1]>> {
        let body = HostFn::new(move |_, accesses| {
            // SAFETY: it is the turn of a task that reads it. In a cluster every task is prepared, so
            // this does not run on what `abandon` has left.
            *goes_on.lock() = unsafe { accesses[0].datum.as_bytes() }.iter().any(|&byte| byte != 0);
            Ok(())
        });
        let accesses = [Access { datum: condition, mode: Mode::Read }];
        self.carry_out_shared(&mut on_all_ranks(label, body), &accesses, RunsOn::All)
    }

    /// Ends a loop or a run with `failure`.
    fn abandon(
        self: &Arc<Self>,
        task: (&TaskLabel, &[Access]),
        failure: Error,
        joint: &mut Joint,
    ) -> Result<()> {
        let root = failure.root_cause().clone();
        joint.note(Err(failure));
        self.poison(task, root, joint)
    }

    /// Poisons, on all ranks, all that those accesses write. That may stay unallocated.
    fn poison(
        self: &Arc<Self>,
        (label, accesses): (&TaskLabel, &[Access]),
        root: Error,
        joint: &mut Joint,
    ) -> Result<()> {
        let body = HostFn::new(move |_, accesses| {
            accesses.iter().try_for_each(|Access { datum, mode }| {
                // SAFETY: it is the turn of a task with that access.
                unsafe { datum.bring_home(*mode) }.map(|()| datum.set_poison(Some(root.clone())))
            })
        });
        let mut task = on_all_ranks(label, body);
        task.options.preparation = Preparation::Never;
        let written = accesses
            .iter()
            .filter(|it| it.mode.writes())
            .map(|it| Access { mode: Mode::Overwrite, ..*it });
        self.carry_out_shared(&mut task, &Vec::from_iter(written), RunsOn::All)
            .map(|own| joint.add(own))
    }
}
