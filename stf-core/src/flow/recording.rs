//! Where submissions go when they are not to run at once: into the plan that their thread is
//! recording, or else where the flow's regime says.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::deferral::{Deferral, ValueSlot};
use super::distributed::Joint;
use super::one_sided::check_remote;
use super::rehearsal::Rehearsal;
use super::runtime::Purpose;
use super::upkeep::{Drafted, Usage};
use super::{Flow, Handle, Plan, Runtime};
use crate::data::{Access, Datum, Mode};
use crate::error::{Result, TaskLabel, bail};
use crate::executor::Affinity;
use crate::graph::Action;
use crate::replay::{Script, Step};
use crate::sync::{Mutex, thread};
use crate::unwind;

pub(super) enum Regime {
    Eager,
    Deferred(Box<Deferral>),
    Dry(Box<Rehearsal>),
}

pub(super) struct Diversions {
    pub regime: Regime,
    /// The drafts, and one more unless the regime is eager and there is one rank.
    count: AtomicUsize,
    /// Innermost last.
    drafts: Mutex<Vec<Draft>>,
}

struct Draft {
    thread: thread::ThreadId,
    script: Script,
    families: Drafted,
    /// The serial numbers of the data that was made with contents meanwhile.
    filled: HashSet<u64>,
}

impl Diversions {
    pub fn new(regime: Regime, has_ranks: bool) -> Self {
        let count = AtomicUsize::new(usize::from(has_ranks || !matches!(regime, Regime::Eager)));
        Self { regime, count, drafts: Mutex::default() }
    }

    /// Calls `edit` if this thread is recording. It must run none of the user's code.
    fn with_draft<R>(&self, edit: impl FnOnce(&mut Draft) -> R) -> Option<R> {
        if self.count.load(Relaxed) == 0 {
            return None;
        }
        let own = thread::current().id();
        self.drafts.lock().iter_mut().rfind(|draft| draft.thread == own).map(edit)
    }

    pub fn is_recording(&self) -> bool {
        self.with_draft(|_| ()).is_some()
    }

    pub fn note_filled(&self, datum: &Datum) {
        self.with_draft(|draft| draft.filled.insert(datum.origin.serial));
    }

    fn pop(&self) -> Draft {
        let (own, mut drafts) = (thread::current().id(), self.drafts.lock());
        let at = drafts.iter().rposition(|draft| draft.thread == own).expect("it is recording");
        self.count.fetch_sub(1, Relaxed);
        drafts.remove(at)
    }
}

/// Dropping it abandons the plan.
pub(super) struct Recording<'a>(&'a Arc<Runtime>);

impl Recording<'_> {
    #[track_caller]
    pub fn finish(self) -> Result<Plan> {
        let runtime = std::mem::ManuallyDrop::new(self).0;
        let Draft { mut script, families, filled, .. } = runtime.diversions.pop();
        families.finish(runtime, &mut script, &TaskLabel::here("record"))?;
        let plan = Plan::new(runtime, script);
        let is_stale = |Access { datum, mode }: &&Access| {
            mode.reads() && mode.writes() && filled.contains(&datum.whole().origin.serial)
        };
        if let Some(Access { datum, .. }) = plan.accesses().iter().find(is_stale) {
            bail!(
                Usage,
                "{} was given its contents while recording, and the plan changes them, so a second \
                 run would not start from them: make it beforehand, or have a task write it",
                *datum.whole()
            );
        }
        runtime.diversions.with_draft(|outer| outer.filled.extend(filled));
        Ok(plan)
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        self.0.diversions.pop();
    }
}

