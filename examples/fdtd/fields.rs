//! The electric and the magnetic field, and their time step.

use stf_core::prelude::*;
use stf_core::{Kernel, Partitioner, Work};

/// The speed of light, times the time step, over the spacing. Up to 1 / sqrt(3) is stable.
const COURANT: f64 = 0.5;

type Vector = [f64; 3];

/// By differences with the neighbours that lie `towards` +1 or -1.
#[device]
fn curl(field: View<Vector, 3>, i: Point<3>, towards: i64) -> Vector {
    let (here, sign) = (field[i], towards as f64);
    let x = field[i.offset([towards, 0, 0])];
    let y = field[i.offset([0, towards, 0])];
    let z = field[i.offset([0, 0, towards])];
    [
        sign * (y[2] - here[2] - z[1] + here[1]),
        sign * (z[0] - here[0] - x[2] + here[2]),
        sign * (x[1] - here[1] - y[0] + here[0]),
    ]
}

#[device]
fn advanced(own: Vector, other: View<Vector, 3>, i: Point<3>, towards: i64) -> Vector {
    let (change, factor) = (curl(other, i, towards), -COURANT * towards as f64);
    [own[0] + factor * change[0], own[1] + factor * change[1], own[2] + factor * change[2]]
}

/// The magnetic field looks towards +1, and the electric one towards -1.
#[kernel]
fn advance(i: Point<3>, towards: i64, other: View<Vector, 3>, own: ViewMut<Vector, 3>) {
    own[i] = advanced(own[i], other, i, towards);
}

/// A round pulse in the middle of the box, and nothing on its walls.
#[kernel]
fn excite(i: Point<3>, e: ViewMut<Vector, 3>, h: ViewMut<Vector, 3>) {
    let (at, middle) = (i.coords(), (e.extents()[0] - 1) as f64 / 2.0);
    let mut square = 0.0;
    for axis in 0..3 {
        let distance = (at[axis] as f64 - middle) / middle;
        square += distance * distance;
    }
    let height = (1.0 - 4.0 * square).max(0.0);
    e[i] = [0.0, 0.5 * height, height];
    h[i] = [0.0; 3];
}

/// With the magnetic field half a step before and after, the scheme conserves this exactly.
#[kernel]
fn add_energy(
    i: Point<3>,
    e: View<Vector, 3>,
    h: View<Vector, 3>,
    electric: Reduce<op::Add, f64>,
    magnetic: Reduce<op::Add, f64>,
) {
    let later = advanced(h[i], e, i, 1);
    for axis in 0..3 {
        electric.combine(0.5 * e[i][axis] * e[i][axis]);
        magnetic.combine(0.5 * h[i][axis] * later[axis]);
    }
}

pub struct Fields<'a> {
    flow: &'a Flow,
    pub e: Data<Vector, 3>,
    pub h: Data<Vector, 3>,
    /// How the devices share them.
    slabs: Partitioner,
}

impl<'a> Fields<'a> {
    /// A box of that `size`, whose `axis` is dealt out among all devices.
    pub fn new(flow: &'a Flow, size: usize, axis: usize) -> stf_core::Result<Self> {
        let [e, h] = ["e", "h"].map(|name| flow.unwritten([size; 3]).named(name));
        let fields = Self { flow, e, h, slabs: Partitioner::blocked().along(axis) };
        fields.submit(fields.e.shape(), excite(fields.e.write(), fields.h.write()))?;
        Ok(fields)
    }

    fn submit<K: Kernel<Thread = Point<3>>>(
        &self,
        shape: Shape<3>,
        work: Work<K>,
    ) -> stf_core::Result<()> {
        self.flow
            .parallel_for(shape, work.on(self.flow.all_devices()).partitioned(self.slabs))
            .map(drop)
    }

    fn cells(&self) -> Shape<3> {
        Shape::new(self.e.extents().map(|points| points - 1))
    }

    pub fn step(&self) -> stf_core::Result<()> {
        let Self { e, h, .. } = self;
        self.submit(self.cells(), advance(1, e, h.rw()))?;
        self.submit(e.shape().inner(1), advance(-1, h, e.rw()))
    }

    /// The electric and the magnetic energy.
    pub fn energy(&self) -> stf_core::Result<[f64; 2]> {
        let Self { flow, e, h, .. } = self;
        let [electric, magnetic] = [flow.scalar(), flow.scalar()];
        self.submit(self.cells(), add_energy(e, h, electric.write(), magnetic.write()))?;
        Ok([flow.wait(&electric)?, flow.wait(&magnetic)?])
    }
}
