// Times the kernels in ISPC on OpenMP's threads. Command line: PEER WORKLOAD.
#include <cmath>
#include "bench.h"

extern "C" void black_scholes(const float*, const float*, const float*, float*, int first, int end);
extern "C" void mandelbrot(int* image, int row, int side);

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

int main(int count, char** arguments) {
  require(count == 3, "usage: simd PEER WORKLOAD");
  peer = arguments[1];
  const std::string workload = arguments[2];
  require(workload == "black-scholes" || workload == "mandelbrot", "unknown workload " + workload);
  workload == "mandelbrot" ? draw_mandelbrot() : price_options();
}
