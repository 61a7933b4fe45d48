//! Which of a plan's tasks run in strips together.
//!
//! Members that share an array form a *component*, which stays open until a task outside it has to follow
//! it. So the order of closing is one in which all can run. A component is then cut, in the order of its
//! tasks, wherever a conflict or the size of the cache ends a group.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::conflicts::Conflicts;
use super::schedule::{Overflow, Schedule};
use crate::graph::{Item, Use, Users};
use crate::plan::Task;
use crate::plan::member::{Locality, Member};
use crate::plan::optimiser::{Cause, Optimiser};
use crate::plan::unit::{Items, Unit};

const MAX_MEMBERS: usize = 128;

/// More turns in one sweep save next to nothing.
const MAX_TURNS: usize = 32;

pub(in crate::plan) struct Group<'a> {
    pub items: Items<'a>,
    pub schedule: Arc<Schedule>,
}

/// What becomes of some units, which are known by their positions.
enum Outcome {
    Alone(usize),
    Joined(Vec<usize>, Arc<Schedule>),
}

struct Search<'s, 'a> {
    units: &'s [Unit<'a>],
    optimiser: &'s Optimiser<'a>,
    /// By unit. A member is taken out when its component is closed.
    members: Vec<Option<Box<Member<'a>>>>,
    /// For each member, another of its component, or itself if it stands for that.
    parents: Vec<usize>,
    /// The members of each open component, by the one that stands for it.
    open: HashMap<usize, Vec<usize>>,
    /// The unit that has closed each component.
    closers: HashMap<usize, usize>,
    outcomes: Vec<Outcome>,
}

/// Returns the units in an order in which they can run, with groups in place of their members.
pub(in crate::plan) fn find_groups<'a>(
    units: Vec<Unit<'a>>,
    optimiser: &Optimiser<'a>,
) -> Vec<Unit<'a>> {
    let member = |unit: &Unit<'_>| {
        let Unit::Task(item) = unit else { return None };
        Member::on_cpu(item, optimiser)
            .inspect_err(|&cause| optimiser.remark(item, None, cause))
            .ok()
            .map(Box::new)
    };
    let members = Vec::from_iter(units.iter().map(member));
    if members.iter().all(Option::is_none) {
        return units;
    }
    let (parents, (open, closers, outcomes)) = ((0..units.len()).collect(), Default::default());
    let outcomes =
        Search { units: &units, optimiser, members, parents, open, closers, outcomes }.run();
    if outcomes.len() == units.len() {
        return units;
    }
    let mut units = Vec::from_iter(units.into_iter().map(Some));
    let mut take = |at: usize| units[at].take().expect("each has one outcome");
    let unit = |outcome| match outcome {
        Outcome::Alone(at) => take(at),
        Outcome::Joined(members, schedule) => {
            let items = members.into_iter().filter_map(|at| take(at).into_task()).collect();
            Unit::Group(Group { items, schedule })
        }
    };
    outcomes.into_iter().map(unit).collect()
}

