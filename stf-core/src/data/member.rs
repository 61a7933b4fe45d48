//! How regions and private copies are related to their whole.
//!
//! Each is a dense datum of its own, so every kind of task, device and plan can use it as it is.
//! The flow copies between it and the whole when a task needs that; see `region_tree.rs`. A contiguous
//! region can do without the copies; see `aliasing.rs`.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::cut::{Cut, Span};
use super::frame::Frame;
use super::{Datum, Layout, Memory, Owner, RegionTree, Route};
use crate::error::{Result, bail};
use crate::hierarchy::MAX_RANK;
use crate::sync::Mutex;

#[allow(clippy::large_enum_variant, reason = "it is boxed, and most are members")]
pub(crate) enum TreeLink {
    Whole(Whole),
    Member(Member),
}

#[derive(Default)]
pub(crate) struct Whole {
    /// Asking for one region twice gives one datum, which keeps its dependencies.
    known: Mutex<HashMap<Key, Weak<Owner>>>,
    tree: Mutex<RegionTree>,
    /// The program's own memory, while a borrowed whole has left that to its aliases.
    pub(super) borrowed: Mutex<Option<Memory>>,
}

type Key = (Cut, Option<(TypeId, usize)>);

pub(crate) struct Member {
    pub whole: Arc<Datum>,
    pub(super) cut: Cut,
    pub private: Option<Private>,
    /// Where its bytes start in the whole, if it can be an alias.
    pub(super) offset: Option<usize>,
}

/// A copy that starts from an operation's identity, and is combined into the whole.
#[derive(Clone)]
pub(crate) struct Private {
    pub operation: TypeId,
    /// Combines the first datum into the second along a route, on the host. It has the contract of
    /// `Datum::copy_from`.
    pub combine: unsafe fn(&Route, &Datum, &Datum),
    /// How the flow clears it, and combines it on a GPU.
    pub code: Arc<dyn Any + Send + Sync>,
    pub slot: usize,
}

impl Member {
    /// From the whole to the member.
    pub fn route(&self) -> Route {
        self.cut.route(self.whole.element_bytes())
    }

    /// Whether it has the elements of the whole, in their order.
    pub fn mirrors_whole(&self) -> bool {
        self.cut == self.whole.cut()
    }

    /// Whether writing one changes what the other should hold.
    pub(super) fn conflicts_with(&self, other: &Self) -> bool {
        let operation = |member: &Self| member.private.as_ref().map(|it| it.operation);
        let commute = operation(self).is_some() && operation(self) == operation(other);
        !commute && self.cut.overlaps(&other.cut)
    }
}

impl Datum {
    /// Whether this is a region or a private copy, or has ever had one.
    #[inline]
    pub(crate) fn is_in_tree(&self) -> bool {
        self.tree.get().is_some()
    }

    /// The root of the datum's tree: the datum itself, unless it is a member.
    pub(crate) fn whole(&self) -> &Self {
        self.member().map_or(self, |member| &member.whole)
    }

    /// Whether it has only some of the elements of its whole.
    pub(crate) fn is_part(&self) -> bool {
        self.len() < self.whole().len()
    }

    pub(super) fn as_whole(&self) -> Option<&Whole> {
        match &**self.tree.get()? {
            TreeLink::Whole(whole) => Some(whole),
            TreeLink::Member(_) => None,
        }
    }

    /// The tree of the datum's whole, if that has ever had a member.
    pub(crate) fn region_tree(&self) -> Option<&Mutex<RegionTree>> {
        Some(&self.whole().as_whole()?.tree)
    }

    pub(super) fn cut(&self) -> Cut {
        self.member().map_or_else(|| Cut::all(Frame::of(self)), |member| member.cut)
    }

    /// A box of the whole that has all its elements. Only a reshape has fewer than the box.
    pub(super) fn bounds(&self) -> [Span; MAX_RANK] {
        self.cut().bounds(&Frame::of(self.whole()))
    }

    /// Whether they are different data that stand for some of the same elements.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self != other
            && self.whole() == other.whole()
            && self.member().zip(other.member()).is_none_or(|(a, b)| a.conflicts_with(b))
    }

    /// The same elements in that layout. That is row-major if the datum is a reshape.
    #[cold]
    pub(crate) fn in_layout(&self, layout: Layout) -> Arc<Owner> {
        let mut cut = self.cut();
        cut.layout = layout.at_rank(self.axes().len());
        self.relative(cut, self.member().and_then(|member| member.private.clone()))
    }

    /// What is to `new` as this is to `old`, if all its elements are in `old`. Those two have the
    /// same extents.
    pub(crate) fn moved(&self, old: &Self, new: &Self) -> Result<Option<Arc<Owner>>> {
        if self.whole() != old.whole() {
            return Ok(None);
        }
        let private = self.member().and_then(|member| member.private.clone());
        match self.cut().moved(&old.cut(), &new.cut(), &Frame::of(new.whole())) {
            None if self.len() > 0 && old.cut().contains(&self.cut()) => bail!(
                Shape,
                "cannot rebind {old} to {new}: the plan also uses {self}, and across a reshape \
                 the same region of {new} cannot be cut"
            ),
            cut => Ok(cut.map(|cut| new.relative(cut, private))),
        }
    }

    /// Whether the two are cut out of their wholes alike.
    pub(crate) fn is_cut_like(&self, other: &Self) -> bool {
        self.cut() == other.cut() && self.whole().cut() == other.whole().cut()
    }

    pub(crate) fn private_copy(&self, private: Private) -> Arc<Owner> {
        self.relative(self.cut(), Some(private))
    }

    /// A handle to this datum is alive.
    pub(super) fn relative(&self, cut: Cut, private: Option<Private>) -> Arc<Owner> {
        let whole = self.whole();
        if private.is_none() && cut == whole.cut() {
            return whole.owner();
        }
        let TreeLink::Whole(Whole { known, .. }) =
            &**whole.tree.get_or_init(|| Box::new(TreeLink::Whole(Whole::default())))
        else {
            unreachable!("a member's whole is no member")
        };
        let key = (cut, private.as_ref().map(|it| (it.operation, it.slot)));
        let mut known = known.lock();
        let storage = known.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let datum = Datum::like(whole, cut.form(), cut.layout);
            let suffix = private.as_ref().map(|it| format!(".private{}", it.slot));
            datum.name_after(whole, &(cut.suffix(&Frame::of(whole)) + &suffix.unwrap_or_default()));
            let registry = whole.owner().registry();
            let can_alias = private.is_none() && datum.len() > 0 && registry.allows_aliases();
            let offset = cut.run().filter(|_| can_alias).map(|it| it.start * whole.element_bytes());
            let member = Member { whole: whole.share(), cut, private, offset };
            datum.tree.get_or_init(|| Box::new(TreeLink::Member(member)));
            let storage = registry.adopt_member(datum);
            if known.len() == known.capacity() {
                known.retain(|_, member| member.strong_count() > 0);
                let kept = known.len();
                known.reserve(kept);
            }
            known.insert(key, Arc::downgrade(&storage));
            storage
        });
        storage.datum().owner()
    }
}
