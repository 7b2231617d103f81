//! Run-time checks. The first that fails leaves a report, from which the host makes its error after the call.

use std::iter::zip;
use std::ops::Range;
use std::sync::Arc;

use tensorkiln_error::{Error, Result};
use tensorkiln_hlo::{Check, Origin, Piece};
use tensorkiln_tensor::{DType, Shape, Tensor};

use super::{Phase, THREADS, code};
use crate::address::{Address, Dense, Space};

/// The most elements that one block looks at.
const STRETCH: usize = 1 << 13;

/// What a report holds: the position of the first false element, and then the elements that the message shows.
pub(crate) struct Report {
    check: Arc<Check>,
    origin: Origin,
    /// The condition's, and then those of the operands that the message may show.
    shapes: Vec<Shape>,
    excerpts: Vec<Excerpt>,
    pub bytes: usize,
}

struct Excerpt {
    operand: usize,
    /// Whether it starts at the false element, rather than at the first.
    is_at_position: bool,
    within_report: Range<usize>,
}

impl Report {
    pub fn new(check: &Arc<Check>, origin: Origin, operands: &[Dense]) -> Self {
        let (mut excerpts, mut bytes) = (Vec::new(), size_of::<u64>());
        for piece in &check.message {
            let (operand, is_at_position, count) = match *piece {
                Piece::Element(operand) => (operand + 1, true, 1),
                Piece::Summary { operand, limit } => (operand + 1, false, limit.max(1)),
                Piece::Text(_) | Piece::Position => continue,
            };
            let start = bytes.next_multiple_of(16);
            bytes = start + count.min(operands[operand].len()) * operands[operand].dtype().size();
            excerpts.push(Excerpt { operand, is_at_position, within_report: start..bytes });
        }
        let shapes = operands.iter().map(|operand| operand.shape.clone()).collect();
        Self { check: check.clone(), origin, shapes, excerpts, bytes }
    }

    /// `failure` is what the check fails the call with.
    pub fn phases(
        &self,
        failure: usize,
        operands: &[Dense],
        scratch: &mut dyn FnMut(usize) -> Address,
    ) -> Result<Vec<Phase>> {
        let (len, mut phases) = (operands[0].len(), Vec::new());
        let if_false = |phase: &mut Phase| {
            format!("[&](u64 i) {{ return {}[i] ? ~0ull : i; }}", phase.read(operands[0].region()))
        };
        let mut phase = Phase { is_check: true, ..Phase::new("check", 1, len.min(STRETCH)) };
        phase.need_shared(THREADS * size_of::<u64>());
        let (count, value) = if len <= STRETCH {
            (len, if_false(&mut phase))
        } else {
            let shape = Shape::new(DType::U64, &[len.div_ceil(STRETCH)])?;
            let firsts = Dense { address: scratch(shape.byte_size()), shape };
            let mut finding = Phase::new("find false", firsts.len(), len);
            finding.need_shared(phase.shared_bytes);
            let (value, to) = (if_false(&mut finding), finding.write(firsts.region()));
            code!(
                finding,
                "const u64 begin = (u64)unit * {STRETCH}, end = op_min<u64>(begin + {STRETCH}, {len});"
            );
            code!(finding, "const u64 position = least(begin, end, shared, {value});");
            code!(finding, "if (threadIdx.x == 0) {to}[unit] = position;");
            phases.push(finding);
            (firsts.len(), format!("[&](u64 i) {{ return {}[i]; }}", phase.read(firsts.region())))
        };
        // It is read before the barriers in `least`, and written after them.
        code!(
            phase,
            "const bool is_first = !has_failed(control);\nconst u64 position = least(0, {count}, shared, {value});"
        );
        code!(phase, "if (is_first && position != ~0ull) {{");
        let report =
            Dense { address: Address::start_of(Space::Report), shape: Shape::new(DType::U8, &[self.bytes])? };
        let report = phase.write(report.region());
        for Excerpt { operand, is_at_position, within_report } in &self.excerpts {
            let (from, first) =
                (phase.read(operands[*operand].region()), if *is_at_position { "position" } else { "0" });
            code!(phase, "for (u64 i = threadIdx.x; i < {}; i += THREADS)", within_report.len());
            code!(phase, "{report}[{} + i] = ((u8*)({from} + {first}))[i];", within_report.start);
        }
        code!(
            phase,
            "if (threadIdx.x == 0) *(u64*){report} = position, fail(control, signals, {failure});\n}}"
        );
        phases.push(phase);
        Ok(phases)
    }

    pub fn error(&self, report: &[u8]) -> Result<Error> {
        let position = u64::from_le_bytes(*report.first_chunk().expect("a report has a position")) as usize;
        // Zeros stand for the elements that the message does not show.
        let mut operands: Vec<_> = self.shapes.iter().map(|shape| vec![0; shape.byte_size()]).collect();
        for Excerpt { operand, is_at_position, within_report } in &self.excerpts {
            let start = if *is_at_position { position * self.shapes[*operand].dtype().size() } else { 0 };
            operands[*operand][start..][..within_report.len()]
                .copy_from_slice(&report[within_report.clone()]);
        }
        let shown = zip(&self.shapes, operands)
            .skip(1)
            .map(|(shape, bytes)| Tensor::from_bytes(shape.clone(), &bytes));
        let shown = shown.collect::<Result<Vec<_>>>()?;
        Ok(self.check.failure(self.shapes[0].dims(), position, &shown, &self.origin))
    }
}
