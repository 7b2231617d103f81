//! The hash behind JAX's random keys, as one custom call. Spelt out, it would be most of a typical module's ops.

use tensorkiln_error::ensure;
use tensorkiln_tensor::DType;

use super::Lowered;
use crate::context::Cx;

/// From Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011).
const ROTATIONS: [[i32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
const PARITY: i32 = 0x1BD1_1BDA;

/// ThreeFry 2x32 with twenty rounds, for each element. The operands are the key's two words and then the counter's.
pub(super) fn call(cx: &mut Cx) -> Lowered {
    let [low, high, mut x, mut y] = cx.operands()?;
    let ir = &mut *cx.ir;
    ensure!(ir.dtype(low) == DType::U32, "ThreeFry takes words of uint32, not {}", ir.shape(low));
    let mixed = ir.xor(low, high)?;
    let keys = [low, high, ir.xor(mixed, PARITY)?];
    for group in 0..=5 {
        let counted = ir.add(keys[(group + 1) % 3], group)?;
        (x, y) = (ir.add(x, keys[group % 3])?, ir.add(y, counted)?);
        for bits in ROTATIONS[group % 2].into_iter().filter(|_| group < 5) {
            x = ir.add(x, y)?;
            let (raised, wrapped) = (ir.shl(y, bits)?, ir.shr(y, 32 - bits)?);
            let rotated = ir.or(raised, wrapped)?;
            y = ir.xor(x, rotated)?;
        }
    }
    Ok(vec![x, y])
}
