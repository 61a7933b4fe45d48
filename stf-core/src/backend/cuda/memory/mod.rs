//! A flow's device memory, and the instances of its data there.

mod budget;
mod engine;
mod staging;
mod table;

pub(crate) use self::engine::{
    Bench, Engine, Gpus, Service, State, compute_lanes, device_of, lane_name, service_lane, track,
};
pub(crate) use self::table::{
    Cache, EvictionGuard, InstanceRef, InstanceTable, Request, Storage, SyncPoints,
};
