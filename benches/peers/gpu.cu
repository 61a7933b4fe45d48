// Hand-written CUDA, CUB, cuBLAS and cooperative groups: gpu WORKLOAD SHRINK. The runner compares the
// checksums with stf's, which are checked against the host.
#include <cooperative_groups.h>
#include <dlfcn.h>

#include <cstring>
#include <cub/device/device_histogram.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_reduce.cuh>
#include <cub/device/device_select.cuh>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <type_traits>

#include "bench.h"

constexpr int LAUNCHES = 10, BLOCK = 256;

void check(cudaError_t result) { require(result == cudaSuccess, cudaGetErrorString(result)); }

// Two elements for each thread, in 16-byte loads.
__global__ void triad(double2* __restrict__ out, const double2* __restrict__ b, const double2* __restrict__ c,
                      size_t pairs) {
  size_t i = size_t(blockIdx.x) * BLOCK + threadIdx.x;
  if (i < pairs) out[i] = {b[i].x + 3 * c[i].x, b[i].y + 3 * c[i].y};
}

// Each thread walks down a few rows, and keeps its column in registers.
constexpr int ROWS = 4;
__global__ void jacobi(double* __restrict__ out, const double* __restrict__ x, int side) {
  int column = blockIdx.x * BLOCK + threadIdx.x, first = blockIdx.y * ROWS + 1;
  if (column < 1 || column >= side - 1) return;
  size_t i = size_t(first) * side + column;
  double north = x[i - side], centre = x[i];
#pragma unroll
  for (int row = first; row < first + ROWS; row++, i += side) {
    if (row >= side - 1) return;
    double south = x[i + side];
    out[i] = 0.2 * (centre + x[i - 1] + x[i + 1] + north + south);
    north = centre, centre = south;
  }
}

// Each thread goes through a few planes, and keeps the points below and above in registers.
constexpr int PLANES = 16;
__global__ void stencil3(double* __restrict__ out, const double* __restrict__ x, int side) {
  int column = blockIdx.x * 64 + threadIdx.x, row = blockIdx.y * 4 + threadIdx.y, first = blockIdx.z * PLANES + 1;
  if (column < 1 || column >= side - 1 || row < 1 || row >= side - 1) return;
  int i = (first * side + row) * side + column, plane = side * side, count = min(PLANES, side - 1 - first);
  double below = x[i - plane], centre = x[i];
#pragma unroll 4
  for (int turn = 0; turn < count; turn++, i += plane) {
    double above = x[i + plane];
    out[i] = 0.25 * centre + 0.125 * (x[i - 1] + x[i + 1] + x[i - side] + x[i + side] + below + above);
    below = centre, centre = above;
  }
}

// Eight lanes share a row.
__global__ void csr(double* __restrict__ y, const u32* __restrict__ starts, const u32* __restrict__ columns,
                    const double* __restrict__ values, const double* __restrict__ x) {
  int row = (blockIdx.x * BLOCK + threadIdx.x) / 8;
  double sum = 0;
#pragma unroll 4
  for (u32 entry = starts[row] + threadIdx.x % 8, end = starts[row + 1]; entry < end; entry += 8)
    sum += values[entry] * x[columns[entry]];
  for (int distance = 4; distance > 0; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance, 8);
  if (threadIdx.x % 8 == 0) y[row] = sum;
}

__global__ void reduce_blocks(float* __restrict__ out, const float* __restrict__ x) {
  __shared__ float sums[BLOCK];
  int t = threadIdx.x;
  sums[t] = x[size_t(blockIdx.x) * BLOCK + t];
  __syncthreads();
  for (int distance = BLOCK / 2; distance > 0; distance /= 2) {
    if (t < distance) sums[t] += sums[t + distance];
    __syncthreads();
  }
  if (t == 0) out[blockIdx.x] = sums[0];
}

__global__ void reduce_warps(float* __restrict__ out, const float* __restrict__ x) {
  size_t i = size_t(blockIdx.x) * BLOCK + threadIdx.x;
  float sum = x[i];
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
  sum = __shfl_sync(~0u, sum, 0);
  if (i % 32 == 0) out[i / 32] = sum;
}

