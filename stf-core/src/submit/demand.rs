//! Where a task or a plan needs its regions, which decides where they become aliases. A wrong guess
//! costs only a copy.

use foldhash::HashMap;

use super::Submission;
use crate::data::{Datum, Mode};
use crate::task::Place;

/// The memory in which a task uses a datum.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Site {
    Host,
    Gpu(usize),
    SeveralGpus,
}

impl Site {
    pub fn of(place: Option<Place>) -> Self {
        match place.filter(|place| place.is_gpu()) {
            None => Self::Host,
            Some(place) if place.devices() == 1 => Self::Gpu(place.first),
            Some(_) => Self::SeveralGpus,
        }
    }
}

/// How the task or plan that is being submitted uses a region.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub site: Site,
    /// How and where it uses the whole, if one of the program's own tasks does.
    pub whole: Option<(Mode, Site)>,
    /// Whether it is a loop that may leave the whole unwritten, which allocating that would hide.
    pub may_leave_unwritten: bool,
}

impl Demand {
    pub fn at(site: Site) -> Self {
        Self { site, whole: None, may_leave_unwritten: false }
    }
}

/// How a submission uses the data of region trees.
pub(super) enum Usage<'a> {
    /// A task that names a whole beside its members only reads them all.
    Task { site: Site, wholes: &'a [&'a Datum] },
    /// By serial number. Data that only the plan's copies use has no site.
    Plan(HashMap<u64, (Mode, Option<Site>)>),
}

impl<'a> Usage<'a> {
    pub fn of(submission: &Submission<'_, '_>, wholes: &'a [&'a Datum]) -> Self {
        let plan = match submission {
            Submission::Task(task) => return Self::Task { site: Site::of(task.place), wholes },
            Submission::Plan(plan, _) => plan,
        };
        let entries = plan.graph().uses().filter_map(|it| {
            let (datum, place) =
                (&plan.data()[it.slot as usize], plan.graph().first_place(it.slot as usize));
            datum.is_in_tree().then(|| (datum.id.serial, (it.mode, place.map(Site::of))))
        });
        Self::Plan(entries.collect())
    }

    /// For a region that the submission uses.
    pub fn demand(&self, region: &Datum) -> Demand {
        let all = match *self {
            Self::Task { site, wholes } => {
                let whole = wholes.contains(&region.whole()).then_some((Mode::Read, site));
                return Demand { whole, ..Demand::at(site) };
            }
            Self::Plan(ref all) => all,
        };
        let [own, whole] = [region, region.whole()].map(|it| all.get(&it.id.serial).copied());
        let is_optional =
            |it: Option<(Mode, _)>| it.is_some_and(|(mode, _)| mode == Mode::MayWrite);
        Demand {
            site: own.and_then(|(_, site)| site).unwrap_or(Site::Host),
            whole: whole.and_then(|(mode, site)| Some((mode, site?))),
            may_leave_unwritten: is_optional(whole) || (is_optional(own) && !region.is_part()),
        }
    }

    /// Whether a member has to stay valid though the submission writes what overlaps it. A plan
    /// detaches such a member itself.
    pub fn needs(&self, member: &Datum) -> bool {
        matches!(self, Self::Plan(all) if all.get(&member.id.serial).is_some_and(|it| it.0.fetches()))
    }
}
