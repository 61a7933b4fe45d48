// Times the kernels in ISPC on OpenMP's threads. Command line: PEER WORKLOAD.
#include <cmath>
#include "bench.h"

extern "C" void black_scholes(const float*, const float*, const float*, float*, int first, int end);
extern "C" void mandelbrot(int* image, int row, int side);
extern "C" void convolve(const float* image, const float* weights, int taps, float* out, int row, int side);
extern "C" void attract(const float* fields, int bodies, float* pull, int first, int end);

static double cnd(double d) { return 0.5 * std::erfc(-d / std::sqrt(2.0)); }
static double in_us(double seconds) { return 1e6 * seconds; }

static void price_options() {
  constexpr int options = 1 << 22, share = 1 << 13;
  std::vector<float> spot(options), strike(options), years(options), call(options);
  for (int i = 0; i < options; i++) {
    spot[i] = 5 + 0.1f * noise(i);
    strike[i] = 1 + 0.4f * noise(options + i);
    years[i] = 0.25f + 0.04f * noise(2 * options + i);
  }
  auto run = [&] {
#pragma omp parallel for
    for (int first = 0; first < options; first += share)
      black_scholes(spot.data(), strike.data(), years.data(), call.data(), first, first + share);
  };
  report("black-scholes", repeat(9, [&] { return seconds(run); }), "us", in_us);
  for (int i = 0; i < options; i += 61) {
    double spread = 0.3 * std::sqrt(years[i]), d1 = (std::log(spot[i] / strike[i]) + 0.065 * years[i]) / spread;
    double price = spot[i] * cnd(d1) - strike[i] * std::exp(-0.02 * years[i]) * cnd(d1 - spread);
    require(std::abs(call[i] - price) < 1e-4, "a price is wrong");
  }
}

static void draw_mandelbrot() {
  constexpr int side = 1024;
  std::vector<int> image(side * side);
  auto run = [&] {
#pragma omp parallel for schedule(dynamic, 2)
    for (int row = 0; row < side; row++) mandelbrot(image.data(), row, side);
  };
  report("mandelbrot", repeat(9, [&] { return seconds(run); }), "us", in_us);
  u64 sum = FOLD_SEED;
  for (int turns : image) sum = fold(sum, turns);
  checksum_row("mandelbrot", sum);
}

static std::vector<float> noisy(int len) {
  std::vector<float> values(len);
  for (int i = 0; i < len; i++) values[i] = noise(i);
  return values;
}

static void filter_image() {
  constexpr int side = 1024, taps = 7;
  std::vector<float> image = noisy((side + taps - 1) * (side + taps - 1)), weights = noisy(taps * taps), out(side * side);
  auto run = [&] {
#pragma omp parallel for
    for (int row = 0; row < side; row++) convolve(image.data(), weights.data(), taps, out.data(), row, side);
  };
  report("convolution", repeat(9, [&] { return seconds([&] { run(), run(); }) / 2; }), "us", in_us);
  u64 sum = FOLD_SEED;
  for (float pixel : out) sum = fold(sum, u64(pixel));
  checksum_row("convolution", sum);
}

static void pull_bodies() {
  constexpr int bodies = 4096, share = 128;
  std::vector<float> fields = noisy(4 * bodies), pull(3 * bodies);
  auto run = [&] {
#pragma omp parallel for
    for (int first = 0; first < bodies; first += share) attract(fields.data(), bodies, pull.data(), first, first + share);
  };
  report("n-body", repeat(9, [&] { return seconds(run); }), "us", in_us);
  for (int body = 0; body < bodies; body += 61) {
    double sum = 0;
    for (int other = 0; other < bodies; other++) {
      auto along = [&](int axis) { return double(fields[axis * bodies + other] - fields[axis * bodies + body]); };
      double square = along(0) * along(0) + along(1) * along(1) + along(2) * along(2) + 1;
      sum += fields[3 * bodies + other] * along(0) / std::pow(square, 1.5);
    }
    require(std::abs(pull[body] - sum) < 1e-2, "a pull is wrong");
  }
}

int main(int count, char** arguments) {
  require(count == 3, "usage: simd PEER WORKLOAD");
  peer = arguments[1];
  const std::string workload = arguments[2];
  if (workload == "black-scholes") price_options();
  else if (workload == "mandelbrot") draw_mandelbrot();
  else if (workload == "convolution") filter_image();
  else if (workload == "n-body") pull_bodies();
  else require(false, "unknown workload " + workload);
}
