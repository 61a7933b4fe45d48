//! Logical data: its elements, its storage, its regions, and the handles and accesses to it.

mod access;
mod coverage;
mod cut;
mod datum;
mod directory;
mod element;
mod flat;
mod frame;
mod gpu_view;
mod handle;
mod holding;
mod host;
mod host_view;
mod layout;
mod member;
mod memory;
mod name;
mod object;
mod overlap;
mod pointer;
mod poison;
mod region;
mod region_index;
mod region_tree;
mod route;
mod swap;

pub(crate) use access::{Access, Mode};
pub use access::{
    AccessList, Accumulate, Commute, DataOf, Halo, Overwrite, ReadWrite, RemoteAccess, WriteOnly,
};
pub(crate) use coverage::{Written, unit_of};
pub use datum::Datum;
pub(crate) use datum::{DatumId, Replicas};
pub(crate) use directory::{Bands, Copies, Directory, RowDeal, Validity};
pub use element::{Element, Value};
pub use flat::Flat;
pub use gpu_view::{GpuView, GpuViewMut};
pub(crate) use handle::Registry;
pub use handle::{Data, Logical, Owner, Token};
pub(crate) use holding::Holding;
pub use host::{Accesses, Dims, HostDims, Loan};
pub use host_view::{HostView, HostViewMut};
pub use layout::{ColumnMajor, Extents, Layout};
pub(crate) use member::Private;
pub(crate) use memory::Memory;
pub(crate) use name::Naming;
pub use object::Object;
pub(crate) use overlap::refuse_overlaps;
pub use pointer::DatumPtr;
pub(crate) use pointer::Released;
pub(crate) use poison::salvage;
pub use region::Tiles;
pub(crate) use region_index::RegionIndex;
pub(crate) use region_tree::{CoherenceCopy, CopySink, RegionTree};
pub(crate) use route::{Route, Stride};
