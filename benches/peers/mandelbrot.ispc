// As in stf/simd/maths.rs. Each call takes one row.

export void mandelbrot(uniform int image[], uniform int row, uniform int side) {
    foreach (column = 0 ... side) {
        float re = -2 + column * (3.f / side), im = -1 + row * (2.f / side);
        float x = re, y = im;
        int turns = 0;
        while (turns < 256 && x * x + y * y <= 4) {
            float next = re + (x * x - y * y);
            y = im + 2 * x * y;
            x = next;
            turns++;
        }
        image[row * side + column] = turns;
    }
}
