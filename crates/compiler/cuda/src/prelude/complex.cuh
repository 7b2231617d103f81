// Complex numbers. The functions follow the interpreter's (`complex_math.rs`) case for case, in double precision.

template <class T> INLINE Complex<T> operator+(Complex<T> x, Complex<T> y) { return {x.re + y.re, x.im + y.im}; }
template <class T> INLINE Complex<T> operator-(Complex<T> x, Complex<T> y) { return {x.re - y.re, x.im - y.im}; }
template <class T> INLINE Complex<T> operator*(Complex<T> x, Complex<T> y) {
  return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}
template <class T> INLINE bool operator==(Complex<T> x, Complex<T> y) { return x.re == y.re && x.im == y.im; }
template <class T> INLINE bool operator!=(Complex<T> x, Complex<T> y) { return !(x == y); }
INLINE c128 operator+(c128 z, f64 x) { return {z.re + x, z.im}; }
INLINE c128 operator*(c128 z, f64 x) { return {z.re * x, z.im * x}; }
INLINE c128 operator/(c128 z, f64 x) { return {z.re / x, z.im / x}; }

namespace complex_math {

#define OUTLINED static __device__ __noinline__
#define INFINITE bitcast<f64>(0x7ffull << 52)
#define UNDEFINED bitcast<f64>(0xfffull << 51)
#define HALF_PI 1.5707963267948966
#define LN_2 0.6931471805599453
#define LARGE 1e9
#define EXP_LIMIT 709.0

INLINE bool is_infinite(f64 x) { return fabs(x) == INFINITE; }
INLINE bool is_finite(f64 x) { return fabs(x) < INFINITE; }
INLINE bool has_infinity(c128 z) { return is_infinite(z.re) || is_infinite(z.im); }
INLINE bool is_finite(c128 z) { return is_finite(z.re) && is_finite(z.im); }
INLINE bool is_zero(c128 z) { return z.re == 0 && z.im == 0; }
INLINE f64 modulus(c128 z) { return hypot(z.re, z.im); }
INLINE c128 conjugate(c128 z) { return {z.re, -z.im}; }
INLINE c128 times_i(c128 z) { return {-z.im, z.re}; }
INLINE c128 over_i(c128 z) { return {z.im, -z.re}; }
INLINE c128 direction(c128 z) { return {copysign((f64)is_infinite(z.re), z.re), copysign((f64)is_infinite(z.im), z.im)}; }
INLINE c128 scaled_by_exp(f64 x, c128 w) { return x < EXP_LIMIT ? w * exp(x) : w * exp(0.5 * x) * exp(0.5 * x); }

OUTLINED c128 c_div(c128 x, c128 y) {
  const bool is_flat = fabs(y.re) >= fabs(y.im);
  const f64 ratio = is_flat ? y.im / y.re : y.re / y.im;
  const c128 quotient = is_flat ? c128{x.re + x.im * ratio, x.im - x.re * ratio} / (y.re + y.im * ratio)
                                : c128{x.re * ratio + x.im, x.im * ratio - x.re} / (y.re * ratio + y.im);
  if (quotient.re == quotient.re || quotient.im == quotient.im) return quotient;
  if (is_zero(y)) return x * copysign(INFINITE, y.re);
  if (has_infinity(x) && is_finite(y)) return direction(x) * conjugate(y) * INFINITE;
  if (has_infinity(y) && is_finite(x)) return x * conjugate(direction(y)) * 0.0;
  return quotient;
}

OUTLINED c128 c_sqrt(c128 z) {
  if (is_infinite(z.im)) return {INFINITE, z.im};
  if (is_zero(z)) return {0, z.im};
  const f64 scale = fmax(fabs(z.re), fabs(z.im)) > 1 ? 0.5 : (f64)(1ull << 54);
  const c128 scaled = z * (scale * scale);
  const f64 major = sqrt(0.5 * (fabs(scaled.re) + (is_infinite(z.re) ? INFINITE : modulus(scaled)))) / scale;
  const f64 minor = fabs(z.im) / (2 * major);
  return z.re >= 0 ? c128{major, copysign(minor, z.im)} : c128{minor, copysign(major, z.im)};
}

OUTLINED c128 c_exp(c128 z) {
  if (z.im == 0) return {exp(z.re), z.im};
  if (is_infinite(z.re) && !is_finite(z.im)) return z.re > 0 ? c128{INFINITE, UNDEFINED} : c128{0, 0};
  return scaled_by_exp(z.re, {cos(z.im), sin(z.im)});
}

OUTLINED c128 c_expm1(c128 z) {
  if (!(fabs(z.re) < 1)) return c_exp(z) + -1.0;
  const f64 half_sine = sin(0.5 * z.im);
  return {expm1(z.re) * cos(z.im) - 2 * half_sine * half_sine, exp(z.re) * sin(z.im)};
}

OUTLINED c128 c_log(c128 z) {
  const bool is_flat = fabs(z.re) > fabs(z.im);
  const f64 major = fabs(is_flat ? z.re : z.im), minor = is_flat ? z.im : z.re;
  const f64 magnitude = 0.7 <= major && major < 1.5 ? 0.5 * log1p((major - 1) * (major + 1) + minor * minor)
                        : major > LARGE             ? log(modulus(z * 0.5)) + LN_2
                                                    : log(modulus(z));
  return {magnitude, atan2(z.im, z.re)};
}

OUTLINED c128 c_log1p(c128 z) {
  if (!(modulus(z) < 0.5)) return c_log(z + 1.0);
  return {0.5 * log1p(z.re * (2 + z.re) + z.im * z.im), atan2(z.im, 1 + z.re)};
}

OUTLINED c128 c_sinh(c128 z) {
  if (z.im == 0) return {sinh(z.re), z.im};
  if (!is_finite(z.im) && (z.re == 0 || is_infinite(z.re))) return {z.re, UNDEFINED};
  if (fabs(z.re) > EXP_LIMIT) return scaled_by_exp(fabs(z.re), c128{op_sign(z.re) * cos(z.im), sin(z.im)} * 0.5);
  return {sinh(z.re) * cos(z.im), cosh(z.re) * sin(z.im)};
}

OUTLINED c128 c_cosh(c128 z) {
  if (z.im == 0) return {cosh(z.re), z.im * copysign(1.0, z.re)};
  if (!is_finite(z.im) && z.re == 0) return {UNDEFINED, 0};
  if (!is_finite(z.im) && is_infinite(z.re)) return {INFINITE, UNDEFINED};
  if (fabs(z.re) > EXP_LIMIT) return scaled_by_exp(fabs(z.re), c128{cos(z.im), op_sign(z.re) * sin(z.im)} * 0.5);
  return {cosh(z.re) * cos(z.im), sinh(z.re) * sin(z.im)};
}

OUTLINED c128 c_tanh(c128 z) {
  if (z.im == 0) return {tanh(z.re), z.im};
  if (is_infinite(z.re) && !is_finite(z.im)) return {op_sign(z.re), 0};
  if (z.re == 0) return {z.re, tan(z.im)};
  if (fabs(z.re) > 22 && is_finite(z.im)) return {op_sign(z.re), 4 * sin(z.im) * cos(z.im) * exp(-2 * fabs(z.re))};
  const f64 tangent = tan(z.im), sine = sinh(z.re), secant_squared = 1 + tangent * tangent;
  return c128{secant_squared * cosh(z.re) * sine, tangent} / (1 + secant_squared * sine * sine);
}

OUTLINED c128 c_asinh(c128 z) {
  if (modulus(z) > LARGE) {
    const c128 w = c_log({fabs(z.re), z.im});
    return {copysign(w.re + LN_2, z.re), w.im};
  }
  if (z.im == 0) return {asinh(z.re), z.im};
  const c128 a = c_sqrt({1 + z.im, -z.re}), b = c_sqrt({1 - z.im, z.re});
  return {asinh(a.re * b.im - a.im * b.re), atan2(z.im, a.re * b.re - a.im * b.im)};
}

OUTLINED c128 c_acos(c128 z) {
  if (modulus(z) > LARGE) {
    const c128 w = c_log(z);
    return {fabs(w.im), -copysign(w.re + LN_2, z.im)};
  }
  if (z.re == 0) return {HALF_PI, -asinh(z.im)};
  const c128 a = c_sqrt({1 - z.re, -z.im}), b = c_sqrt(z + 1.0);
  return {2 * atan2(a.re, b.re), asinh(b.re * a.im - b.im * a.re)};
}

OUTLINED c128 c_atanh(c128 z) {
  if (modulus(z) > LARGE) {
    const c128 inverse = has_infinity(z) ? c128{0, 0} : c_div({1, 0}, z);
    return {copysign(inverse.re, z.re), z.im != z.im ? z.im : copysign(HALF_PI - fabs(inverse.im), z.im)};
  }
  if (z.re == 0) return {z.re, atan(z.im)};
  const f64 x = fabs(z.re), y = z.im, distance = hypot(1 - x, y);
  const f64 magnitude = distance < 1 / LARGE ? 0.5 * (log(hypot(1 + x, y)) - log(distance))
                                             : 0.25 * log1p(4 * x / (distance * distance));
  return {copysign(magnitude, z.re), 0.5 * atan2(2 * y, (1 - x) * (1 + x) - y * y)};
}

INLINE c128 c_acosh(c128 z) { const c128 w = c_acos(z); return {fabs(w.im), copysign(w.re, z.im)}; }
INLINE c128 c_neg(c128 z) { return {-z.re, -z.im}; }
INLINE c128 c_sign(c128 z) { return is_zero(z) ? c128{0, 0} : z / modulus(z); }
INLINE c128 c_rsqrt(c128 z) { return c_div({1, 0}, c_sqrt(z)); }
INLINE c128 c_logistic(c128 z) { return c_div({1, 0}, c_exp(c_neg(z)) + 1.0); }
INLINE c128 c_sin(c128 z) { return over_i(c_sinh(times_i(z))); }
INLINE c128 c_cos(c128 z) { return c_cosh(times_i(z)); }
INLINE c128 c_tan(c128 z) { return over_i(c_tanh(times_i(z))); }
INLINE c128 c_asin(c128 z) { return over_i(c_asinh(times_i(z))); }
INLINE c128 c_atan(c128 z) { return over_i(c_atanh(times_i(z))); }
INLINE c128 c_pow(c128 base, c128 exponent) {
  return is_zero(exponent) ? c128{1, 0} : is_zero(base) && exponent.re > 0 ? c128{0, 0} : c_exp(exponent * c_log(base));
}

}  // namespace complex_math

