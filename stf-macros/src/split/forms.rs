//! The functions that hold a split body: two for a kernel, and their twins for a helper.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{Block, FnArg, Ident, ReturnType, Signature, Type, parse_quote};

use super::classes::Class;
use super::effects::spin_lock;
use super::emit::{emit, local, runtime, storage};
use super::flatten::{Step, flatten};
use super::plan::{Node, Plan, plan};
use super::rename::{Names, rename};
use super::{Flavour, Obstacle, Parameter, Splitting};
use crate::hierarchy::Hierarchy;
use crate::lower;
use crate::paths::{generated, nested_pairs};
use crate::twin::{generic_arguments, quiet};

/// A function up to the point where its parameters' classes matter.
struct Prepared {
    names: Names,
    parameters: Vec<Parameter>,
    steps: Vec<Step>,
}

impl Prepared {
    /// Parameters that are values count as uniform.
    fn new(signature: &Signature, body: &Block, result: Option<&Ident>) -> Splitting<Self> {
        let mut names = Names::default();
        let (parameters, body) = rename(&mut names, signature, body)?;
        if let Some(lock) = spin_lock(&body) {
            return Err(Obstacle::new(lock, "it spins for a lock"));
        }
        let parameter = |(name, input)| {
            let class = match parameter_type(input) {
                Type::Reference(it) => Class::Reference { is_mutable: it.mutability.is_some() },
                ty => Hierarchy::of(ty).map_or(Class::Uniform, |it| Class::Group(Some(it.depth()))),
            };
            Parameter { name, class, is_view: is_view(parameter_type(input)) }
        };
        let parameters = parameters.into_iter().zip(&signature.inputs).map(parameter).collect();
        Ok(Self { steps: flatten(&mut names, body, result)?, names, parameters })
    }

    fn plan(&mut self, parameters: &[Parameter]) -> Splitting<Plan> {
        plan(&mut self.names, parameters, &self.steps)
    }
}

fn parameter_type(input: &FnArg) -> &Type {
    match input {
        FnArg::Receiver(receiver) => &receiver.ty,
        FnArg::Typed(parameter) => &parameter.ty,
    }
}

fn is_view(ty: &Type) -> bool {
    let Type::Path(path) = ty else { return false };
    let is_named = |name: &&str| path.path.segments.last().is_some_and(|last| last.ident == name);
    ["View", "ViewMut", "Shared", "Atomic", "Scratch"].iter().any(is_named)
}

