use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::DType;

use crate::{Builder, Value};

impl Builder {
    /// Rounds floats, ties to even, to those of a narrower format that has no subnormals.
    pub fn reduce_precision(
        &mut self,
        x: Value,
        exponent_bits: usize,
        mantissa_bits: usize,
    ) -> Result<Value> {
        let (word, own_exponent, own_mantissa) = match self.dtype(x) {
            DType::F16 => (DType::U16, 5, 10),
            DType::BF16 => (DType::U16, 8, 7),
            DType::F32 => (DType::U32, 8, 23),
            DType::F64 => (DType::U64, 11, 52),
            _ => return Err(invalid!("cannot reduce the precision of {}", self.shape(x))),
        };
        ensure!(exponent_bits > 0, "a float needs at least one exponent bit");
        let mut bits = self.bitcast(x, word)?;
        if mantissa_bits < own_mantissa {
            // Just under half a step, and one more where the last kept bit is odd.
            let dropped = own_mantissa - mantissa_bits;
            let kept = self.shr(bits, dropped)?;
            let odd = self.and(kept, 1)?;
            let nudge = self.add(odd, (1i64 << (dropped - 1)) - 1)?;
            let nudged = self.add(bits, nudge)?;
            bits = self.and(nudged, -1i64 << dropped)?;
        }
        if exponent_bits < own_exponent {
            let [bias, reach] = [own_exponent, exponent_bits].map(|width| (1i64 << (width - 1)) - 1);
            let infinity = (2 * bias + 1) << own_mantissa;
            let exponent = self.and(bits, infinity)?;
            let zero = self.and(bits, 1i64 << (own_exponent + own_mantissa))?;
            let infinity = self.or(zero, infinity)?;
            let overflows = self.gt(exponent, (bias + reach) << own_mantissa)?;
            let underflows = self.le(exponent, (bias - reach) << own_mantissa)?;
            let capped = self.select(overflows, infinity, bits)?;
            bits = self.select(underflows, zero, capped)?;
        }
        let (rounded, is_nan) = (self.bitcast(bits, self.dtype(x))?, self.ne(x, x)?);
        self.select(is_nan, x, rounded)
    }
}