#define WIDE_UNARY(name) template <class T> INLINE Complex<T> op_##name(Complex<T> z) { \
    return convert<Complex<T>>(complex_math::c_##name(convert<c128>(z))); }
#define WIDE_BINARY(name) template <class T> INLINE Complex<T> op_##name(Complex<T> x, Complex<T> y) { \
    return convert<Complex<T>>(complex_math::c_##name(convert<c128>(x), convert<c128>(y))); }
WIDE_UNARY(neg) WIDE_UNARY(sign) WIDE_UNARY(sqrt) WIDE_UNARY(rsqrt) WIDE_UNARY(logistic)
WIDE_UNARY(exp) WIDE_UNARY(expm1) WIDE_UNARY(log) WIDE_UNARY(log1p)
WIDE_UNARY(sin) WIDE_UNARY(cos) WIDE_UNARY(tan) WIDE_UNARY(asin) WIDE_UNARY(acos) WIDE_UNARY(atan)
WIDE_UNARY(sinh) WIDE_UNARY(cosh) WIDE_UNARY(tanh) WIDE_UNARY(asinh) WIDE_UNARY(acosh) WIDE_UNARY(atanh)
WIDE_BINARY(div) WIDE_BINARY(pow)
template <class T> INLINE Complex<T> op_complex(T re, T im) { return {re, im}; }
template <class T> INLINE T op_real(Complex<T> z) { return z.re; }
template <class T> INLINE T op_imag(Complex<T> z) { return z.im; }
template <class T> INLINE T op_abs(Complex<T> z) { return (T)complex_math::modulus(convert<c128>(z)); }