impl<'a> Search<'_, 'a> {
    fn run(mut self) -> Vec<Outcome> {
        let mut users = HashMap::<u32, Users<usize>>::default();
        // The last member to read each array near its points. Members that do so can share the reading.
        let mut readers = HashMap::<u32, usize>::default();
        for (at, unit) in self.units.iter().enumerate() {
            let mut neighbours = Vec::new();
            for &Use { slot, mode } in &unit.uses() {
                let users = users.entry(slot).or_default();
                neighbours.extend_from_slice(users.predecessors(mode));
                users.add(at, mode);
            }
            let Some(member) = &self.members[at] else {
                neighbours.into_iter().for_each(|it| self.close(it, at));
                self.outcomes.push(Outcome::Alone(at));
                continue;
            };
            let least = self.optimiser.tuning.least_array();
            let near = member.operands.iter().filter(|it| matches!(it.locality, Locality::Near(_)));
            let inputs = near.filter(|it| !it.mode.writes() && it.datum.bytes() >= least);
            let siblings = Vec::from_iter(inputs.filter_map(|it| readers.insert(it.slot, at)));
            self.open.insert(at, vec![at]);
            neighbours.into_iter().chain(siblings).for_each(|it| self.join(it, at));
        }
        for root in BTreeSet::from_iter(self.open.keys().copied()) {
            self.close(root, self.units.len());
        }
        self.outcomes
    }

    fn root(&mut self, mut member: usize) -> usize {
        while self.parents[member] != member {
            self.parents[member] = self.parents[self.parents[member]];
            member = self.parents[member];
        }
        member
    }

    fn item(&self, member: usize) -> &Item<&'a Task> {
        let Unit::Task(item) = &self.units[member] else { unreachable!("a member is a task") };
        item
    }

    /// Puts `member` in the component of an `earlier` unit, if that is open.
    fn join(&mut self, earlier: usize, member: usize) {
        let (mut into, mut from) = (self.root(earlier), self.root(member));
        if let Some(&closer) = self.closers.get(&into) {
            let cause = Cause::IsAwaited(self.units[closer].first_task());
            return self.optimiser.remark(self.item(member), Some(self.item(earlier)), cause);
        }
        let Some(size) = self.open.get(&into).map(Vec::len).filter(|_| into != from) else {
            return;
        };
        if size < self.open[&from].len() {
            mem::swap(&mut into, &mut from);
        }
        let moved = self.open.remove(&from).unwrap_or_default();
        self.open.entry(into).or_default().extend(moved);
        self.parents[from] = into;
    }

    /// Closes the component of `unit`, if it has one that is open.
    fn close(&mut self, unit: usize, closer: usize) {
        let root = self.root(unit);
        let Some(mut positions) = self.open.remove(&root) else { return };
        self.closers.insert(root, closer);
        positions.sort_unstable();
        // Only the next few are taken out, so that a large component is not copied.
        let (mut start, mut members) = (0, Vec::new());
        while start < positions.len() {
            let next = positions.iter().take(start + MAX_MEMBERS + 1).skip(start + members.len());
            members.extend(next.filter_map(|&at| self.members[at].take()).map(|it| *it));
            let Prefix { len, schedule, end } = longest_group(&members, self.optimiser);
            members.drain(..len);
            let own = &positions[start..start + len];
            match schedule {
                Ok(schedule) => {
                    self.outcomes.push(Outcome::Joined(own.to_vec(), Arc::new(schedule)))
                }
                Err(cause) => {
                    let cause = cause.or((positions.len() == len).then_some(Cause::HasNoNeighbour));
                    own.iter().zip(cause.iter().cycle()).for_each(|(&at, &cause)| {
                        self.optimiser.remark(self.item(at), None, cause)
                    });
                    self.outcomes.extend(own.iter().copied().map(Outcome::Alone));
                }
            }
            start += len;
            if let Some((cause, &next)) = end.zip(positions.get(start)) {
                self.optimiser.remark(
                    self.item(next),
                    Some(self.item(positions[start - 1])),
                    cause,
                );
            }
        }
    }
}

/// The first few of some members.
struct Prefix {
    /// At least 1.
    len: usize,
    /// If they stay alone, the cause; that is `None` if there is just one kernel.
    schedule: Result<Schedule, Option<Cause>>,
    /// Why the next is not among them.
    end: Option<Cause>,
}