fn prelude(signature: &Signature, body: &Block) -> TokenStream {
    let traits = lower::prelude(signature, body);
    quote_spanned!(Span::mixed_site()=> #traits let mark = cohort.mark();)
}

/// Items for the implementation of `Kernel`.
pub fn kernel(signature: &Signature, body: &Block, must_split: bool) -> Splitting<TokenStream> {
    let thread = parameter_type(&signature.inputs[0]);
    let (hierarchy, waits) = (Hierarchy::of(thread), signature.asyncness.is_some());
    if !waits && !hierarchy.as_ref().is_some_and(Hierarchy::has_explicit_blocks) {
        return Ok(quote!());
    }
    let mut prepared = Prepared::new(signature, body, None)?;
    let mut parameters = prepared.parameters.clone();
    parameters[0].class = Class::Group(hierarchy.as_ref().map(Hierarchy::depth));
    let plan = prepared.plan(&parameters)?;
    // Without waits, it is only for the order in which the threads walk their shares.
    let gains_by_order = plan.divergent.is_empty() && walks_a_share(&plan.nodes);
    if !waits && !gains_by_order {
        return Ok(quote!());
    }
    let (runtime, prelude, quiet, first) =
        (runtime(), prelude(signature, body), quiet(), &parameters[0].name);
    let others = nested_pairs(parameters[1..].iter().map(|parameter| &parameter.name));
    let demand =
        must_split.then(|| quote_spanned!(Span::mixed_site()=> let cohort = cohort.required();));
    let form = |flavour, head: TokenStream| {
        let body = emit(&plan, &prepared.names, &[], flavour);
        quote_spanned! {Span::mixed_site()=>
            #quiet
            #head(cohort: #runtime::Cohort<#runtime::Optional>, #others: Self::Params) {
                #prelude
                #demand
                let (mut threads, #first): (_, Self::Thread) =
                    (cohort.all(), cohort.first(::core::option::Option::None));
                #body
                cohort.release(mark);
            }
        }
    };
    let suspends = waits && hierarchy.is_none_or(|it| it.may_have_wide_barriers());
    let split = form(Flavour::Split, quote!(#[inline(always)] fn run_split));
    let suspend = suspends.then(|| form(Flavour::Suspend, quote!(async fn run_suspending)));
    Ok(quote!(const SPLIT: (bool, bool) = (true, #suspends); #split #suspend))
}

fn walks_a_share(nodes: &[Node]) -> bool {
    nodes.iter().any(|node| match node {
        Node::If { yes, no, .. } => walks_a_share(yes) || walks_a_share(no),
        Node::Scope { body, .. } => walks_a_share(body),
        other => matches!(other, Node::EachPoint(_)),
    })
}

/// The split twins of an `async` device function.
pub struct Helper<'a> {
    pub signature: &'a Signature,
    /// Attributes and visibility.
    pub head: TokenStream,
    pub is_free: bool,
}

impl Helper<'_> {
    /// Returns a body for each flavour.
    pub fn bodies(signature: &Signature, body: &Block) -> Splitting<[TokenStream; 2]> {
        if let Some(receiver) = signature.receiver()
            && matches!(&*receiver.ty, Type::Reference(it) if it.mutability.is_some())
        {
            return Err(Obstacle::new(receiver, "a method that waits takes `&mut self`"));
        }
        let result = local("__result");
        let has_result = matches!(&signature.output, ReturnType::Type(..));
        let mut prepared = Prepared::new(signature, body, has_result.then_some(&result))?;
        let count = prepared.parameters.len();
        prepared.parameters.push(Parameter { name: result, class: Class::Varying, is_view: false });
        let optimistic = prepared.parameters.clone();
        let relied_on = prepared.plan(&optimistic)?.relied_on;

        // One version is for callers that pass uniform values wherever that gives a better plan.
        let is_assumed =
            |it: &Parameter| it.class == Class::Uniform && relied_on.contains(&it.name);
        let mut version = |assumes: bool, flavours: &[Flavour]| {
            let mut parameters = optimistic.clone();
            for it in parameters
                .iter_mut()
                .filter(|it| it.class == Class::Uniform && !(assumes && is_assumed(it)))
            {
                it.class = Class::Varying;
            }
            let plan = prepared.plan(&parameters)?;
            let given: Vec<_> = parameters.iter().map(|it| it.name.clone()).collect();
            let uniform = parameters.iter().filter(|it| it.class == Class::Uniform);
            let (names, each): (Vec<_>, Vec<_>) =
                uniform.map(|it| (&it.name, storage(&it.name))).unzip();
            let form = |&flavour| {
                let body = emit(&plan, &prepared.names, &given, flavour);
                quote_spanned!(Span::mixed_site()=> { #(let #names = *#each.of_first(&threads);)* #body })
            };
            Ok(flavours.iter().map(form).collect::<Vec<_>>())
        };
        let mut forms = version(false, &[Flavour::Split, Flavour::Suspend])?;
        let assumed: Vec<_> =
            optimistic.iter().filter(|it| is_assumed(it)).map(|it| storage(&it.name)).collect();
        if !assumed.is_empty() {
            let (special, general) = (&version(true, &[Flavour::Split])?[0], &forms[0]);
            forms[0] = quote!(if #(#assumed.is_same())&&* #special else #general);
        }
        let receive =
            optimistic[..count].iter().enumerate().map(|(at, Parameter { name, class, .. })| {
                let (argument, each) = (argument(at), storage(name));
                match class {
                    Class::Group(_) => quote_spanned!(Span::mixed_site()=>
                    let #name = cohort.first(::core::option::Option::Some(#argument));),
                    _ => {
                        quote_spanned!(Span::mixed_site()=> let #each = cohort.received(#argument);)
                    }
                }
            });
        let (prelude, receive) = (prelude(signature, body), receive.collect::<TokenStream>());
        Ok([0, 1].map(|at| {
            let form = &forms[at];
            quote_spanned! {Span::mixed_site()=>
                #prelude
                #receive
                let mut threads = *callers_threads;
                #form;
                *callers_threads = threads;
                cohort.release(mark);
            }
        }))
    }

    /// For a function that is left as it is.
    pub fn declined(at: Span) -> [TokenStream; 2] {
        let (cohort, span) = (local("cohort"), generated(at));
        [(); 2].map(|()| quote_spanned!(span=> #cohort.declined()))
    }

    /// Without `bodies`, these are declarations in a trait. `owner` is the path up to their names.
    pub fn twins(&self, bodies: Option<[TokenStream; 2]>, owner: &TokenStream) -> TokenStream {
        let mut bodies = bodies.into_iter().flatten();
        let twins = [Flavour::Split, Flavour::Suspend].map(|flavour| {
            let name = &self.signature.ident;
            let function = if self.is_free { flavour.prefix() } else { flavour.function(name) };
            let body = bodies.next();
            let mut twins = self.twin(flavour, &function, quote!(), body.clone());
            if self.signature.receiver().is_some() {
                let (generics, wait) = (generic_arguments(&self.signature.generics), flavour.wait());
                let arguments = (0..self.signature.inputs.len()).map(argument);
                let call = quote_spanned!(Span::mixed_site()=>
                    #owner #function::<#generics>(cohort, callers_threads, __result_each, #(#arguments),*) #wait);
                twins.extend(self.twin(flavour, &flavour.method(name), quote!(&self,), body.map(|_| call)));
            }
            twins
        });
        twins.into_iter().collect()
    }

    fn twin(
        &self,
        flavour: Flavour,
        name: &Ident,
        receiver: TokenStream,
        body: Option<TokenStream>,
    ) -> TokenStream {
        let (runtime, head, mut generics) =
            (runtime(), &self.head, self.signature.generics.clone());
        let parameters = self.signature.inputs.iter().enumerate().map(|(at, input)| {
            let ty = match parameter_type(input) {
                Type::Reference(reference) => reference.elem.to_token_stream(),
                Type::ImplTrait(bounds) => quote!(#bounds + ::core::marker::Copy),
                ty => {
                    require_copy(ty, &mut generics);
                    ty.to_token_stream()
                }
            };
            let argument = argument(at);
            quote!(#argument: #runtime::PerThread<#ty>)
        });
        let parameters: Vec<_> = parameters.collect();
        let result = match &self.signature.output {
            ReturnType::Default => quote!(()),
            ReturnType::Type(_, ty) => ty.to_token_stream(),
        };
        let is_async = flavour.wait().map(|_| quote!(async));
        let inline = body.as_ref().map(|_| quote!(#[inline(always)]));
        let (bounds, body) =
            (&generics.where_clause, body.map_or(quote!(;), |body| quote!({ #body })));
        quote_spanned! {Span::mixed_site()=>
            #inline #head #is_async fn #name #generics(
                #receiver
                cohort: #runtime::Cohort<impl #runtime::Demand>,
                callers_threads: &mut #runtime::ThreadSet,
                __result_each: #runtime::PerThread<#result>,
                #(#parameters),*
            ) #bounds #body
        }
    }
}

fn argument(at: usize) -> Ident {
    format_ident!("argument{at}", span = Span::mixed_site())
}

/// Every value is `Copy`, but a function that only moves its own need not have said so.
fn require_copy(ty: &Type, generics: &mut syn::Generics) {
    match ty {
        Type::Tuple(tuple) => tuple.elems.iter().for_each(|item| require_copy(item, generics)),
        Type::Array(array) => require_copy(&array.elem, generics),
        Type::Path(path) if path.path.get_ident().is_some() => {
            generics.make_where_clause().predicates.push(parse_quote!(#ty: ::core::marker::Copy));
        }
        _ => {}
    }
}
