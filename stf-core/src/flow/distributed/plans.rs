//! Plans in a cluster. Which messages a task needs depends on where its data is then, so a plan's
//! tasks are submitted one by one each time.

use std::sync::Arc;

use super::Joint;
use super::choice::Site;
use crate::data::{Access, DatumRef, Mode};
use crate::error::Result;
use crate::flow::upkeep::Usage;
use crate::flow::{Handle, Plan, Runtime};
use crate::graph::{Action, Item, Kind, Turns};
use crate::replay::{Body, Step, resolve};
use crate::sync::Mutex;
use crate::unwind;

impl Runtime {
    pub(in crate::flow) fn distribute_plan(
        self: &Arc<Self>,
        plan: &Plan,
        usage: Usage<'_>,
    ) -> Result<Handle> {
        unwind::refuse_in_task("submit or wait")?;
        self.with_ledger(|ledger| ledger.check_handles(usage.accesses))?;
        let mut joint = Joint::new(self, usage.label, None);
        self.after_chores(usage, || {
            self.with_ledger(|ledger| ledger.check(usage.accesses))?;
            self.go_through(&plan.script().items(), plan.data(), &mut joint)
        })?;
        Ok(Handle::joint(joint))
    }

    fn go_through(
        self: &Arc<Self>,
        items: &[Item<&Step>],
        data: &[DatumRef],
        joint: &mut Joint,
    ) -> Result<()> {
        for item in items {
            match &item.kind {
                Kind::Task(step) => {
                    let accesses = resolve(&item.uses, data).0;
                    let is_chore = matches!(*step.action, Action::Copy { .. })
                        && accesses.iter().all(|it| !it.datum.is_token());
                    let site = if is_chore {
                        Site::of_chore(&accesses)
                    } else {
                        Site::choose(&step.venue, &accesses, false)?
                    };
                    joint.add(self.carry_out(step, &accesses, site)?);
                }
                Kind::Loop(Turns::Count(count), body) => {
                    (0..*count).try_for_each(|_| self.go_through(body, data, joint))?;
                }
                Kind::Loop(Turns::While { .. }, body) if self.ranks().endpoint.is_none() => {
                    self.go_through(body, data, joint)?;
                }
                Kind::Loop(Turns::While { slot, .. }, body) => {
                    while self.test(item, data, data[*slot as usize], joint)? {
                        self.go_through(body, data, joint)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Waits for the `condition` of a loop. If a failure has left that, it poisons what the loop writes.
    fn test(
        self: &Arc<Self>,
        item: &Item<&Step>,
        data: &[DatumRef],
        condition: DatumRef,
        joint: &mut Joint,
    ) -> Result<bool> {
        let goes_on = Arc::new(Mutex::new(false));
        let found = Arc::clone(&goes_on);
        let body = Body::Cpu(Arc::new(move |_, accesses| {
            // SAFETY: it is the turn of a task that reads it.
            *found.lock() = unsafe { accesses[0].datum.as_bytes() }.iter().any(|&byte| byte != 0);
            Ok(())
        }));
        let step = Step::copying(item.label.clone(), None, body);
        let mut accesses = vec![Access { datum: condition, mode: Mode::Read }];
        let test = self.carry_out(&step, &accesses, Site::All)?;
        self.pool.holds.release_own();
        if test.is_some_and(|test| test.outcome().is_err()) {
            let written = resolve(&item.uses, data)
                .0
                .into_iter()
                .filter(|it| it.mode.writes() && it.datum != condition);
            accesses.extend(written.map(|it| Access { mode: Mode::Write, ..it }));
            joint.add(self.carry_out(&step, &accesses, Site::All)?);
        }
        Ok(*goes_on.lock())
    }
}
