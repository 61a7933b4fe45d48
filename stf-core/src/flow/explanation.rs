//! Telling a user how the CPU runs a kernel, and what keeps it out of vectors.

use std::array;
use std::fmt;
use std::panic::Location;

use super::Work;
use crate::hierarchy::{IntoShape, MAX_RANK, Shape};
use crate::ir::{Argument, CARRIES_FLOATS, Interior, LoopForm, Obstacle};
use crate::kernel::{
    Binding, FEWEST_COLUMNS, Hierarchy, Kernel, KernelDef, Leaf, Point, ROW_REDUCTION_FILE,
};
use crate::task::{PointBox, with_shape};

/// Before a loop in vectors, the compiler compares each pair of its outputs, and it has a limit on pairs.
const MAX_STORES: usize = 16;

/// A report on how an optimised build runs a kernel on the CPU; see [`Work::explain`].
///
/// The report says which checks remain, whether the kernel runs in vectors, and if not, why. Print
/// it, or query it in a test.
///
/// ```
/// use stf_core::prelude::*;
///
/// #[kernel]
/// fn slope(i: Point, x: View<f32>, y: ViewMut<f32>) {
///     y[i] = x[i.offset(1)] - x[i.offset(-1)];
/// }
///
/// let flow = Flow::new()?;
/// let (x, y) = (flow.data(vec![0.0; 100]), flow.unwritten([100]));
/// let explanation = slope(x.periodic(), y.write()).explain(100);
/// assert!(explanation.runs_in_vectors(), "{explanation}");
/// assert!(explanation.to_string().contains("interior: 1..99"));
/// # Ok::<(), stf_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Explanation {
    title: String,
    interior: String,
    checks: Vec<Remark>,
    /// Where the vectors are, if anywhere.
    verdict: &'static str,
    /// What keeps some or all of the work out of vectors.
    obstacles: Vec<Remark>,
    /// The innermost ones that are not unrolled.
    loops: Vec<Remark>,
    is_vector: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Remark {
    text: String,
    location: Option<&'static Location<'static>>,
}

impl<K: Kernel<Thread = Point<N>>, const N: usize> Work<K> {
    /// Reports how [`parallel_for`](crate::Flow::parallel_for) would run this kernel over `shape`
    /// on one CPU device.
    ///
    /// Nothing runs, so a `&scalar` argument counts as having any value.
    pub fn explain(&self, shape: impl IntoShape<N>) -> Explanation {
        self.explanation(Some(PointBox::new(Shape::new(shape), None)))
    }
}

impl<K: Kernel<Thread: Hierarchy>> Work<K> {
    /// Reports how [`launch`](crate::Flow::launch) would run this kernel on one CPU device; see
    /// [`explain`](Self::explain).
    pub fn explain_launch(&self) -> Explanation {
        self.explanation(None)
    }
}

impl<K: Kernel> Work<K> {
    fn explanation(&self, points: Option<PointBox>) -> Explanation {
        let accesses = self.setup.arguments.accesses();
        let mut data = accesses.iter().map(|access| access.datum.axes());
        // The bytes of each leaf that is given, or the extents of each that is a view.
        let mut leaves = Vec::new();
        K::Params::list_leaves(&self.bound, &mut |leaf| {
            let extents = leaf.is_data().then(|| data.next()).flatten();
            leaves.push(match leaf {
                Leaf::Given(bytes) => (Some(bytes.to_vec()), None),
                Leaf::Array(_) => (None, extents),
                _ => (None, None),
            });
        });
        let arguments = Vec::from_iter(leaves.iter().map(|leaf| match *leaf {
            (Some(ref bytes), _) => Argument::Value(bytes),
            (_, Some(extents)) => {
                let len = array::from_fn(|axis| extents.get(axis).copied().unwrap_or(0));
                Argument::View { extents, low: [0; MAX_RANK], len }
            }
            _ => Argument::Other,
        }));
        Explanation::new(&self.setup.name, KernelDef::of::<K>(), points, &arguments)
    }
}

