//! The scheme of the `fdtd` example, with an array and a kernel for each component of each field.

use stf_core::prelude::*;

type Component = Data<f64, 3>;

/// One term of a curl: a component's difference with its neighbour.
#[derive(Bundle, Clone, Copy)]
struct Difference {
    of: View<f64, 3>,
    towards: [i64; 3],
}

#[kernel]
fn advance_component(i: Point<3>, plus: Difference, minus: Difference, own: ViewMut<f64, 3>) {
    let first = plus.of[i.offset(plus.towards)] - plus.of[i];
    own[i] -= 0.5 * (first - (minus.of[i.offset(minus.towards)] - minus.of[i]));
}

/// The magnetic field looks towards +1, and the electric one towards -1.
pub fn step(flow: &Flow, [e, h]: &[[Component; 3]; 2]) -> stf_core::Result<()> {
    let cells = Shape::new(e[0].extents().map(|points| points - 1));
    for (own, other, shape, distance) in [(h, e, cells, 1), (e, h, e[0].shape().inner(1), -1)] {
        let difference = |of: usize, along: usize| {
            Difference::bundle(
                &other[of % 3],
                std::array::from_fn(|axis| if axis == along % 3 { distance } else { 0 }),
            )
        };
        for (axis, own) in own.iter().enumerate() {
            let work = advance_component(
                difference(axis + 2, axis + 1),
                difference(axis + 1, axis + 2),
                own.rw(),
            );
            flow.parallel_for(shape, work)?;
        }
    }
    Ok(())
}