impl Runtime {
    pub fn begin_recording(self: &Arc<Self>) -> Result<Recording<'_>> {
        unwind::refuse_in_task("record a plan")?;
        let (thread, script) = (thread::current().id(), Script::default());
        self.diversions.drafts.lock().push(Draft {
            thread,
            script,
            families: Drafted::default(),
            filled: HashSet::new(),
        });
        self.diversions.count.fetch_add(1, Relaxed);
        Ok(Recording(self))
    }

    /// Whether this thread's submissions must go through `divert` or `divert_plan`.
    #[inline]
    pub fn diverts(&self) -> bool {
        let Diversions { regime, count, .. } = &self.diversions;
        count.load(Relaxed) > 0
            && (!matches!(regime, Regime::Eager)
                || self.ranks.is_some()
                || self.diversions.is_recording())
    }

    /// Whether a host task's body has to keep what it returns for its handle.
    pub fn keeps_values(&self) -> bool {
        !self.diversions.is_recording()
    }

    /// A `value` gets an `R` when the step runs. Without one, any result is `()`.
    #[cold]
    pub fn divert<R>(
        self: &Arc<Self>,
        step: &Step,
        accesses: &[Access],
        value: Option<ValueSlot>,
    ) -> Result<Handle<R>> {
        let usage = Usage {
            label: &step.label,
            accesses,
            gpu: step.body.only_gpu(),
            affinity: step.options.affinity,
            is_plan: false,
        };
        let handle = if accesses.iter().any(|it| it.mode == Mode::Remote) {
            check_remote(step, accesses)
        } else {
            Ok(())
        };
        let handle = handle.and_then(|()| match (self.diverts(), &self.ranks) {
            (false, _) => {
                let action = || Action::clone(&step.action);
                let own = self.submit_eagerly(step, accesses, Purpose::Work(&action))?;
                Ok(Handle::joint(Joint::new(self, &step.label, value).with(Some(own))))
            }
            (_, Some(_)) if !self.diversions.is_recording() => self.distribute(step, usage, value),
            _ => self.divert_with(usage, value, &|script| script.add(step.clone(), accesses)),
        });
        handle.map_err(
            |error| if error.task().is_none() { error.in_task(&step.label) } else { error },
        )
    }

    pub fn divert_plan(self: &Arc<Self>, plan: &Plan, label: &TaskLabel) -> Result<Handle> {
        let usage = Usage {
            label,
            accesses: plan.accesses(),
            gpu: None,
            affinity: Affinity::default(),
            is_plan: true,
        };
        if self.ranks.is_some() && !self.diversions.is_recording() {
            return self.distribute_plan(plan, usage);
        }
        self.divert_with(usage, None, &|script| plan.append_to(script, label.clone(), None))
    }

    fn divert_with<R>(
        self: &Arc<Self>,
        usage: Usage<'_>,
        value: Option<ValueSlot>,
        add: &dyn Fn(&mut Script) -> Result<()>,
    ) -> Result<Handle<R>> {
        unwind::refuse_in_task("submit or wait")?;
        self.with_tracker(|tracker| tracker.check_handles(usage.accesses))?;
        let record =
            |draft: &mut Draft| draft.families.after_chores((self, &mut draft.script), usage, add);
        match self.diversions.with_draft(record) {
            Some(added) => added.map(|()| Handle::recorded()),
            None => self.after_chores(usage, || self.divert_to_regime(usage.accesses, value, add)),
        }
    }

    pub fn divert_to_regime<R>(
        self: &Arc<Self>,
        accesses: &[Access],
        value: Option<ValueSlot>,
        add: &dyn Fn(&mut Script) -> Result<()>,
    ) -> Result<Handle<R>> {
        match &self.diversions.regime {
            Regime::Deferred(deferral) => {
                deferral.add(self, accesses, value, add).map(Handle::deferred)
            }
            Regime::Dry(rehearsal) => rehearsal.add(self, add).map(|()| Handle::rehearsed()),
            Regime::Eager => unreachable!("only a thread that records is diverted"),
        }
    }

    /// Comes before whatever waits for tasks.
    pub fn begin_waiting(self: &Arc<Self>, action: &str) -> Result<()> {
        if self.diversions.is_recording() {
            bail!(Usage, "cannot {action} while recording a plan: nothing runs until `Flow::run`");
        }
        self.flush();
        Ok(())
    }

    /// Lets deferred tasks run.
    pub fn flush(self: &Arc<Self>) {
        if let Regime::Deferred(deferral) = &self.diversions.regime {
            deferral.flush(self);
        }
    }
}

impl Flow {
    /// Puts what this thread submits in `body` under one name in graphs. Sections nest.
    #[track_caller]
    pub fn section<R>(&self, name: impl Into<Cow<'static, str>>, body: impl FnOnce() -> R) -> R {
        struct Closing<'a>(&'a Runtime);

        impl Drop for Closing<'_> {
            fn drop(&mut self) {
                if self.0.diversions.with_draft(|draft| draft.script.close_section()).is_none() {
                    self.0.with_recorder(|recorder| recorder.close());
                }
            }
        }

        let (label, runtime) = (TaskLabel::here(name), &*self.runtime);
        if runtime.diversions.with_draft(|it| it.script.open_section(label.clone())).is_none() {
            runtime.with_recorder(|recorder| recorder.open(label.name, None));
        }
        let _closing = Closing(runtime);
        body()
    }
}
