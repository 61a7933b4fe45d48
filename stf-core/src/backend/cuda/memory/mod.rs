//! A flow's device memory: allocating it within a cap, the instances of data there, and copies.

mod budget;
mod engine;
mod staging;
mod table;

use self::budget::Shortage;
pub(crate) use self::engine::{Engine, TaskCompletion};
pub(super) use self::table::{Cache, EvictionGuard, InstanceRef, InstanceTable, Request, Storage};
