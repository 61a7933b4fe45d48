//! Finding an `Err` in what a task returns, whose type is known only as a parameter.
//!
//! Stable Rust cannot implement a trait one way for `Result` and another way for all other types. So
//! this compares the name of the type with that of a `Result`, and the discriminant of the value with
//! that of an `Err`. Both names are constants, so an optimised build keeps nothing for other types.

use std::any::{Any, type_name};
use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::mem::discriminant;
use std::{error, io};

use crate::error::{Error, Result, UserError};

#[inline(always)]
pub(crate) fn is_result<R>() -> bool {
    let name = type_name::<Result<(), ()>>();
    type_name::<R>().starts_with(&name[..name.len() - "(), ()>".len()])
}

/// Turns an `Err` into a failure, which keeps the value for the task's handle.
#[inline(always)]
pub(crate) fn fail_if_err<R: Send + 'static>(returned: R) -> Result<R> {
    if is_result::<R>() && variant(&returned) == variant(&Err::<(), ()>(())) {
        return Err(failure(Box::new(returned), type_name::<R>()));
    }
    Ok(returned)
}

/// A number for the variant of an enum. Discriminants of two types can be compared only by hashing.
#[inline(always)]
fn variant<T>(value: &T) -> u64 {
    struct Sum(u64);

    impl Hasher for Sum {
        #[inline]
        fn write(&mut self, bytes: &[u8]) {
            self.0 += bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>();
        }

        #[inline]
        fn finish(&self) -> u64 {
            self.0
        }
    }

    let mut sum = Sum(0);
    discriminant(value).hash(&mut sum);
    sum.finish()
}

#[cold]
fn failure(returned: Box<dyn Any + Send>, type_name: &str) -> Error {
    // The values that `std::io` and `std::fs` return.
    let readers = [
        error_text::<()>,
        error_text::<usize>,
        error_text::<u64>,
        error_text::<String>,
        error_text::<Vec<u8>>,
    ];
    let text = readers.iter().find_map(|read| read(&*returned)).unwrap_or_else(|| {
        format!("returned an `Err` of `{type_name}`; `.fallible()` gives the error's text")
    });
    Error::carrying(text, returned)
}

/// The text of the error, if `returned` is a `Result<T, _>` with one of the usual errors.
fn error_text<T: 'static>(returned: &dyn Any) -> Option<String> {
    fn text<T: 'static, E: Display + 'static>(returned: &dyn Any) -> Option<String> {
        returned.downcast_ref::<Result<T, E>>()?.as_ref().err().map(E::to_string)
    }

    let readers = [
        text::<T, io::Error>,
        text::<T, UserError>,
        text::<T, Box<dyn error::Error + Send>>,
        text::<T, String>,
        text::<T, &str>,
        text::<T, Error>,
    ];
    readers.iter().find_map(|read| read(returned))
}
