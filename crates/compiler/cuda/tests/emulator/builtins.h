// CUDA's built-in names, for kernels that g++ compiles. It includes nothing of the system's, which is slow to parse.
#include "machine.h"

static Machine* machine;

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(threads)
#define threadIdx (machine->thread)
#define blockIdx (machine->block)
#define gridDim (machine->blocks)
#define __syncthreads() machine->barrier(__LINE__)
#define __shfl_xor_sync(mask, value, distance) machine->shuffle(value, distance)
#define __threadfence()
#define WHILE_SPINNING machine->spin()
#define __popcll __builtin_popcountll
#define __clzll(x) ((x) ? __builtin_clzll(x) : 64)
#define __fdividef(x, y) ((x) / (y))
#define memcpy __builtin_memcpy

#define OF_ONE(name) extern "C" double name(double) noexcept; extern "C" float name##f(float) noexcept;
#define OF_TWO(name) extern "C" double name(double, double) noexcept; extern "C" float name##f(float, float) noexcept;
OF_ONE(fabs) OF_ONE(rint) OF_ONE(floor) OF_ONE(ceil) OF_ONE(sqrt) OF_ONE(cbrt) OF_ONE(exp) OF_ONE(expm1) OF_ONE(log)
OF_ONE(log1p) OF_ONE(sin) OF_ONE(cos) OF_ONE(tan) OF_ONE(asin) OF_ONE(acos) OF_ONE(atan) OF_ONE(sinh) OF_ONE(cosh)
OF_ONE(tanh) OF_ONE(asinh) OF_ONE(acosh) OF_ONE(atanh) OF_ONE(erf) OF_ONE(erfc) OF_ONE(lgamma)
OF_TWO(fmod) OF_TWO(atan2) OF_TWO(pow) OF_TWO(hypot) OF_TWO(copysign) OF_TWO(fmax)
#define fma __builtin_fma
#define fmaf __builtin_fmaf
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

inline float from_half_bits(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_half_bits(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }

// Only one thread runs at a time.
template <class T> T atomicAdd(T* place, T x) { const T old = *place; *place = old + x; return old; }
template <class T> T atomicMax(T* place, T x) { const T old = *place; *place = old < x ? x : old; return old; }
template <class T> T atomicCAS(T* place, T expected, T x) { const T old = *place; *place = old == expected ? x : old; return old; }

template <class... Pointer> constexpr int count_parameters(void (*)(Pointer...)) { return sizeof...(Pointer); }

template <class... Pointer> void spread(void (*kernel)(Pointer...), unsigned char** pointers) {
  // Braces fix the order of evaluation.
  struct Call { Call(void (*kernel)(Pointer...), Pointer... pointers) { kernel(pointers...); } };
  Call{kernel, (Pointer)*pointers++...};
}

#define EXPORT(name) extern "C" const EmulatedKernel emulated_##name = { \
  count_parameters(name), [](Machine* given, unsigned char** pointers) { machine = given; spread(name, pointers); }};
