//! From accesses to edges, and the record of them that users can print.

mod critical_path;
mod dot;
mod item;
mod makespan;
mod order;
mod record;
mod recorder;
mod text;
mod tracker;
mod users;

pub(crate) use item::{Item, Kind, Turns, Use, Uses, followed_by, summarise};
pub(crate) use makespan::{Booking, Calendar, Resource};
pub(crate) use order::predecessors;
pub use record::Graph;
pub(crate) use record::{Action, Name};
pub(crate) use recorder::Recorder;
pub(crate) use text::{Bytes, Quoted};
pub(crate) use tracker::{Contents, Series, Tracker, check_contents};
pub(crate) use users::Users;
