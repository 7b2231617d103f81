// What the emulator's parts share.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "machine.h"

#ifdef NVIDIA_HEADERS
#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <nvrtc.h>
#else
#include "interfaces.h"
#endif

// What the documentation forbids ends the process, so that no fallback can hide it.
#define REQUIRE(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "emulator: %s requires %s\n", __func__, #condition), abort()))

void run_grid(const EmulatedKernel& kernel, unsigned blocks, bool is_cooperative, unsigned char** pointers);

// Adds work to a stream, or to the graph that it is recording. It runs as late as it may.
void enqueue(CUstream stream, std::function<void()> work);

bool is_device_memory(const void* start, size_t bytes);
bool has_context();

// Counts a call for `emulator_count`.
void count(const char* function);

// Whether a test has asked, with `emulator_set`, that this call fail.
bool is_to_fail(const char* function);

// What a test has given to `emulator_set`.
long setting(const char* what);

enum class Element { f16, bf16, f32, f64 };

inline size_t size_of(Element type) { return type == Element::f64 ? 8 : type == Element::f32 ? 4 : 2; }

inline double load(Element type, const void* array, size_t index, bool as_tf32 = false) {
  switch (type) {
    case Element::f16: return ((const _Float16*)array)[index];
    case Element::bf16: return __builtin_bit_cast(float, (uint32_t)((const uint16_t*)array)[index] << 16);
    case Element::f32: return __builtin_bit_cast(float, ((const uint32_t*)array)[index] & (as_tf32 ? ~0x1fffu : ~0u));
    default: return ((const double*)array)[index];
  }
}

inline void store(Element type, void* array, size_t index, double value) {
  const uint32_t bits = __builtin_bit_cast(uint32_t, (float)value);
  switch (type) {
    case Element::f16: ((_Float16*)array)[index] = (_Float16)(float)value; break;
    case Element::bf16: ((uint16_t*)array)[index] = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16; break;
    case Element::f32: ((float*)array)[index] = value; break;
    default: ((double*)array)[index] = value;
  }
}

// The libraries take the factors of all types but `f64` as `f32`.
inline double load_scale(Element type, const void* scale) { return load(type == Element::f64 ? type : Element::f32, scale, 0); }