fn longest_group(members: &[Member<'_>], optimiser: &Optimiser<'_>) -> Prefix {
    let mut conflicts = Conflicts::default();
    let mut first_members = members.iter().take(MAX_MEMBERS).enumerate();
    let (mut len, mut end) =
        match first_members.find_map(|(at, it)| Some((at, conflicts.add(it).err()?))) {
            Some((at, cause)) => (at, Some(cause)),
            None if members.len() > MAX_MEMBERS => {
                (best_cut(members, MAX_MEMBERS), Some(Cause::IsFull(MAX_MEMBERS)))
            }
            None => (members.len(), None),
        };
    while members[..len].iter().filter(|it| it.kernel.is_some()).count() > 1 {
        match Schedule::new(&members[..len], 1, optimiser.tuning) {
            Ok(schedule) => {
                return Prefix {
                    len,
                    schedule: if_it_pays(schedule, optimiser).map_err(Some),
                    end,
                };
            }
            Err(Overflow { member, cause, .. }) => {
                (len, end) = (best_cut(members, member.max(1)), Some(cause))
            }
        }
    }
    Prefix { len, schedule: Err(None), end }
}

/// Where to end a group that can have `most` members, so that the fewest temporaries outlive it.
fn best_cut(members: &[Member<'_>], most: usize) -> usize {
    let (mut users_left, mut best) = (HashMap::<_, usize>::default(), (usize::MAX, most));
    for (len, Member { operands, .. }) in (1..=most).zip(members) {
        let lifetimes = operands.iter().filter_map(|it| it.lifetime);
        for (key, users) in HashSet::from_iter(lifetimes.map(|it| (it.id(), it.users))) {
            let left = users_left.remove(&key).unwrap_or(users) - 1;
            users_left.extend((left > 0).then_some((key, left)));
        }
        if 2 * len > most && users_left.len() <= best.0 {
            best = (users_left.len(), len);
        }
    }
    best.1
}

fn if_it_pays(schedule: Schedule, optimiser: &Optimiser<'_>) -> Result<Schedule, Cause> {
    let traffic = schedule.traffic();
    match optimiser.tuning {
        tuning if tuning.joins_all => Ok(schedule),
        tuning if traffic.data < tuning.least_data() as u128 => Err(Cause::FitsCache),
        // A sweep has its own costs, and shares the work less evenly.
        _ if 8 * traffic.together > 7 * traffic.alone => Err(Cause::SavesLittle),
        _ => Ok(schedule),
    }
}

/// A schedule for several turns of a loop that makes `count`, if all its `body` can be one group.
pub(in crate::plan) fn join_turns<'a>(
    body: &[Item<&'a Task>],
    count: u64,
    optimiser: &Optimiser<'a>,
) -> Result<Schedule, Cause> {
    if body.len() > MAX_MEMBERS {
        return Err(Cause::IsFull(MAX_MEMBERS));
    }
    let members = Vec::from_iter(body.iter().map(|item| Member::on_cpu(item, optimiser)));
    if members.iter().all(|it| matches!(it, Err(Cause::FitsCache))) {
        return Err(Cause::FitsCache);
    }
    let of_loop = |(member, item): (Result<_, _>, &Item<&Task>)| {
        member.map_err(|cause| match cause {
            Cause::IsLoop => Cause::HoldsLoop,
            _ => Cause::HasOutsider(item.tasks.clone().next()),
        })
    };
    let members = members.into_iter().zip(body).map(of_loop).collect::<Result<Vec<_>, _>>()?;
    if members.iter().all(|it| it.kernel.is_none()) {
        return Err(Cause::IsNoParallelFor);
    }
    let (mut conflicts, mut turns) = (Conflicts::default(), count.min(MAX_TURNS as u64) as usize);
    for _ in 0..turns {
        members.iter().try_for_each(|it| conflicts.add(it))?;
        conflicts.end_turn();
    }
    loop {
        // The sweeps are of one depth, so that the last is not left with few turns.
        turns = count.div_ceil(count.div_ceil(turns as u64)) as usize;
        match Schedule::new(&members, turns, optimiser.tuning) {
            Ok(schedule) => return if_it_pays(schedule, optimiser),
            Err(Overflow { turn: fitting @ 2.., .. }) => turns = fitting,
            Err(Overflow { cause, .. }) => return Err(cause),
        }
    }
}
