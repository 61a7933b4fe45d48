//! Shapes, partitioners, thread hierarchies and their mapping onto hardware: all pure functions.

mod band;
mod geometry;
mod mapping;
mod part;
mod partitioner;
mod shape;
mod spec;

pub(crate) use band::{Band, Split};
pub(crate) use geometry::{BlockPosition, Dealt, Geometry, Reach};
pub(crate) use mapping::{Machine, con_depth, innermost_scope, map};
pub use part::{Part, PartIter};
pub use partitioner::Partitioner;
pub(crate) use partitioner::{Rule, no_such_axis};
pub(crate) use shape::MAX_RANK;
pub use shape::{Axis, IntoShape, Shape};
pub use spec::{LevelSpec, Scope, Width};
pub(crate) use spec::{MAX_BLOCK_THREADS, MAX_LEVELS, WARP_LANES};
