//! Following light backwards, from the camera to a lamp or the sky.

use std::f32::consts::TAU;

use stf_core::prelude::*;
use stf_kernels::{Mat3, Vec2, random};

use crate::scene::{Hit, Material, Ray, Scene, Vec3};

/// A path that has found no light by then counts as black.
const MOST_BOUNCES: u32 = 32;

#[derive(Clone, Copy, Element)]
#[repr(C)]
pub struct Camera {
    position: Vec3,
    /// It takes a column, a row and 1 to the direction of that place in the picture.
    directions: Mat3<f32>,
}

impl Camera {
    pub fn new(position: Vec3, target: Vec3, [rows, columns]: [usize; 2]) -> Self {
        let ahead = (target - position).normalize();
        let right = ahead.cross(Vec3::Y).normalize() / columns as f32;
        let down = ahead.cross(right);
        let corner = 1.1 * ahead - 0.5 * (columns as f32 * right + rows as f32 * down);
        Self { position, directions: Mat3::from_cols(right, down, corner) }
    }
}

/// A pixel's own sequence of random numbers, which makes its colour the same wherever it is computed.
#[device]
#[derive(Clone, Copy)]
struct Dice {
    seed: u64,
    throws: u64,
}

#[device]
impl Dice {
    /// Two numbers in `0.0..1.0`.
    fn throw(&mut self) -> Vec2<f32> {
        self.throws += 1;
        random(self.seed, self.throws)
    }
}

/// Takes points that are spread evenly over the unit square to directions that are spread evenly.
#[device]
fn on_sphere(square: Vec2<f32>) -> Vec3 {
    let (z, (sine, cosine)) = (1.0 - 2.0 * square.x, (TAU * square.y).sin_cos());
    ((1.0 - z * z).sqrt() * Vec2::new(cosine, sine)).extend(z)
}

/// The direction on the other side of the glass, or `None` if the light is reflected. That happens by
/// Schlick's approximation, for a `chance` in `0.0..1.0`.
#[device]
fn refract(direction: Vec3, hit: &Hit, index: f32, chance: f32) -> Option<Vec3> {
    let ratio = if hit.is_inside { index } else { index.recip() };
    let cosine = -direction.dot(hit.normal);
    let along_surface = ratio * (direction + cosine * hit.normal);
    let squared = 1.0 - along_surface.length_squared();
    let across = (squared > 0.0).then(|| squared.sqrt())?;
    let head_on = ((index - 1.0) / (index + 1.0)).powi(2);
    let in_air = if hit.is_inside { across } else { cosine };
    let reflectance = head_on + (1.0 - head_on) * (1.0 - in_air).powi(5);
    (chance >= reflectance).then_some(along_surface - across * hit.normal)
}

/// The light that arrives against `ray`, by one random path.
#[device]
fn follow(scene: &Scene, mut ray: Ray, dice: &mut Dice) -> Vec3 {
    let mut filter = Vec3::ONE;
    for _ in 0..MOST_BOUNCES {
        let Some(hit) = scene.first_hit(ray) else {
            return filter * scene.sky(ray.direction);
        };
        let (chance, mirrored) = (dice.throw(), ray.direction.reflect(hit.normal));
        let (colour, direction) = match hit.material {
            Material::Lamp(light) => return filter * light,
            // This gives Lambert's cosine law. The sum must not be 0, so the normal is a little longer.
            Material::Matte(colour) => (colour, 1.0001 * hit.normal + on_sphere(chance)),
            Material::Metal { colour, roughness } => {
                let blurred = mirrored + roughness * on_sphere(chance);
                (colour, if blurred.dot(hit.normal) > 0.0 { blurred } else { mirrored })
            }
            Material::Glass { index } => {
                (Vec3::ONE, refract(ray.direction, &hit, index, chance.x).unwrap_or(mirrored))
            }
        };
        filter *= colour;
        ray = Ray { origin: hit.point, direction: direction.normalize() };
    }
    Vec3::ZERO
}

/// The mean of some paths through a pixel.
#[device]
pub fn pixel(scene: &Scene, camera: &Camera, samples: u32, [row, column]: [i64; 2]) -> Vec3 {
    let mut dice = Dice { seed: (row << 32 | column) as u64, throws: 0 };
    let corner = Vec2::new(column, row).map(|it| it as f32);
    let total = (0..samples)
        .map(|_| {
            let direction = (camera.directions * (corner + dice.throw()).extend(1.0)).normalize();
            follow(scene, Ray { origin: camera.position, direction }, &mut dice)
        })
        .fold(Vec3::ZERO, |sum, light| sum + light);
    total / samples as f32
}

#[kernel]
pub fn trace(i: Point<2>, scene: Scene, camera: Camera, samples: u32, picture: ViewMut<Vec3, 2>) {
    picture[i] = pixel(&scene, &camera, samples, i.coords());
}