impl Explanation {
    fn new(
        name: &str,
        def: &KernelDef,
        points: Option<PointBox>,
        arguments: &[Argument<'_>],
    ) -> Self {
        let analysis = &def.analysis;
        let shape =
            points.map_or(([0; _], [1; _]), |it| (it.start, it.extents.map(|it| it.max(1))));
        let interior = analysis.interior(shape, arguments);
        let is_split = points.is_none() && def.waits && def.program.obstacle.is_none();
        let (mut checks, mut obstacles) = (Vec::new(), Vec::new());
        for check in analysis.checks.iter().filter(|check| !interior.proves(check)) {
            add(&mut checks, Remark::at(check.subject, check.location));
            if !is_split && (!check.is_uniform || analysis.is_of_bounds(check)) {
                add(
                    &mut obstacles,
                    Remark::at(format!("it checks {}", check.subject), check.location),
                );
            }
        }
        for &Obstacle { cause, location } in &analysis.scalar_operations {
            add(&mut obstacles, Remark { text: cause.into(), location });
        }
        let loops = describe_loops(def, points.map_or(0, |it| it.axes), &interior);
        let general = match points {
            Some(points) if loops.is_empty() => obstacle_across(def, points, &interior, arguments),
            Some(_) => None,
            None => def.program.obstacle,
        };
        obstacles.extend(general.map(|text| Remark { text: text.into(), location: None }));
        let is_vector = obstacles.is_empty() && loops.iter().all(|&(_, is_vector)| is_vector);
        let verdict = match (obstacles.is_empty(), loops.is_empty()) {
            (true, _) if is_split => "between its waits",
            (false, _) if is_split => "between its waits, but not where",
            (false, _) => "no, because",
            (true, false) if is_vector => "in its loops",
            (true, false) if loops.iter().any(|&(_, is_vector)| is_vector) => {
                "in some of its loops"
            }
            (true, false) => "no, because of its loops",
            (true, true) if analysis.gathers.is_empty() => "across points",
            (true, true) => {
                let text = "neighbouring points use elements that lie apart";
                analysis.gathers.iter().for_each(|it| add(&mut obstacles, Remark::at(text, it)));
                "across points, if the compiler finds that they pay, since"
            }
        };
        let (title, interior) = match points {
            Some(points) => (format!("`{name}` over {points}"), describe(points, &interior)),
            None if is_split => (
                format!("`{name}`, a launch"),
                "none; each block checks what it can once, between its waits".into(),
            ),
            None => (format!("`{name}`, a launch"), "none, so every index is checked".into()),
        };
        let loops = loops.into_iter().map(|(remark, _)| remark).collect();
        Self { title, interior, checks, verdict, obstacles, loops, is_vector }
    }

    /// Returns whether the kernel runs in vectors, either across its points or in each of its inner
    /// loops.
    ///
    /// The answer follows from the kernel's form. The compiler has the last word, and may find that
    /// vectors do not pay.
    pub fn runs_in_vectors(&self) -> bool {
        self.is_vector
    }

    /// Returns the source locations of the checks that may fail in the interior of the shape, or at
    /// any point if the shape has no interior.
    pub fn remaining_checks(&self) -> Vec<&'static Location<'static>> {
        self.checks.iter().filter_map(|check| check.location).collect()
    }
}

/// Each with whether it runs in vectors. The shape has that many `axes`, and a launch has none.
fn describe_loops(def: &KernelDef, axes: usize, interior: &Interior) -> Vec<(Remark, bool)> {
    let (mut loops, can_mix_points) =
        (Vec::new(), axes > 0 && interior.exists() && !interior.may_fail);
    let lockstep = def.lockstep.and_then(|()| {
        let cause = match () {
            () if !can_mix_points => "that needs a `parallel_for` that cannot fail",
            () if interior.extents[axes - 1] < FEWEST_COLUMNS => "the last axis is short",
            () => return Ok(()),
        };
        Err(Obstacle { location: None, cause })
    });
    for summary in &def.analysis.loops {
        let is_fit = def.gang_loops.iter().any(|it| it.location == summary.location);
        let is_reduce = summary.location.file() == ROW_REDUCTION_FILE;
        let (manner, is_vector) = match summary.form {
            LoopForm::Unrolled | LoopForm::Outer => continue,
            LoopForm::Gang
                if lockstep.is_ok() && def.lockstep_loops.at(summary.location).gangs > 0 =>
            {
                ("runs in vectors, as a gang of points".into(), true)
            }
            _ if lockstep.is_ok() => ("runs in vectors, with the points in lockstep".into(), true),
            // What is left after the last whole chunk is too little to matter.
            LoopForm::Scalar(CARRIES_FLOATS) if is_reduce => continue,
            LoopForm::Gang if can_mix_points && is_fit => {
                ("runs in vectors, as a gang of coroutines".into(), true)
            }
            LoopForm::Gang => {
                ("is scalar, because gangs need a `parallel_for` that cannot fail".into(), false)
            }
            LoopForm::Vector if interior.exists() => ("runs in vectors".into(), true),
            LoopForm::Vector => {
                ("is scalar, unless the compiler can take out its checks".into(), false)
            }
            LoopForm::Scalar(cause) => (format!("is scalar, because {cause}"), false),
        };
        let remark = match is_reduce {
            true => Remark { text: format!("`reduce` {manner}"), location: None },
            false => Remark::at(format!("a loop {manner}"), summary.location),
        };
        add(&mut loops, (remark, is_vector));
    }
    if let Err(Obstacle { location, cause }) = lockstep
        && axes > 0
        && loops.iter().any(|&(_, is_vector)| !is_vector)
    {
        loops.push((
            Remark { text: format!("points are not in lockstep, because {cause}"), location },
            false,
        ));
    }
    loops
}

/// What keeps the points of a kernel without loops out of vectors, other than its operations.
fn obstacle_across(
    def: &KernelDef,
    points: PointBox,
    interior: &Interior,
    arguments: &[Argument<'_>],
) -> Option<&'static str> {
    let inside = PointBox { extents: interior.extents, ..points }.len();
    let is_flat =
        inside == points.len() && def.can_flatten(&points.extents[..points.axes], arguments);
    let columns = if is_flat { inside } else { points.extents[points.axes.saturating_sub(1)] };
    Some(match () {
        () if columns < FEWEST_COLUMNS => "the last axis is short",
        () if def.has_large_reduction => "each point combines more than 32 bytes into a `Reduce`",
        () if def.analysis.stores > MAX_STORES => "a point writes more than 16 elements",
        () if interior.exists() && inside <= points.len() / 2 => {
            "half of the points or more are on the border"
        }
        () => return None,
    })
}

fn describe(points: PointBox, interior: &Interior) -> String {
    if !interior.exists() {
        return "none, so every index is checked".into();
    }
    let inside = PointBox { start: interior.start, extents: interior.extents, ..points };
    let shape = with_shape!(inside, |shape| shape.to_string());
    let border = points.len().saturating_sub(inside.len());
    format!("{shape}, with no bounds checks; the border has {border} points, which are checked")
}

fn add<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

impl Remark {
    fn at(text: impl Into<String>, location: &'static Location<'static>) -> Self {
        Self { text: text.into(), location: Some(location) }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  {}", self.text)?;
        self.location.iter().try_for_each(|location| write!(f, ", at {location}"))
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\ninterior: {}", self.title, self.interior)?;
        let none = if self.checks.is_empty() { " none" } else { "" };
        writeln!(f, "checks that remain:{none}")?;
        self.checks.iter().try_for_each(|remark| writeln!(f, "{remark}"))?;
        writeln!(f, "vectors: {}", self.verdict)?;
        self.obstacles.iter().chain(&self.loops).try_for_each(|remark| writeln!(f, "{remark}"))
    }
}
