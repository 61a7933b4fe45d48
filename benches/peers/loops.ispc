// As in stf/simd/loops.rs. Each call takes one row, or a share of the bodies.

export void convolve(const uniform float image[], const uniform float weights[], uniform int taps,
                     uniform float out[], uniform int y, uniform int side) {
    foreach (x = 0 ... side) {
        float sum = 0;
        for (uniform int row = 0; row < taps; row++)
            for (uniform int column = 0; column < taps; column++)
                sum += weights[row * taps + column] * image[(y + row) * (side + taps - 1) + column + x];
        out[y * side + x] = sum;
    }
}

// `fields` has x, y, z and the mass, and `pull` the three axes.
export void attract(const uniform float fields[], uniform int bodies, uniform float pull[], uniform int first,
                    uniform int end) {
    const uniform float *uniform x = fields, *uniform y = fields + bodies, *uniform z = fields + 2 * bodies,
                        *uniform mass = fields + 3 * bodies;
    foreach (i = first ... end) {
        float ax = 0, ay = 0, az = 0;
        for (uniform int other = 0; other < bodies; other++) {
            float dx = x[other] - x[i], dy = y[other] - y[i], dz = z[other] - z[i];
            float square = dx * dx + dy * dy + dz * dz + 1;
            float strength = mass[other] / (square * sqrt(square));
            ax += strength * dx;
            ay += strength * dy;
            az += strength * dz;
        }
        pull[i] = ax;
        pull[bodies + i] = ay;
        pull[2 * bodies + i] = az;
    }
}
