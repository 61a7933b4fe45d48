//! What there is to see: spheres, their materials and the sky.

use stf_core::prelude::*;

pub type Vec3 = stf_kernels::Vec3<f32>;

/// A ray ignores what is nearer than this, so that rounding cannot make it hit the surface that it leaves.
const NEAREST: f32 = 1e-3;

#[device]
#[derive(Clone, Copy)]
pub struct Ray {
    pub origin: Vec3,
    /// Its length is 1.
    pub direction: Vec3,
}

#[derive(Clone, Copy, Element)]
#[repr(u8)]
pub enum Material {
    Matte(Vec3),
    Metal { colour: Vec3, roughness: f32 },
    Glass { index: f32 },
    Lamp(Vec3),
}

#[derive(Clone, Copy, Element)]
#[repr(C)]
pub struct Sphere {
    centre: Vec3,
    radius: f32,
    /// An index into the scene's materials.
    material: u8,
}

#[device]
impl Sphere {
    /// How far the ray goes until it meets the surface, from either side.
    fn distance(&self, ray: Ray) -> Option<f32> {
        let to_centre = self.centre - ray.origin;
        let middle = to_centre.dot(ray.direction);
        let miss = to_centre - middle * ray.direction;
        let squared = self.radius * self.radius - miss.length_squared();
        let half_chord = (squared > 0.0).then(|| squared.sqrt())?;
        [middle - half_chord, middle + half_chord].into_iter().find(|&it| it > NEAREST)
    }
}

#[device]
#[derive(Clone, Copy)]
pub struct Hit {
    pub point: Vec3,
    /// It points to the side that the ray came from.
    pub normal: Vec3,
    pub is_inside: bool,
    pub material: Material,
}

#[derive(Clone, Copy, Element)]
#[repr(C)]
pub struct Scene {
    spheres: [Sphere; 9],
    materials: [Material; 7],
    horizon: Vec3,
    zenith: Vec3,
}

#[device]
impl Scene {
    pub fn first_hit(&self, ray: Ray) -> Option<Hit> {
        let (distance, sphere) = self
            .spheres
            .iter()
            .filter_map(|sphere| Some((sphere.distance(ray)?, *sphere)))
            .reduce(|nearest, other| if other.0 < nearest.0 { other } else { nearest })?;
        let point = ray.origin + distance * ray.direction;
        let outwards = (point - sphere.centre).normalize();
        let is_inside = outwards.dot(ray.direction) > 0.0;
        let normal = if is_inside { -outwards } else { outwards };
        Some(Hit { point, normal, is_inside, material: self.materials[sphere.material as usize] })
    }

    pub fn sky(&self, direction: Vec3) -> Vec3 {
        self.horizon.lerp(self.zenith, direction.y.max(0.0).sqrt())
    }
}

impl Scene {
    pub fn still_life() -> Self {
        let materials = [
            Material::Matte(Vec3::new(0.55, 0.55, 0.5)),
            Material::Matte(Vec3::new(0.75, 0.15, 0.1)),
            Material::Glass { index: 1.5 },
            Material::Metal { colour: Vec3::splat(0.9), roughness: 0.0 },
            Material::Metal { colour: Vec3::new(0.9, 0.65, 0.25), roughness: 0.3 },
            Material::Matte(Vec3::new(0.1, 0.3, 0.7)),
            Material::Lamp(Vec3::new(6.0, 4.5, 2.5)),
        ];
        let ground = Sphere { centre: -200.0 * Vec3::Y, radius: 200.0, material: 0 };
        let resting = |x, z, radius, material| {
            let up = (Vec3::new(x, 0.0, z) - ground.centre).normalize();
            Sphere { centre: ground.centre + (ground.radius + radius) * up, radius, material }
        };
        let spheres = [
            ground,
            resting(-2.2, -0.3, 1.0, 1),
            resting(0.0, 0.3, 1.0, 2),
            resting(2.2, -0.5, 1.0, 3),
            resting(-1.3, 1.8, 0.45, 4),
            resting(1.4, 1.9, 0.4, 5),
            resting(-2.6, 1.5, 0.3, 6),
            resting(2.6, 1.4, 0.3, 2),
            resting(-0.9, -3.0, 0.7, 5),
        ];
        let (horizon, zenith) = (Vec3::new(0.9, 0.85, 0.8), Vec3::new(0.2, 0.4, 0.8));
        Self { spheres, materials, horizon, zenith }
    }

    /// The same shapes in a "white furnace": nothing absorbs light, and all that shines has a brightness
    /// of 1. Every pixel then has that brightness too, unless the tracer loses or invents light.
    pub fn in_furnace(self) -> Self {
        let materials = self.materials.map(|material| match material {
            Material::Matte(_) => Material::Matte(Vec3::ONE),
            Material::Metal { roughness, .. } => Material::Metal { colour: Vec3::ONE, roughness },
            Material::Glass { .. } => material,
            Material::Lamp(_) => Material::Lamp(Vec3::ONE),
        });
        Self { materials, horizon: Vec3::ONE, zenith: Vec3::ONE, ..self }
    }
}
