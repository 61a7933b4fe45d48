//! A time step of the shallow-water equations on a periodic grid, by finite volumes with Rusanov's fluxes.
//! It is fifteen kernels, each of which computes one field.

use stf_core::prelude::*;

pub type Field = Data<f64, 2>;

const GRAVITY: f64 = 9.81;

/// The time step over the spacing. It is stable while no wave is faster than 1 / (2 * RATIO).
const RATIO: f64 = 0.08;

/// What is conserved: the depth, and that times the velocity along each axis.
pub struct Water {
    pub depth: Field,
    pub momenta: [Field; 2],
}

/// The fields within a step. Made while a plan is recorded, they are its temporaries.
pub struct Intermediates {
    velocities: [Field; 2],
    wave_speed: Field,
    pressure: Field,
    /// These and the fluxes are at the face between a cell and the next one along each axis.
    face_speeds: [Field; 2],
    /// For the depth and for each momentum.
    fluxes: [[Field; 2]; 3],
}

/// A round hump of water, in a steady current.
#[kernel]
fn start(i: Point<2>, depth: ViewMut<f64, 2>, down: ViewMut<f64, 2>, across: ViewMut<f64, 2>) {
    let ([row, column], [rows, columns]) = (i.coords(), depth.extents());
    let (y, x) = (row as f64 / rows as f64 - 0.3, column as f64 / columns as f64 - 0.6);
    depth[i] = 1.0 + 0.5 * (-100.0 * (x * x + y * y)).exp();
    down[i] = 0.2 * depth[i];
    across[i] = -0.4 * depth[i];
}

#[kernel]
fn velocity(i: Point<2>, momentum: View<f64, 2>, depth: View<f64, 2>, out: ViewMut<f64, 2>) {
    out[i] = momentum[i] / depth[i];
}

#[kernel]
fn wave_speed(i: Point<2>, depth: View<f64, 2>, out: ViewMut<f64, 2>) {
    out[i] = (GRAVITY * depth[i]).sqrt();
}

#[kernel]
fn pressure(i: Point<2>, depth: View<f64, 2>, out: ViewMut<f64, 2>) {
    out[i] = 0.5 * GRAVITY * depth[i] * depth[i];
}

/// The fastest signal on either side of the face that lies `towards` the next cell.
#[kernel]
fn face_speed(
    i: Point<2>,
    towards: [i64; 2],
    velocity: View<f64, 2>,
    wave: View<f64, 2>,
    out: ViewMut<f64, 2>,
) {
    let next = i.offset(towards);
    out[i] = (velocity[i].abs() + wave[i]).max(velocity[next].abs() + wave[next]);
}

/// The faces along one axis.
#[derive(Bundle, Clone, Copy)]
struct Faces {
    towards: [i64; 2],
    velocity: View<f64, 2>,
    speed: View<f64, 2>,
}

#[device]
impl Faces {
    /// How much of a conserved `amount` the water carries through the face after cell `i`.
    fn carried(self, i: Point<2>, amount: View<f64, 2>) -> f64 {
        let next = i.offset(self.towards);
        let mean = amount[i] * self.velocity[i] + amount[next] * self.velocity[next];
        0.5 * (mean - self.speed[i] * (amount[next] - amount[i]))
    }
}

#[kernel]
fn flux(i: Point<2>, faces: Faces, amount: View<f64, 2>, out: ViewMut<f64, 2>) {
    out[i] = faces.carried(i, amount);
}

/// For the momentum along the axis of the faces, which the pressure drives too.
#[kernel]
fn driven_flux(
    i: Point<2>,
    faces: Faces,
    momentum: View<f64, 2>,
    pressure: View<f64, 2>,
    out: ViewMut<f64, 2>,
) {
    out[i] = faces.carried(i, momentum) + 0.5 * (pressure[i] + pressure[i.offset(faces.towards)]);
}

#[kernel]
fn update(i: Point<2>, down: View<f64, 2>, across: View<f64, 2>, amount: ViewMut<f64, 2>) {
    amount[i] -=
        RATIO * (down[i] - down[i.offset([-1, 0])] + across[i] - across[i.offset([0, -1])]);
}

impl Intermediates {
    pub fn new(flow: &Flow, shape: Shape<2>) -> Self {
        let field = |name: &str| flow.unwritten(shape).named(name.to_owned());
        let pair = |name: &str| ["down", "across"].map(|axis| field(&format!("{name}_{axis}")));
        Self {
            velocities: pair("velocity"),
            wave_speed: field("wave_speed"),
            pressure: field("pressure"),
            face_speeds: pair("face_speed"),
            fluxes: ["depth_flux", "down_flux", "across_flux"].map(pair),
        }
    }
}

impl Water {
    pub fn new(flow: &Flow, size: usize) -> stf_core::Result<Self> {
        let [depth, down, across] =
            ["depth", "down", "across"].map(|name| flow.unwritten([size; 2]).named(name));
        flow.parallel_for(depth.shape(), start(depth.write(), down.write(), across.write()))?;
        Ok(Self { depth, momenta: [down, across] })
    }

    pub fn conserved(&self) -> [&Field; 3] {
        [&self.depth, &self.momenta[0], &self.momenta[1]]
    }

    pub fn step(&self, flow: &Flow, within: &Intermediates) -> stf_core::Result<()> {
        let (all, depth) = (self.depth.shape(), &self.depth);
        flow.parallel_for(all, wave_speed(depth, within.wave_speed.write()))?;
        flow.parallel_for(all, pressure(depth, within.pressure.write()))?;
        for (axis, towards) in [[1, 0], [0, 1]].into_iter().enumerate() {
            let (along, speed) = (&within.velocities[axis], &within.face_speeds[axis]);
            flow.parallel_for(all, velocity(&self.momenta[axis], depth, along.write()))?;
            let wave = within.wave_speed.periodic();
            flow.parallel_for(all, face_speed(towards, along.periodic(), wave, speed.write()))?;
            let faces = Faces::bundle(towards, along.periodic(), speed);
            for (at, (amount, fluxes)) in
                self.conserved().into_iter().zip(&within.fluxes).enumerate()
            {
                let (amount, out) = (amount.periodic(), fluxes[axis].write());
                if at == 1 + axis {
                    flow.parallel_for(
                        all,
                        driven_flux(&faces, amount, within.pressure.periodic(), out),
                    )?;
                } else {
                    flow.parallel_for(all, flux(&faces, amount, out))?;
                }
            }
        }
        for (amount, [down, across]) in self.conserved().into_iter().zip(&within.fluxes) {
            flow.parallel_for(all, update(down.periodic(), across.periodic(), amount.rw()))?;
        }
        Ok(())
    }
}
