//! What a datum is called.

use std::borrow::Cow;
use std::fmt;

#[derive(Clone)]
pub(crate) enum Naming {
    Given(Cow<'static, str>),
    /// As in `data3[0..2]`: after the unnamed datum with that serial number. Errors show the number.
    /// A snapshot must not, since it changes with every datum that is made earlier.
    Numbered {
        noun: &'static str,
        serial: u64,
        suffix: Box<str>,
    },
}

impl Naming {
    /// For what the flow makes of a datum, such as a region.
    pub fn with_suffix(&self, more: &str) -> Self {
        match self {
            Self::Given(name) => Self::Given(format!("{name}{more}").into()),
            &Self::Numbered { noun, serial, ref suffix } => {
                Self::Numbered { noun, serial, suffix: format!("{suffix}{more}").into() }
            }
        }
    }

    pub fn text(&self) -> Cow<'static, str> {
        match self {
            Self::Given(name) => name.clone(),
            Self::Numbered { noun, serial, suffix } => format!("{noun}{serial}{suffix}").into(),
        }
    }
}

impl fmt::Display for Naming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.text())
    }
}
