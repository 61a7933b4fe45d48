# Builds into $(BUILD) and writes nothing beside the sources.
BUILD ?= ../../target/peers
LLVM ?= 19
GPU_ARCH ?= native
FLAGS = -std=c++20 -O3 -march=native -Wall
STARPU = $(shell pkg-config --cflags --libs $(shell pkg-config --list-package-names | grep -m1 '^starpu-[0-9]'))
OPENBLAS = $(shell pkg-config --cflags --libs openblas)

.PHONY: all tasks kernels cholesky comm gpu scaling
all: tasks kernels cholesky comm
tasks: $(addprefix $(BUILD)/tasks_,gomp llvm starpu tbb $(if $(TASKFLOW_INCLUDE),taskflow))
kernels: $(BUILD)/kernels_gcc $(BUILD)/kernels_llvm
cholesky: $(BUILD)/cholesky_gomp $(BUILD)/cholesky_llvm
comm: $(BUILD)/comm_mpi
gpu: $(BUILD)/gpu
scaling: $(BUILD)/tasks_gomp $(BUILD)/loops_gcc
tasks kernels: $(BUILD)/core_latency

$(BUILD)/tasks_gomp: tasks_openmp.cpp tasks.h bench.h | $(BUILD)
	g++ $(FLAGS) -fopenmp $< -o $@
$(BUILD)/tasks_llvm: tasks_openmp.cpp tasks.h bench.h | $(BUILD)
	clang++-$(LLVM) $(FLAGS) -fopenmp $< -o $@
$(BUILD)/tasks_starpu: tasks_starpu.cpp tasks.h bench.h | $(BUILD)
	g++ $(FLAGS) $< -o $@ $(STARPU)
$(BUILD)/tasks_tbb: tasks_graph.cpp tasks.h bench.h | $(BUILD)
	g++ $(FLAGS) $< -o $@ -ltbb
$(BUILD)/tasks_taskflow: tasks_graph.cpp tasks.h bench.h | $(BUILD)
	g++ $(FLAGS) -DTASKFLOW -isystem $(TASKFLOW_INCLUDE) $< -o $@ -pthread
$(BUILD)/kernels_gcc: kernels.cpp bench.h | $(BUILD)
	g++ $(FLAGS) -fopenmp $< -o $@ -lOpenCL
$(BUILD)/loops_gcc: kernels.cpp bench.h | $(BUILD)
	g++ $(FLAGS) -fopenmp -DNO_OPENCL $< -o $@
$(BUILD)/kernels_llvm: kernels.cpp bench.h | $(BUILD)
	clang++-$(LLVM) $(FLAGS) -fopenmp $< -o $@ -lOpenCL
$(BUILD)/cholesky_gomp: cholesky.cpp bench.h | $(BUILD)
	g++ $(FLAGS) -fopenmp $< -o $@ $(OPENBLAS) $(STARPU)
$(BUILD)/cholesky_llvm: cholesky.cpp bench.h | $(BUILD)
	clang++-$(LLVM) $(FLAGS) -fopenmp $< -o $@ $(OPENBLAS) $(STARPU)
$(BUILD)/comm_mpi: comm_mpi.cpp bench.h | $(BUILD)
	mpicxx $(FLAGS) -DOMPI_SKIP_MPICXX $< -o $@
# A fused product and sum would draw another image than stf's. The prices have a tolerance.
# For 32 lanes, ISPC puts one of its own helpers into every object.
$(BUILD)/simd_%: simd.cpp black_scholes.ispc mandelbrot.ispc loops.ispc bench.h | $(BUILD)
	ispc -O3 --pic --wno-perf --target=$* black_scholes.ispc -o $@-prices.o
	ispc -O3 --pic --wno-perf --target=$* --opt=disable-fma mandelbrot.ispc -o $@-image.o
	ispc -O3 --pic --wno-perf --target=$* loops.ispc -o $@-loops.o
	g++ $(FLAGS) -fopenmp $< $@-prices.o $@-image.o $@-loops.o -Wl,--allow-multiple-definition -o $@
$(BUILD)/core_latency: core_latency.cpp bench.h | $(BUILD)
	g++ $(FLAGS) -fopenmp $< -o $@
$(BUILD)/gpu: gpu.cu bench.h | $(BUILD)
	nvcc -std=c++20 -O3 -arch=$(GPU_ARCH) -Werror all-warnings $< -o $@
# For the simulated driver, which stands in for the few functions of CUDA's runtime that are called.
$(BUILD)/sass/gpu: gpu.cu bench.h
	mkdir -p $(@D)
	nvcc -std=c++20 -O3 -arch=sm_90 -Werror all-warnings --keep --keep-dir $(@D) --cudart none --cudadevrt none \
		-Xlinker --warn-unresolved-symbols,--export-dynamic,--no-warnings -Xcompiler -fPIC $< -o $@
$(BUILD):
	mkdir -p $@
