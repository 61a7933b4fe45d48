//! Makes the code in the README and the manual run as documentation tests.

#![cfg(doctest)]

macro_rules! pages {
    ($($name:ident $path:literal)*) => {$(
        #[doc = include_str!(concat!("../", $path))]
        mod $name {}
    )*};
}
pages! {
    readme "README.md"
    contributing "CONTRIBUTING.md"
    tutorial "docs/tutorial.md"
    recipes "docs/recipes.md"
    making_it_fast "docs/making-it-fast.md"
    from_cudastf "docs/from-cudastf.md"
    check_mode "docs/check-mode.md"
    tasks "docs/tasks.md"
    regions "docs/regions.md"
    devices "docs/devices.md"
    interop "docs/interop.md"
    plans "docs/plans.md"
    optimiser "docs/optimiser.md"
    queues "docs/queues.md"
    threads "docs/threads.md"
    distributed "docs/distributed.md"
    one_sided "docs/one-sided.md"
    diagnostics "docs/diagnostics.md"
    kernel_language "docs/kernel-language.md"
    numbers "docs/numbers.md"
    views "docs/views.md"
    vectors "docs/vectors.md"
    maths "docs/maths.md"
    hierarchies "docs/hierarchies.md"
    library "docs/library.md"
    cuda "docs/cuda.md"
    examples "docs/examples.md"
    performance "docs/performance.md"
    architecture "docs/architecture.md"
    compatibility "docs/compatibility.md"
}
