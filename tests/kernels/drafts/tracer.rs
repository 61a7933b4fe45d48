//! A path tracer, written as one would in Rust.
use std::ops::{Add, Mul, Sub};

use stf_core::prelude::*;

use crate::common::everywhere;

#[derive(Clone, Copy, Element)]
#[repr(C)]
struct Vec3 {
    x: f32,
    y: f32,
    z: f32,
}
#[device]
impl Add for Vec3 {
    type Output = Vec3;
    fn add(self, o: Vec3) -> Vec3 {
        Vec3 { x: self.x + o.x, y: self.y + o.y, z: self.z + o.z }
    }
}
#[device]
impl Sub for Vec3 {
    type Output = Vec3;
    fn sub(self, o: Vec3) -> Vec3 {
        Vec3 { x: self.x - o.x, y: self.y - o.y, z: self.z - o.z }
    }
}
#[device]
impl Mul<f32> for Vec3 {
    type Output = Vec3;
    fn mul(self, s: f32) -> Vec3 {
        Vec3 { x: self.x * s, y: self.y * s, z: self.z * s }
    }
}
#[device]
impl Vec3 {
    const ZERO: Vec3 = Vec3 { x: 0.0, y: 0.0, z: 0.0 };
    fn dot(self, o: Vec3) -> f32 {
        self.x * o.x + self.y * o.y + self.z * o.z
    }
}
#[derive(Clone, Copy, Element)]
#[repr(C)]
enum Material {
    Diffuse(Vec3),
    Metal(Vec3, f32),
    Glass(f32),
}
#[derive(Clone, Copy, Element)]
#[repr(C)]
struct Sphere {
    centre: Vec3,
    radius: f32,
    material: Material,
}
#[device]
#[derive(Clone, Copy)]
struct Hit {
    t: f32,
    normal: Vec3,
}
#[device]
impl Sphere {
    fn hit(&self, o: Vec3, d: Vec3) -> Option<Hit> {
        let oc = o - self.centre;
        let b = oc.dot(d);
        let disc = b * b - oc.dot(oc) + self.radius * self.radius;
        if disc < 0.0 {
            return None;
        }
        let t = -b - disc.sqrt();
        Some(Hit { t, normal: (o + d * t - self.centre) * (1.0 / self.radius) })
    }
}
#[device]
fn reflect(d: Vec3, n: Vec3) -> Vec3 {
    d - n * (2.0 * d.dot(n))
}
#[kernel]
fn render(i: Point<2>, scene: View<Sphere>, image: ViewMut<Vec3, 2>) {
    let mut colour = Vec3::ZERO;
    for sphere in scene {
        if let Some(hit) = sphere.hit(Vec3::ZERO, Vec3 { x: 0.0, y: 0.0, z: 1.0 }) {
            match sphere.material {
                Material::Diffuse(albedo) => colour = colour + albedo,
                Material::Metal(albedo, _) => colour = reflect(albedo, hit.normal),
                Material::Glass(_) => {}
            }
        }
    }
    image[i] = colour;
}

#[test]
fn the_spheres_that_a_ray_hits_colour_it() {
    everywhere(|flow| {
        let vector = |x, y, z| Vec3 { x, y, z };
        let sphere = |x, material| Sphere { centre: vector(x, 0.0, 10.0), radius: 5.0, material };
        let scene = flow.data(vec![
            sphere(0.0, Material::Diffuse(vector(9.0, 9.0, 9.0))),
            sphere(3.0, Material::Metal(vector(1.0, 2.0, 0.5), 0.1)),
            sphere(0.0, Material::Glass(1.5)),
            sphere(6.0, Material::Diffuse(vector(7.0, 7.0, 7.0))),
            sphere(-1.0, Material::Diffuse(vector(0.25, 0.5, 1.0))),
        ]);
        let image = flow.unwritten([2, 3]);
        flow.parallel_for(image.shape(), render(&scene, image.write()))?;
        // The metal is hit at z = 6, where its normal is (-0.6, 0, -0.8).
        let expected = [1.0 - 1.2 + 0.25, 2.0 + 0.5, 0.5 - 1.6 + 1.0];
        for Vec3 { x, y, z } in flow.take(image)? {
            assert!(
                [x, y, z].iter().zip(expected).all(|(found, it)| (found - it).abs() < 1e-6),
                "{x} {y} {z}"
            );
        }
        Ok(())
    });
}
