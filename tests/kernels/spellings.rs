//! The benchmarks' pairs of spellings agree. `scripts/test-cuda` reads what the compiler made of them.

#[path = "../../benches/stf/simd/spellings.rs"]
mod kernels;

use kernels::*;

use crate::common::{everywhere, output};

#[test]
fn everyday_rust_gives_the_results_of_its_spelled_out_form() {
    everywhere(|flow| {
        let values =
            |period: usize, len| Vec::from_iter((0..len).map(|at| (at % period) as f32 / 8.0));
        let (x, y) = (&flow.data(values(31, 900)), &flow.data(values(29, 900)));
        macro_rules! agree {
            ($($natural:ident $written_out:ident),*) => {$(
                let found = output(flow, 900, |out| flow.parallel_for(900, $natural(x, y, out.write())))?;
                let expected = output(flow, 900, |out| flow.parallel_for(900, $written_out(x, y, out.write())))?;
                assert_eq!(found, expected, stringify!($natural));
            )*};
        }
        agree!(by_operators without_operators, by_enums without_enums);
        agree!(by_iterators without_iterators, by_closures without_closures);

        let (x, weights) = (&flow.array([30, 30], values(31, 900))?, &flow.data(values(7, 30)));
        let [found, expected] = [(); 2].map(|()| flow.unwritten([30, 30]));
        flow.parallel_for(30, by_zipping(x, weights, found.write()))?;
        flow.parallel_for(30, without_zipping(x, weights, expected.write()))?;
        assert_eq!(flow.take(found)?, flow.take(expected)?);
        Ok(())
    });
}
