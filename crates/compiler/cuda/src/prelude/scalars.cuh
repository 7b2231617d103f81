// Element types, conversions and elementwise ops. `op_x` computes what the interpreter does for the IR's `x`.

#define INLINE __device__ __forceinline__

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
// These are only stored. Generated code widens them for each op.
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
template <class T> struct alignas(2 * sizeof(T)) Complex { T re, im; };
typedef Complex<f32> c64;
typedef Complex<f64> c128;

template <class T, class Other> struct Same { static constexpr bool value = false; };
template <class T> struct Same<T, T> { static constexpr bool value = true; };
#define IS(T, Other) (Same<T, Other>::value)
#define IS_FLOAT(T) (IS(T, f32) || IS(T, f64))
#define IS_COMPLEX(T) (IS(T, c64) || IS(T, c128))
#define IS_SIGNED(T) (IS(T, i8) || IS(T, i16) || IS(T, i32) || IS(T, i64))

template <class To, class From> INLINE To bitcast(From x) {
  static_assert(sizeof(To) == sizeof(From), "a bitcast keeps the size");
  To y;
  memcpy(&y, &x, sizeof y);
  return y;
}

#ifdef __CUDACC_RTC__
INLINE f32 from_half_bits(u16 bits) { f32 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
INLINE u16 to_half_bits(f32 x) { u16 bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
#endif

INLINE u16 to_brain_bits(f32 x) {
  const u32 bits = bitcast<u32>(x);
  return x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class To, class From> INLINE To convert(From x) {
  if constexpr (IS(To, From)) return x;
  else if constexpr (IS(From, f16)) return convert<To>(from_half_bits(x.bits));
  else if constexpr (IS(From, bf16)) return convert<To>(bitcast<f32>((u32)x.bits << 16));
  else if constexpr (IS_COMPLEX(From) && IS_COMPLEX(To)) return {(decltype(To::re))x.re, (decltype(To::re))x.im};
  else if constexpr (IS_COMPLEX(From) && IS(To, bool)) return x.re != 0 || x.im != 0;
  else if constexpr (IS_COMPLEX(From)) return convert<To>(x.re);
  else if constexpr (IS_COMPLEX(To)) return {(decltype(To::re))x, 0};
  else if constexpr (IS(To, f16)) return {to_half_bits((f32)x)};
  else if constexpr (IS(To, bf16)) return {to_brain_bits((f32)x)};
  else if constexpr (IS_FLOAT(From) && !IS_FLOAT(To) && !IS(To, bool)) {
    constexpr To highest = (To)(~0ull >> (64 - 8 * sizeof(To) + IS_SIGNED(To))), lowest = (To)~highest;
    return x != x ? (To)0 : x <= (From)lowest ? lowest : x >= (From)highest ? highest : (To)x;
  } else return (To)x;
}

// Signed integers must not overflow, so arithmetic is done on this.
template <class T> INLINE auto wrapping(T x) {
  if constexpr (IS_FLOAT(T) || IS_COMPLEX(T)) return x;
  else if constexpr (sizeof(T) == 8) return (u64)x;
  else return (u32)x;
}

template <class T> INLINE u64 zero_extended(T x) { return (u64)x & ~0ull >> (64 - 8 * sizeof(T)); }

template <class T> INLINE bool is_negative(T x) {
  if constexpr (IS_SIGNED(T) || IS_FLOAT(T)) return x < 0;
  else return false;
}

template <class T> INLINE T op_add(T x, T y) { return (T)(wrapping(x) + wrapping(y)); }
template <class T> INLINE T op_sub(T x, T y) { return (T)(wrapping(x) - wrapping(y)); }
template <class T> INLINE T op_mul(T x, T y) { return (T)(wrapping(x) * wrapping(y)); }
template <class T> INLINE T op_and(T x, T y) { return (T)(x & y); }
template <class T> INLINE T op_or(T x, T y) { return (T)(x | y); }
template <class T> INLINE T op_xor(T x, T y) { return (T)(x ^ y); }
template <class T> INLINE T op_max(T x, T y) { return y < x || x != x ? x : y; }
template <class T> INLINE T op_min(T x, T y) { return x < y || x != x ? x : y; }
template <class T> INLINE T op_not(T x) { return (T)~x; }
INLINE bool op_not(bool x) { return !x; }
template <class T> INLINE T op_popcount(T x) { return (T)__popcll(zero_extended(x)); }
template <class T> INLINE T op_clz(T x) { return (T)(__clzll(zero_extended(x)) - (64 - 8 * sizeof(T))); }
template <class T> INLINE T op_sign(T x) { return x > 0 ? (T)1 : is_negative(x) ? (T)-1 : x; }
template <class T> INLINE T op_neg(T x) { return op_sub((T)0, x); }
template <class T> INLINE T op_abs(T x) { return is_negative(x) ? op_neg(x) : x; }

template <class T> INLINE T op_shl(T x, T count) {
  return zero_extended(count) < 8 * sizeof(T) ? (T)(wrapping(x) << count) : (T)0;
}

template <class T> INLINE T op_shr(T x, T count) {
  return zero_extended(count) < 8 * sizeof(T) ? (T)(x >> count) : is_negative(x) ? (T)-1 : (T)0;
}

template <class T> INLINE T op_div(T x, T y) {
  if constexpr (IS_FLOAT(T)) return x / y;
  else return y == 0 ? (T)-1 : IS_SIGNED(T) && y == (T)-1 ? op_neg(x) : (T)(x / y);
}

template <class T> INLINE T op_rem(T x, T y) { return y == 0 ? x : IS_SIGNED(T) && y == (T)-1 ? (T)0 : (T)(x % y); }

template <class T> INLINE T op_pow(T base, T exponent) {
  if (is_negative(exponent) && base != 1 && base != (T)-1) return 0;
  T power = 1;
  for (u64 bits = zero_extended(exponent); bits; bits >>= 1, base = op_mul(base, base))
    if (bits & 1) power = op_mul(power, base);
  return power;
}

#define UNARY(name, narrow, wide) \
  INLINE f32 op_##name(f32 x) { return narrow(x); } \
  INLINE f64 op_##name(f64 x) { return wide(x); }
#define MATH(name) UNARY(name, name##f, name)
UNARY(abs, fabsf, fabs) UNARY(round, rintf, rint)
MATH(floor) MATH(ceil) MATH(sqrt) MATH(rsqrt) MATH(cbrt) MATH(exp) MATH(expm1) MATH(log) MATH(log1p)
MATH(sin) MATH(cos) MATH(tan) MATH(asin) MATH(acos) MATH(atan)
MATH(sinh) MATH(cosh) MATH(tanh) MATH(asinh) MATH(acosh) MATH(atanh) MATH(erf) MATH(erfc)

// By the sign bit, which an instruction that negates need not flip in a NaN.
INLINE f32 op_neg(f32 x) { return bitcast<f32>(bitcast<u32>(x) ^ 1u << 31); }
INLINE f64 op_neg(f64 x) { return bitcast<f64>(bitcast<u64>(x) ^ 1ull << 63); }
INLINE f32 op_rem(f32 x, f32 y) { return fmodf(x, y); }
INLINE f64 op_rem(f64 x, f64 y) { return fmod(x, y); }
INLINE f32 op_atan2(f32 y, f32 x) { return atan2f(y, x); }
INLINE f64 op_atan2(f64 y, f64 x) { return atan2(y, x); }
// CUDA's own `powf` and `lgammaf` are several units off, which would show in exact results such as 10².
INLINE f64 op_pow(f64 x, f64 y) { return pow(x, y); }
INLINE f32 op_pow(f32 x, f32 y) { return (f32)pow((f64)x, (f64)y); }
template <class T> INLINE T op_lgamma(T x) { return (T)lgamma((f64)x); }

template <class T> INLINE T op_logistic(T x) {
  const T small = op_exp(-op_abs(x)), numerator = x < 0 ? small : (T)1;
  // The quick division is good to two units for a divisor in [1, 2].
  if constexpr (IS(T, f32)) return __fdividef(numerator, 1 + small);
  else return numerator / (1 + small);
}

// Kernels are compiled without contraction, so this is the only multiply-add that is fused.
template <class T> INLINE T multiply_add(T x, T y, T sum) { return op_add(op_mul(x, y), sum); }
INLINE f32 multiply_add(f32 x, f32 y, f32 sum) { return fmaf(x, y, sum); }
INLINE f64 multiply_add(f64 x, f64 y, f64 sum) { return fma(x, y, sum); }

template <class T> INLINE T log_add_exp(T x, T y) {
  const T low = x < y ? x : y, high = x < y ? y : x;
  // Equal infinities have no difference.
  return low == high && high - high != 0 ? high : high + op_log1p(op_exp(low - high));
}

template <class T> INLINE u64 clamped(T index, u64 highest) {
  return is_negative(index) ? 0 : (u64)index > highest ? highest : (u64)index;
}

// Ascends in the order of a sort: the zeros are equal, and a NaN lies beyond the infinity of its sign.
template <class T> INLINE u64 sort_rank(T x) {
  constexpr u64 MIDDLE = 1ull << 63;
  u64 bits = 0, infinity = 0;
  if constexpr (IS(T, f16)) bits = x.bits, infinity = 0x7c00;
  else if constexpr (IS(T, bf16)) bits = x.bits, infinity = 0x7f80;
  else if constexpr (IS(T, f32)) bits = bitcast<u32>(x), infinity = 0x7f800000;
  else if constexpr (IS(T, f64)) bits = bitcast<u64>(x), infinity = 0x7ffull << 52;
  else return (u64)x + (IS_SIGNED(T) ? MIDDLE : 0);
  constexpr u64 SIGN = 1ull << (8 * sizeof(T) - 1);
  const u64 magnitude = op_min(bits & ~SIGN, infinity + 1);
  return bits & SIGN ? MIDDLE - magnitude : MIDDLE + magnitude;
}