__global__ void matmul(float* __restrict__ out, const float* __restrict__ a, const float* __restrict__ b, int side) {
  __shared__ float of_a[16][16], of_b[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sum = 0;
  for (int base = 0; base < side; base += 16) {
    of_a[y][x] = a[row * side + base + x];
    of_b[y][x] = b[(base + y) * side + column];
    __syncthreads();
    for (int k = 0; k < 16; k++) sum += of_a[y][k] * of_b[k][x];
    __syncthreads();
  }
  out[row * side + column] = sum;
}

// Tiles of 32 x 32, of which a thread moves four elements.
__global__ void transpose(float* __restrict__ out, const float* __restrict__ x, int side) {
  __shared__ float tile[32][33];
  int top = blockIdx.y * 32, left = blockIdx.x * 32;
  for (int y = 0; y < 32; y += 8)
    tile[y + threadIdx.y][threadIdx.x] = x[(top + y + threadIdx.y) * side + left + threadIdx.x];
  __syncthreads();
  for (int y = 0; y < 32; y += 8)
    out[(left + y + threadIdx.y) * side + top + threadIdx.x] = tile[threadIdx.x][y + threadIdx.y];
}

// A thread adds a run of one column to its sum, in whatever order the runs end.
constexpr int RUN = 64;
__global__ void column_sums(float* __restrict__ sums, const float* __restrict__ x, int side) {
  int column = blockIdx.x * BLOCK + threadIdx.x;
  if (column >= side) return;
  float sum = 0;
#pragma unroll 16
  for (int row = 0; row < RUN; row++) sum += x[(blockIdx.y * RUN + row) * side + column];
  atomicAdd(&sums[column], sum);
}

// One term of the sum that ends the chain of pipelines/chain.rs.
struct ChainTerm {
  const double *x, *y;
  __host__ __device__ double operator()(size_t i) const {
    double distance = fabs(0.25 * (0.5 * x[i] - 3 + y[i]) - 40);
    return fabs(2 * (distance * x[i]) + 1 + y[i]);
  }
};

__global__ void increment(u64* x) { x[threadIdx.x] += 1; }

__global__ void barrier(u32 rounds, volatile u64* count) {
  auto grid = cooperative_groups::this_grid();
  for (u32 round = 0; round < rounds; round++) {
    if (threadIdx.x == 0 && blockIdx.x == (round & (gridDim.x - 1))) *count = *count + 1;
    grid.sync();
  }
}

template <class T>
T* zeros(size_t length) {
  T* data;
  check(cudaMalloc(&data, length * sizeof(T)));
  check(cudaMemset(data, 0, length * sizeof(T)));
  return data;
}

template <class T>
T* upload(const std::vector<T>& values) {
  T* data = zeros<T>(values.size());
  check(cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return data;
}

// Each element is the noise modulo `levels`, less `offset`.
template <class T = double>
T* input(size_t which, size_t length, u32 levels = 256, T offset = 0) {
  std::vector<T> values(length);
  for (size_t i = 0; i < length; i++) values[i] = T(noise(which * length + i) % levels) - offset;
  return upload(values);
}

// cuBLAS is loaded by name, since some machines have it only in a Python package.
template <class... Arguments>
void cublas(const char* name, Arguments... arguments) {
  static void* library = dlopen(("libcublas.so." + std::to_string(CUDART_VERSION / 1000)).c_str(), RTLD_NOW);
  require(library, "cuBLAS was not found");
  require(((int (*)(Arguments...))dlsym(library, name))(arguments...) == 0, name);
}

int main(int argc, char** argv) {
  require(argc == 3, "usage: gpu WORKLOAD SHRINK");
  const std::string workload = argv[1], name = "gpu-" + workload;
  const int shrink = atoi(argv[2]), side = 8192 >> shrink;
  const size_t length = size_t(side) * side;
  u32 steps = 10000 >> shrink;
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  // The checksum is of `words` words of the type of `result`, each widened to 64 bits.
  auto run = [&](const char* who, int launches, int each, auto* result, size_t words, auto launch) {
    peer = who;
    check(cudaDeviceSynchronize());
    auto sample = [&] {
      for (int i = 0; i < launches; i++) launch();
      check(cudaGetLastError());
      check(cudaStreamSynchronize(stream));
    };
    if (const char* counted = getenv("COUNTED_LAUNCHES")) {
      launches = atoi(counted);
      sample();
    } else {
      Times times = repeat(9, [&] { return seconds(sample); });
      report(name, times, "us", [&](double s) { return s * 1e6 / launches / each; });
    }
    std::vector<std::remove_pointer_t<decltype(result)>> output(words);
    check(cudaMemcpy(output.data(), result, words * sizeof *result, cudaMemcpyDefault));
    u64 sum = FOLD_SEED;
    for (u64 word : output) sum = fold(sum, word);
    checksum_row(name, sum);
  };

  // CUB's algorithms are first asked how much workspace they need.
  auto run_cub = [&](auto* result, size_t words, auto algorithm) {
    size_t bytes = 0;
    check(algorithm(nullptr, bytes));
    char* workspace = zeros<char>(bytes);
    run("cub", LAUNCHES, 1, result, words, [&] { check(algorithm(workspace, bytes)); });
  };

  if (workload == "triad") {
    double *b = input(0, length), *c = input(1, length), *out = zeros<double>(length);
    run("cuda", LAUNCHES, 1, (u64*)out, length, [&] {
      triad<<<(length / 2 + BLOCK - 1) / BLOCK, BLOCK, 0, stream>>>((double2*)out, (double2*)b, (double2*)c,
                                                                    length / 2);
    });
  } else if (workload == "jacobi") {
    double *x = input(0, length), *out = zeros<double>(length);
    dim3 grid((side + BLOCK - 1) / BLOCK, (side - 2 + ROWS - 1) / ROWS);
    run("cuda", LAUNCHES, 1, (u64*)out, length, [&] { jacobi<<<grid, BLOCK, 0, stream>>>(out, x, side); });
  } else if (workload == "stencil3") {
    const int n = side / 16;
    const size_t points = size_t(n) * n * n;
    double *x = input(0, points), *out = zeros<double>(points);
    dim3 grid((n + 63) / 64, (n + 3) / 4, (n - 2 + PLANES - 1) / PLANES);
    run("cuda", LAUNCHES, 1, (u64*)out, points, [&] { stencil3<<<grid, dim3(64, 4), 0, stream>>>(out, x, n); });
  } else if (workload == "csr" || workload == "csr-by-points") {
    const size_t rows = length / 16;
    std::vector<u32> starts = {0}, columns;
    for (size_t row = 0; row < rows; row++) {
      for (u32 left = 8 + noise(row) % 16; left > 0; left--) columns.push_back((row + noise(columns.size())) % rows);
      starts.push_back(columns.size());
    }
    u32 *device_starts = upload(starts), *device_columns = upload(columns);
    double *values = input(0, columns.size()), *x = input(0, rows), *y = zeros<double>(rows);
    run("cuda", LAUNCHES, 1, (u64*)y, rows,
        [&] { csr<<<rows * 8 / BLOCK, BLOCK, 0, stream>>>(y, device_starts, device_columns, values, x); });
  } else if (workload == "block-reduce") {
    float *x = input<float>(0, length), *out = zeros<float>(length / BLOCK);
    run("cuda", LAUNCHES, 1, (u32*)out, length / BLOCK,
        [&] { reduce_blocks<<<length / BLOCK, BLOCK, 0, stream>>>(out, x); });
  } else if (workload == "warp-reduce") {
    float *x = input<float>(0, length), *out = zeros<float>(length / 32);
    run("cuda", LAUNCHES, 1, (u32*)out, length / 32,
        [&] { reduce_warps<<<length / BLOCK, BLOCK, 0, stream>>>(out, x); });
  } else if (workload == "matmul") {
    const int n = side / 4;
    float *a = input<float>(0, n * n, 16), *b = input<float>(1, n * n, 16), *out = zeros<float>(n * n);
    run("cuda", LAUNCHES, 1, (u32*)out, n * n,
        [&] { matmul<<<dim3(n / 16, n / 16), dim3(16, 16), 0, stream>>>(out, a, b, n); });
  } else if (workload == "sum-f32") {
    float *x = input<float>(0, 4 * length, 16, 7.5f), *total = zeros<float>(1);
    run_cub((u32*)total, 1, [&](void* workspace, size_t& bytes) {
      return cub::DeviceReduce::Sum(workspace, bytes, x, total, 4 * length, stream);
    });
  } else if (workload == "round-trip") {
    // The host's array is ordinary memory, as a `Vec` is.
    const size_t count = length / 4, bytes = count * sizeof(u64);
    std::vector<u64> host(count);
    for (size_t i = 0; i < count; i++) host[i] = noise(i);
    u64* x = zeros<u64>(count);
    run("cuda", 1, 1, host.data(), count, [&] {
      check(cudaMemcpyAsync(x, host.data(), bytes, cudaMemcpyHostToDevice, stream));
      increment<<<1, BLOCK, 0, stream>>>(x);
      check(cudaMemcpyAsync(host.data(), x, bytes, cudaMemcpyDeviceToHost, stream));
      check(cudaStreamSynchronize(stream));
      host[0]++;
    });
  } else if (workload == "sum") {
    double *x = input(0, 2 * length), *total = zeros<double>(1);
    run_cub((u64*)total, 1, [&](void* workspace, size_t& bytes) {
      return cub::DeviceReduce::Sum(workspace, bytes, x, total, 2 * length, stream);
    });
  } else if (workload == "fused-chain") {
    auto terms = thrust::make_transform_iterator(thrust::counting_iterator<size_t>(0),
                                                 ChainTerm{input(0, length), input(1, length)});
    double* total = zeros<double>(1);
    run_cub((u64*)total, 1, [&](void* workspace, size_t& bytes) {
      return cub::DeviceReduce::Sum(workspace, bytes, terms, total, length, stream);
    });
  } else if (workload == "scan") {
    u32 *x = input<u32>(0, length), *sums = zeros<u32>(length);
    run_cub(sums, length, [&](void* workspace, size_t& bytes) {
      return cub::DeviceScan::InclusiveSum(workspace, bytes, x, sums, length, stream);
    });
  } else if (workload == "sort") {
    u32 *x = (u32*)input<unsigned char>(0, length), *keys = zeros<u32>(length / 4);
    run_cub(keys, length / 4, [&](void* workspace, size_t& bytes) {
      return cub::DeviceRadixSort::SortKeys(workspace, bytes, x, keys, length / 4, 0, 32, stream);
    });
  } else if (workload == "histogram") {
    auto* x = input<unsigned char>(0, 4 * length);
    // No count can pass 2^28, and CUB is slower with 64-bit counters.
    u32* counts = zeros<u32>(256);
    run_cub(counts, 256, [&](void* workspace, size_t& bytes) {
      return cub::DeviceHistogram::HistogramEven(workspace, bytes, x, counts, 257, 0, 256, int(4 * length), stream);
    });
  } else if (workload == "compact") {
    u32 *x = input<u32>(0, length), *kept = zeros<u32>(length), *count = zeros<u32>(1);
    u8* flags = input<u8>(1, length, 2);
    run_cub(kept, length, [&](void* workspace, size_t& bytes) {
      return cub::DeviceSelect::Flagged(workspace, bytes, x, flags, kept, count, length, stream);
    });
  } else if (workload == "transpose") {
    float *x = input<float>(0, length), *out = zeros<float>(length);
    run("cuda", LAUNCHES, 1, (u32*)out, length,
        [&] { transpose<<<dim3(side / 32, side / 32), dim3(32, 8), 0, stream>>>(out, x, side); });
  } else if (workload == "row-sums") {
    std::vector<int> starts(side + 1);
    for (int row = 0; row <= side; row++) starts[row] = row * side;
    float *x = input<float>(0, length), *sums = zeros<float>(side);
    int* ends = upload(starts) + 1;
    run_cub((u32*)sums, side, [&](void* workspace, size_t& bytes) {
      return cub::DeviceSegmentedReduce::Sum(workspace, bytes, x, sums, side, ends - 1, ends, stream);
    });
  } else if (workload == "column-sums") {
    float *x = input<float>(0, length), *sums = zeros<float>(side);
    run("cuda", LAUNCHES, 1, (u32*)sums, side, [&] {
      check(cudaMemsetAsync(sums, 0, side * sizeof(float), stream));
      column_sums<<<dim3((side + BLOCK - 1) / BLOCK, side / RUN), BLOCK, 0, stream>>>(sums, x, side);
    });
  } else if (workload == "product") {
    const int n = side / 4;
    const float one = 1, zero = 0;
    float *a = input<float>(0, n * n, 16), *b = input<float>(1, n * n, 16), *out = zeros<float>(n * n);
    void* handle;
    cublas("cublasCreate_v2", &handle);
    cublas("cublasSetStream_v2", handle, stream);
    // Its matrices are column-major, so the factors change places.
    run("cublas", LAUNCHES, 1, (u32*)out, n * n,
        [&] { cublas("cublasSgemm_v2", handle, 0, 0, n, n, n, &one, b, n, a, n, &zero, out, n); });
  } else if (workload == "chain") {
    u64* x = zeros<u64>(BLOCK);
    run("cuda", steps, 1, x, BLOCK, [&] { increment<<<1, BLOCK, 0, stream>>>(x); });
  } else if (workload == "replay") {
    constexpr int CHAINS = 4, KERNELS = 256;
    u64* x = zeros<u64>(CHAINS * BLOCK);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaGraphNode_t last[CHAINS];
    check(cudaGraphCreate(&graph, 0));
    for (int i = 0; i < KERNELS; i++) {
      u64* own = x + i % CHAINS * BLOCK;
      void* arguments[] = {&own};
      cudaKernelNodeParams kernel = {(void*)increment, dim3(1), dim3(BLOCK), 0, arguments, nullptr};
      cudaGraphNode_t node;
      check(cudaGraphAddKernelNode(&node, graph, i < CHAINS ? nullptr : &last[i % CHAINS], i >= CHAINS, &kernel));
      last[i % CHAINS] = node;
    }
    check(cudaGraphInstantiate(&executable, graph));
    run("cuda-graph", (steps + 99) / 100, KERNELS, x, CHAINS * BLOCK,
        [&] { check(cudaGraphLaunch(executable, stream)); });
  } else {
    require(workload == "barrier", "unknown workload " + workload);
    u64* count = zeros<u64>(1);
    void* arguments[] = {&steps, &count};
    run("cooperative-groups", 1, steps, count, 1,
        [&] { check(cudaLaunchCooperativeKernel(barrier, std::max(128 >> shrink, 2), BLOCK, arguments, 0, stream)); });
  }
}
