//! A hash map that a `static` can hold.
//!
//! `BTreeMap::new` is `const` too, but each type of B-tree compiles to five times as much code.

use std::collections::HashMap;

use foldhash::fast::FixedState;

pub(crate) type StaticMap<K, V> = HashMap<K, V, FixedState>;

pub(crate) const fn static_map<K, V>() -> StaticMap<K, V> {
    HashMap::with_hasher(FixedState::with_seed(0))
}
