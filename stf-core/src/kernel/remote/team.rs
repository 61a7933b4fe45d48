//! Collectives. They are kernel code, so every back end runs the same.

use stf_macros::device;

use super::{Is, Remote};
use crate::data::Element;
use crate::kernel::Reduction;

/// A set of evenly spaced ranks, its *members*, that call collective operations together; see
/// [`Remote::team`].
///
/// One thread of each member calls a collective, and all members call the same collectives in the
/// same order. Those that move data start with a [`barrier`](Self::barrier). They take slices on
/// the caller's rank, which must be alike on all members. When a collective returns, the caller may
/// use its slices again.
#[device]
#[derive(Clone, Copy, Debug)]
pub struct Team {
    /// How often each rank has signalled this one, and then how often this one has waited for that.
    counters: Remote<u64>,
    first: usize,
    stride: usize,
    size: usize,
}

#[device]
impl<T: Element> Remote<T> {
    /// Returns the team of all ranks.
    pub fn team(self) -> Team {
        Team { counters: self.counters(), first: 0, stride: 1, size: self.ranks() }
    }
}

#[device]
impl Team {
    /// The number of members.
    pub fn size(self) -> usize {
        self.size
    }

    /// Whether the caller's rank is a member.
    pub fn is_member(self) -> bool {
        let rank = self.counters.rank();
        rank >= self.first
            && (rank - self.first) % self.stride == 0
            && (rank - self.first) / self.stride < self.size
    }

    /// Which member the caller is, from 0.
    pub fn member(self) -> usize {
        assert!(self.is_member(), "this rank is no member of the team");
        (self.counters.rank() - self.first) / self.stride
    }

    /// The rank of `member`.
    pub fn rank_of(self, member: usize) -> usize {
        assert!(member < self.size, "the team has no such member");
        self.first + member * self.stride
    }

    /// The team of `size` members of this one: `first`, and then every `stride`th.
    pub fn split(self, first: usize, stride: usize, size: usize) -> Team {
        assert!(
            stride > 0 && size > 0,
            "a team has at least one member, and a stride of at least 1"
        );
        assert!(
            first < self.size && size - 1 <= (self.size - 1 - first) / stride,
            "a team lies inside the one that it is split from"
        );
        let stride = if size > 1 { stride * self.stride } else { 1 };
        Team { counters: self.counters, first: self.rank_of(first), stride, size }
    }

    /// Waits until all members have come here. What they have put may not have arrived.
    pub async fn sync(self) {
        let (counters, own) = (self.counters, self.member());
        let nothing = counters.slice(0, 0);
        let mut distance = 1;
        while distance < self.size {
            let to = self.rank_of((own + distance) % self.size);
            let from = self.rank_of((own + self.size - distance) % self.size);
            nothing.on(to).put_with_signal_add(nothing, counters, counters.rank(), 1);
            let waits = counters.get(counters.ranks() + from) + 1;
            counters.put(counters.ranks() + from, waits);
            counters.wait_until(from, Is::AT_LEAST, waits).await;
            distance *= 2;
        }
    }

    /// Calls [`quiet`](Remote::quiet), and then [`sync`](Self::sync).
    pub async fn barrier(self) {
        self.counters.quiet();
        self.sync().await;
    }

    /// Gives all members the `data` of the member `root`.
    pub async fn broadcast<T: Element>(self, data: Remote<T>, root: usize) {
        let source = data.on(self.rank_of(root));
        self.barrier().await;
        if self.member() != root {
            source.get_slice(data);
        }
        self.sync().await;
    }

    /// Fills `target` with the `source` of each member in turn. The two do not overlap.
    pub async fn gather_to_all<T: Element>(self, source: Remote<T>, target: Remote<T>) {
        let len = source.len();
        assert!(
            target.len() == len * self.size,
            "the target is not as long as all members' sources"
        );
        assert!(!source.overlaps(target), "the source and the target overlap");
        self.barrier().await;
        for member in 0..self.size {
            source.on(self.rank_of(member)).start_get(target.slice(member * len, len));
        }
        self.barrier().await;
    }

    /// Sends each member its part of `source`: part `b` of the `source` of member `a` becomes part
    /// `a` of the `target` of member `b`. Both slices have a part for each member, and must not
    /// overlap.
    pub async fn all_to_all<T: Element>(self, source: Remote<T>, target: Remote<T>) {
        let len = source.len() / self.size;
        assert!(
            source.len() == len * self.size,
            "the source does not have an equal part for each member"
        );
        assert!(!source.overlaps(target), "the source and the target overlap");
        self.gather_to_all(source.slice(self.member() * len, len), target).await;
    }

    /// Replaces each element of `data` with `Op` over that element of all members, in their order. So
    /// all get the same bits.
    pub async fn reduce<Op: Reduction<T>, T: Element>(self, data: Remote<T>) {
        let workspace = data.workspace();
        let mut start = 0;
        loop {
            let len = (workspace.len() / self.size).min(data.len() - start);
            self.gather_to_all(data.slice(start, len), workspace.slice(0, len * self.size)).await;
            for at in 0..len {
                let mut total = workspace.get(at);
                for member in 1..self.size {
                    total = Op::combine(total, workspace.get(member * len + at));
                }
                data.put(start + at, total);
            }
            start += len;
            if start == data.len() {
                break;
            }
        }
    }
}
