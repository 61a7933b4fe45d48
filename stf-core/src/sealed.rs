//! Keeps public traits from being implemented outside this crate.

pub trait Sealed {}

impl Sealed for () {}
impl<T> Sealed for Vec<T> {}
impl<T, const N: usize> Sealed for [T; N] {}
