use stf_core::prelude::*;

#[kernel]
fn view(_: Point, x: View<f32>) {
    println!("{x:?}");
}

#[derive(Clone, Copy, Element)]
#[repr(C)]
struct Silent(f32);

#[kernel]
fn without_debug(i: Point, x: View<Silent>) {
    println!("{:?}", x[i]);
}

#[kernel]
fn too_few(i: Point) {
    println!("{i} {}");
}

#[kernel]
fn too_many(i: Point) {
    panic!("at {}", i, 2);
}

#[kernel]
fn unknown_name(_: Point) {
    eprintln!("{missing}");
}

#[kernel]
fn no_literal(i: Point) {
    println!(i);
}

#[kernel]
fn other_macro(i: Point) {
    dbg!(i);
}

#[kernel]
fn host_call(_: Point) {
    println!("{}", host_code());
}

fn host_code() -> u32 {
    0
}

#[kernel]
fn bad_width(i: Point, width: f32) {
    println!("{i:width$}");
}

#[kernel]
fn hidden_view(i: Point, x: View<f32>) {
    assert!(x[i] > 0.0, "{:?}", (i, x));
}

fn main() {}
