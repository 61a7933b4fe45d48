//! Random uses of operators, enums, patterns, closures and iterators, against rustc's own build of them.

#![allow(unused, clippy::all, reason = "the code is random")]

use crate::as_rust::as_rust;

include!(concat!(env!("OUT_DIR"), "/forms.rs"));
