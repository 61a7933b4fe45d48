//! The types of kernel code.

use std::any::TypeId;
use std::ops::Range;
use std::sync::Arc;

use super::Trace;
use crate::hierarchy::LevelSpec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Unsigned,
    Signed,
    Real,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NumberType {
    pub(crate) name: &'static str,
    pub(crate) bytes: usize,
    pub(crate) class: Class,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ViewKind {
    View,
    ViewMut,
    Shared,
    Atomic,
}

/// A struct, an enum, or with no name a tuple.
#[derive(Debug, Default, PartialEq)]
pub struct Record {
    pub(crate) name: &'static str,
    /// Those of an enum are its tag, and then the fields of each variant.
    pub(crate) fields: Vec<(String, Type)>,
    pub(crate) variants: Vec<Variant>,
    /// That of an element, which every back end must share.
    pub(crate) layout: Option<RecordLayout>,
    /// The code of a closure, whose fields are what it has captured.
    pub(crate) closure: Option<Trace>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Variant {
    pub name: &'static str,
    /// The bits of the tag.
    pub tag: u64,
    pub fields: Range<usize>,
}

#[derive(Debug, PartialEq)]
pub struct RecordLayout {
    pub(crate) bytes: usize,
    pub(crate) alignment: usize,
    /// One for each field.
    pub(crate) offsets: Vec<usize>,
}

impl RecordLayout {
    pub fn of<T>(offsets: &[usize]) -> Option<Self> {
        Some(Self { bytes: size_of::<T>(), alignment: align_of::<T>(), offsets: offsets.to_vec() })
    }
}

impl Record {
    pub(crate) fn is_enum(&self) -> bool {
        !self.variants.is_empty()
    }

    pub(crate) fn variant_with(&self, tag: u64) -> usize {
        self.variants.iter().position(|it| it.tag == tag).expect("a value has a valid tag")
    }

    /// The types of a variant's fields.
    pub(crate) fn payload(&self, variant: usize) -> impl Iterator<Item = &Type> {
        self.fields[self.variants[variant].fields.clone()].iter().map(|(_, ty)| ty)
    }
}

/// The names and types of some fields.
type Fields<'a> = &'a [(&'a str, Type)];

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// Of code that is never reached.
    Never,
    Bool,
    Number(NumberType),
    Array(Arc<Type>, usize),
    Record(Arc<Record>),
    Reference(Arc<Type>),
    View {
        kind: ViewKind,
        element: Arc<Type>,
        rank: usize,
    },
    /// A row, a column or a slice of that view, with `rank` axes of its own.
    SubView {
        view: Arc<Type>,
        rank: usize,
    },
    /// With its element and its rank.
    Scratch(Arc<Type>, usize),
    Remote(Arc<Type>),
    Reduce {
        element: Arc<Type>,
        accumulator: Arc<Type>,
        code: ReductionCode<Trace>,
        /// For a large array, the `Reduce` that each of its items has on a GPU.
        items: Option<Arc<Type>>,
    },
    Point(usize),
    Coord(usize),
    Shape(usize),
    /// A partition, with the type of its points.
    Points(Arc<Type>),
    Span(Arc<Type>),
    Steps(Arc<Type>),
    /// The levels in view, outermost first.
    Threads(Arc<[LevelSpec]>),
    Warp,
    DeviceThread,
    Spawn(Arc<Callee>),
    Child,
    Mutex,
    Condvar,
}

/// The functions behind a `Reduce`: their traces, or their numbers in a program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReductionCode<F> {
    /// The operation on two elements.
    pub(crate) combine: F,
    /// Makes an accumulator.
    pub(crate) start: F,
    /// Combines an element into an accumulator.
    pub(crate) add: F,
    /// Gives the result of an accumulator.
    pub(crate) total: F,
}

impl<F> ReductionCode<F> {
    pub(crate) fn map<G>(self, mut change: impl FnMut(F) -> G) -> ReductionCode<G> {
        let [combine, start, add, total] = self.functions().map(&mut change);
        ReductionCode { combine, start, add, total }
    }

    pub(crate) fn functions(self) -> [F; 4] {
        [self.combine, self.start, self.add, self.total]
    }
}

/// A function that threads run.
#[derive(Clone, Debug, PartialEq)]
pub struct Callee {
    pub(crate) key: TypeId,
    pub(crate) trace: Trace,
    /// Those after the thread.
    pub(crate) arguments: Vec<Type>,
}

impl Type {
    pub(crate) const USIZE: Self =
        Self::Number(NumberType { name: "usize", bytes: 8, class: Class::Unsigned });

    /// A struct, for derived code.
    pub fn record(name: &'static str, fields: Fields<'_>, layout: Option<RecordLayout>) -> Self {
        let fields = fields.iter().map(|(name, ty)| (name.to_string(), ty.clone())).collect();
        Self::Record(Arc::new(Record { name, fields, layout, ..Record::default() }))
    }

    /// An enum, for derived code. Each variant has a name, the bits of its tag, and fields.
    pub fn enumeration(
        name: &'static str,
        tag: Type,
        variants: &[(&'static str, u64, Fields<'_>)],
        layout: Option<RecordLayout>,
    ) -> Self {
        let mut record =
            Record { name, fields: vec![("tag".to_owned(), tag)], layout, ..Record::default() };
        for &(name, tag, fields) in variants {
            let first = record.fields.len();
            record.fields.extend(fields.iter().map(|(name, ty)| (name.to_string(), ty.clone())));
            record.variants.push(Variant { name, tag, fields: first..record.fields.len() });
        }
        Self::Record(Arc::new(record))
    }

    pub(crate) fn tuple(items: impl IntoIterator<Item = Type>) -> Self {
        let fields = items.into_iter().enumerate().map(|(at, ty)| (at.to_string(), ty)).collect();
        Self::Record(Arc::new(Record { fields, ..Record::default() }))
    }

    pub(crate) fn as_enum(&self) -> Option<&Record> {
        if let Self::Record(record) = self { record.is_enum().then_some(record) } else { None }
    }

    pub(crate) fn is_unit(&self) -> bool {
        matches!(self, Self::Record(record) if record.name.is_empty() && record.fields.is_empty())
    }

    pub(crate) fn number(&self) -> Option<NumberType> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    /// The fields of a record, or the items of an array.
    pub(crate) fn parts(&self) -> Vec<&Type> {
        match self {
            Self::Record(record) => record.fields.iter().map(|(_, ty)| ty).collect(),
            Self::Array(item, len) => vec![item; *len],
            _ => Vec::new(),
        }
    }

    /// The size of an element. For any other value it leaves out the padding.
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Record(record) if let Some(layout) = &record.layout => layout.bytes,
            Self::Number(number) => number.bytes,
            Self::Array(item, len) => item.bytes() * len,
            Self::Record(_) => self.parts().into_iter().map(Self::bytes).sum(),
            _ => 1,
        }
    }

    /// Where one of the `parts` of an element starts.
    pub(crate) fn offset_of(&self, part: usize) -> usize {
        match self {
            Self::Record(record) if let Some(layout) = &record.layout => layout.offsets[part],
            Self::Array(item, _) => part * item.bytes(),
            _ => unreachable!("only the parts of an element have offsets"),
        }
    }

    /// What an argument or the result of a thread takes.
    pub(crate) fn words(&self) -> usize {
        self.bytes().div_ceil(8)
    }

    /// Whether its methods need the scheduler of a scope.
    pub(crate) fn is_of_a_scope(&self) -> bool {
        matches!(self, Self::DeviceThread | Self::Child | Self::Mutex | Self::Condvar)
    }

    pub(crate) fn has_floats(&self) -> bool {
        match self {
            Self::Number(number) => number.class == Class::Real,
            Self::Array(inner, _) | Self::Reference(inner) => inner.has_floats(),
            _ => self.parts().into_iter().any(Self::has_floats),
        }
    }

    /// Whether it holds a `bool` or an enum, for which some bits are no value.
    pub(crate) fn has_niche(&self) -> bool {
        match self {
            Self::Bool => true,
            Self::Array(item, _) => item.has_niche(),
            _ => self.as_enum().is_some() || self.parts().into_iter().any(Self::has_niche),
        }
    }

    pub(crate) fn has_views(&self) -> bool {
        match self {
            Self::View { .. } | Self::SubView { .. } => true,
            Self::Array(inner, _) | Self::Reference(inner) => inner.has_views(),
            _ => self.parts().into_iter().any(Self::has_views),
        }
    }

    /// Whether it is a struct of parameters, or an array of views.
    pub(crate) fn is_bundle(&self) -> bool {
        match self {
            Self::Record(record) => record.layout.is_none(),
            Self::Array(item, _) => matches!(**item, Self::View { .. }),
            _ => false,
        }
    }

    /// The parameters that the caller binds one by one: this one, or those that it bundles.
    pub(crate) fn leaves(&self) -> Vec<&Type> {
        if self.is_bundle() {
            self.parts().into_iter().flat_map(Self::leaves).collect()
        } else {
            vec![self]
        }
    }
}
