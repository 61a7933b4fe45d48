//! Logical data: its elements, its storage, its regions, and the handles and accesses to it.

mod access;
mod coverage;
mod cut;
mod datum;
mod element;
mod family;
mod gpu_view;
mod handle;
mod holding;
mod host;
mod host_view;
mod kin;
mod layout;
mod object;
mod region;
mod route;

pub(crate) use access::{Access, Mode};
pub use access::{AccessList, Commute, Halo, ReadWrite, WriteOnly};
pub(crate) use coverage::Written;
pub use datum::{Datum, DatumRef};
pub(crate) use datum::{DatumBox, DatumName, Origin, Remote};
pub use element::{Element, Value};
pub(crate) use family::{Chore, Family, Keeper, refuse_overlaps};
pub use gpu_view::{GpuView, GpuViewMut};
pub(crate) use handle::Custodian;
pub use handle::{Data, Logical, Owner, Token};
pub(crate) use holding::Holding;
pub use host::{Accesses, HostRank, Loan, Rank};
pub use host_view::{HostView, HostViewMut};
pub(crate) use kin::Private;
pub use layout::{ColumnMajor, Extents, Layout};
pub use object::Object;
pub use region::Tiles;
pub(crate) use route::{Route, Stride};
