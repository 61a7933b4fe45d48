//! The lockstep form of a function: it runs for a batch of points, with the loop over those inside its
//! own `for` loops, where the compiler can vectorise it. Before a loop that differs between points, it forms
//! gangs. See `stf_core`'s `kernel/lockstep.rs`.
//!
//! `cuts` finds the places where a loop over the points has to end, `hoisting` gives a call a statement
//! of its own, and `emit` and `pieces` write the form. Whether a kernel uses it is decided later, from its
//! typed code.

mod cuts;
mod emit;
mod hoisting;
mod pieces;

use proc_macro2::{Span, TokenStream};
use syn::{Block, FnArg, PatType, Signature, Type, Visibility};

use self::cuts::Cuts;
use self::emit::Emitter;
use crate::hierarchy::Hierarchy;
use crate::paths::{nested_pairs, private};
use crate::syntax::{is_callable, result_type};
use crate::twin::{head, quiet};

/// Quotes code whose own variables cannot clash with the user's.
macro_rules! code {
    ($($tokens:tt)*) => { quote::quote_spanned!(proc_macro2::Span::mixed_site()=> $($tokens)*) };
}
use code;

pub struct Form {
    /// A constant `LockstepLoops`.
    loops: TokenStream,
    /// It takes the parameters of each point from the closure `arguments`, as nested pairs. `call`
    /// runs the function itself on those.
    body: TokenStream,
}

impl Form {
    /// That of a free function whose body is desugared and marked, if it could gain by one.
    pub fn of(signature: &Signature, body: &Block) -> Option<Self> {
        let is_of_a_point = |parameter: &PatType| {
            !matches!(*parameter.ty, Type::Reference(_) | Type::ImplTrait(_))
                && !is_callable(signature, &parameter.ty)
                && Hierarchy::of(&parameter.ty).is_none()
        };
        if signature.asyncness.is_some() || !parameters(signature).all(is_of_a_point) {
            return None;
        }
        let cuts = Cuts::new(signature);
        cuts.are_in(&body.stmts, true).then(|| Emitter::form(signature, body, cuts))?
    }

    /// Items for the implementation of `Kernel`.
    pub fn for_kernel(&self) -> TokenStream {
        let (Self { loops, body }, quiet, private) = (self, quiet(), private(Span::mixed_site()));
        code! {
            #quiet
            const LOCKSTEP: #private::LockstepLoops = #loops;

            #quiet
            #[inline(always)]
            fn run_lockstep(
                batch: #private::Batch,
                arguments: impl ::core::ops::Fn(#private::Lane) -> (Self::Thread, Self::Params),
            ) {
                let result = &#private::PerLane::<()>::new();
                let call = #private::run_point::<Self>;
                #body
            }
        }
    }

    /// Items that take the place of those in `WithoutLockstep`.
    pub fn for_helper(&self, visibility: &Visibility, signature: &Signature) -> TokenStream {
        let head = head(&[], visibility);
        let (Self { loops, body }, private) = (self, private(Span::mixed_site()));
        let types = nested_pairs(parameters(signature).map(|parameter| &parameter.ty));
        let (generics, result) = (&signature.generics, result_type(signature));
        let bounds = &generics.where_clause;
        code! {
            #head const __LOCKSTEP: #private::LockstepLoops = #loops;

            #[inline(always)]
            #head fn __lockstep #generics(
                batch: #private::Batch,
                arguments: impl ::core::ops::Fn(#private::Lane) -> #types,
                call: impl ::core::ops::Fn(#types) -> #result,
                result: &#private::PerLane<#result>,
            ) #bounds {
                #body
            }
        }
    }
}

fn parameters(signature: &Signature) -> impl DoubleEndedIterator<Item = &PatType> {
    signature.inputs.iter().filter_map(|it| if let FnArg::Typed(it) = it { Some(it) } else { None })
}
