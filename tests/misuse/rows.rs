use stf_core::prelude::*;

#[kernel]
fn another_row(i: Point, y: RowsMut<f32, 2>) {
    y.row(i.offset(1))[0] = 1.0;
}

#[kernel]
fn wrong_rank(i: Point, y: RowsMut<f32, 3>) {
    y.row(i)[0] = 1.0;
}

#[kernel]
fn whole_array(i: Point, y: RowsMut<f32, 2>) {
    y[[i.index(), 0]] = 1.0;
}

#[kernel]
fn not_mutable(_: Point) {
    let matrix = [[0; 2]; 2];
    matrix[0][1] = 1;
}

fn main() {}
