// As in stf/simd/maths.rs. Each call takes a share of the options.

// The cumulative normal distribution.
static inline float cnd(float d) {
    float k = 1 / (1 + 0.2316419f * abs(d));
    float series = 0.31938153f + k * (-0.35656378f + k * (1.7814779f + k * (-1.821256f + k * 1.3302745f)));
    float tail = 0.39894228f * exp(-0.5f * d * d) * k * series;
    return d > 0 ? 1 - tail : tail;
}

export void black_scholes(const uniform float spot[], const uniform float strike[], const uniform float years[],
                          uniform float call[], uniform int first, uniform int end) {
    foreach (i = first ... end) {
        float d1 = (log(spot[i] / strike[i]) + 0.065f * years[i]) / (0.3f * sqrt(years[i]));
        call[i] = spot[i] * cnd(d1) - strike[i] * exp(-0.02f * years[i]) * cnd(d1 - 0.3f * sqrt(years[i]));
    }
}
