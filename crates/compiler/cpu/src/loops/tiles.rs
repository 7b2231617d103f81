//! The portable path: evaluates a loop body one op at a time on tiles that fit in the first-level cache, with
//! precompiled vector loops. It runs every body on every CPU.
#![allow(unsafe_code)]

use std::ptr;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tensorkiln_codegen::Expr;
use tensorkiln_error::Result;
use tensorkiln_hlo::{BinaryOp, Op, Reduction, UnaryOp, elementwise};
use tensorkiln_jit::{RowLoop, shared_function};
use tensorkiln_kernels::{Isa, wide_math};
use tensorkiln_tensor::{DType, Shape, Tensor};

const TILE: usize = 256;

pub(super) struct TileEvaluator {
    isa: Isa,
    inner: RowLoop,
    /// Sets of tiles that no thread is using: one for each node, and then four for reducing.
    idle: Mutex<Vec<Vec<Tensor>>>,
}

/// Some rows and columns of a stream.
#[derive(Clone, Copy)]
struct Patch {
    address: usize,
    row_stride: isize,
    column_stride: isize,
    rows: usize,
    columns: usize,
}

impl TileEvaluator {
    pub fn new(isa: Isa, inner: RowLoop) -> Self {
        Self { isa, inner, idle: Mutex::default() }
    }

    fn new_tiles(&self) -> Result<Vec<Tensor>> {
        let tile = |dtype: DType| Tensor::zeros(Shape::new(dtype, &[TILE])?);
        let mut tiles = Vec::new();
        for node in &self.inner.body {
            tiles.push(match &node.expr {
                Expr::Constant(value) => {
                    Tensor::from_bytes(Shape::new(node.dtype, &[TILE])?, &value.as_bytes()?.repeat(TILE))?
                }
                _ => tile(node.dtype)?,
            });
        }
        let result = tiles[tiles.len() - 1].dtype();
        Ok(tiles.into_iter().chain([tile(result)?, tile(result)?, tile(result)?, tile(result)?]).collect())
    }

    unsafe fn evaluate(&self, tiles: &mut [Tensor], patch: impl Fn(usize) -> Patch) -> Result<()> {
        let store = patch(self.inner.motions.len() - 1);
        let len = store.rows * store.columns;
        for (index, node) in self.inner.body.iter().enumerate() {
            let (earlier, [tile, ..]) = tiles.split_at_mut(index) else {
                unreachable!("each node has a tile")
            };
            match &node.expr {
                Expr::Constant(_) => {}
                // SAFETY: the patch is one that the kernel reads, and fits a tile.
                Expr::Load(stream) => unsafe { patch(*stream).exchange::<false>(tile) },
                Expr::Apply(op, operands) => {
                    let operands: SmallVec<[&Tensor; 3]> =
                        operands.iter().map(|&operand| &earlier[operand]).collect();
                    apply(self.isa, op, &operands, tile, len)?;
                }
            }
        }
        let (nodes, spare) = tiles.split_at_mut(self.inner.body.len());
        let result = nodes.last_mut().expect("a body has a result");
        // SAFETY: the patch is one that the kernel writes.
        unsafe {
            match self.inner.row_reduction {
                Some(reduction) => reduce_rows(reduction, result, store, spare)?,
                None => store.exchange::<true>(result),
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`tensorkiln_jit::RowsCode::run`].
    pub unsafe fn run(&self, addresses: &mut [usize], strides: &[isize], rows: usize, columns: usize) {
        const INFALLIBLE: &str = "tiles are small, and the body's types have been checked";
        let (row_strides, column_strides) = strides.split_at(addresses.len());
        let idle = self.idle.lock().pop();
        let mut tiles = idle.unwrap_or_else(|| self.new_tiles().expect(INFALLIBLE));
        // Short rows share a tile, unless each adds to what the one before it stored.
        let height = if row_strides[addresses.len() - 1] == 0 { 1 } else { (TILE / columns).max(1) };
        for row in (0..rows).step_by(height) {
            for column in (0..columns).step_by(TILE) {
                let patch = |stream: usize| {
                    let (row_stride, column_stride) = (row_strides[stream], column_strides[stream]);
                    let address = addresses[stream]
                        .wrapping_add_signed(row as isize * row_stride + column as isize * column_stride);
                    Patch {
                        address,
                        row_stride,
                        column_stride,
                        rows: height.min(rows - row),
                        columns: TILE.min(columns - column),
                    }
                };
                // SAFETY: the patches are within the caller's rows and columns.
                unsafe { self.evaluate(&mut tiles, patch) }.expect(INFALLIBLE);
            }
        }
        self.idle.lock().push(tiles);
    }
}

/// Computes the first `len` elements of a tile, with vector code for the functions that have some.
fn apply(isa: Isa, op: &Op, operands: &[&Tensor], tile: &mut Tensor, len: usize) -> Result<()> {
    let operand = |index: usize| operands[index].as_slice::<f32>().map(|elements| &elements[..len]);
    let function = if let Op::Unary(op) = op { shared_function(*op) } else { None };
    match (op, function, tile.dtype()) {
        (_, Some(function), DType::F32) => function.map(isa, operand(0)?, tile.as_mut_slice()?),
        (_, Some(function), DType::F64)
            if wide_math::apply(isa, function, &operands[0].as_slice()?[..len], tile.as_mut_slice()?) => {}
        (Op::Unary(UnaryOp::Sin), _, DType::F32) => wide_math::sin(isa, operand(0)?, tile.as_mut_slice()?),
        (Op::Unary(UnaryOp::Cos), _, DType::F32) => wide_math::cos(isa, operand(0)?, tile.as_mut_slice()?),
        (Op::Binary(BinaryOp::Pow), _, DType::F32) => {
            wide_math::pow(isa, operand(0)?, operand(1)?, tile.as_mut_slice()?)
        }
        _ => elementwise::apply(op, operands, tile, len)?,
    }
    Ok(())
}

/// Combines each row of `values` into the element of `store` for that row, by folding the rows in half.
unsafe fn reduce_rows(
    reduction: Reduction,
    values: &Tensor,
    store: Patch,
    spare: &mut [Tensor],
) -> Result<()> {
    let [left, right, folded, total] = spare else { unreachable!("there are four spare tiles") };
    let (op, size) = (Op::Binary(reduction.combiner()), values.dtype().size() as isize);
    let totals = Patch { columns: 1, ..store };
    let (mut source, mut width) = (values.as_ptr().expose_provenance(), store.columns);
    // SAFETY: `source` is always a tile that holds `store.rows` rows of `width` elements.
    unsafe {
        loop {
            let (half, row_stride) = (width / 2, width as isize * size);
            let part = |first: usize, columns: usize| Patch {
                address: source + first * size as usize,
                row_stride,
                column_stride: size,
                rows: store.rows,
                columns,
            };
            if width % 2 == 1 {
                totals.exchange::<false>(left);
                part(width - 1, 1).exchange::<false>(right);
                elementwise::apply(&op, &[left, right], total, store.rows)?;
                totals.exchange::<true>(total);
            }
            if half == 0 {
                return Ok(());
            }
            part(0, half).exchange::<false>(left);
            part(half, half).exchange::<false>(right);
            elementwise::apply(&op, &[left, right], folded, store.rows * half)?;
            (source, width) = (folded.as_ptr().expose_provenance(), half);
        }
    }
}

impl Patch {
    /// Copies the patch into a tile, row after row, or with `STORES` the other way.
    ///
    /// # Safety
    /// The patch can be read, or written. It fits in the tile, whose memory is its own.
    unsafe fn exchange<const STORES: bool>(self, tile: &mut Tensor) {
        // SAFETY: the caller's promise, with elements of the tile's size.
        unsafe {
            match tile.dtype().size() {
                1 => self.exchange_as::<[u8; 1], STORES>(tile),
                2 => self.exchange_as::<[u8; 2], STORES>(tile),
                4 => self.exchange_as::<[u8; 4], STORES>(tile),
                8 => self.exchange_as::<[u8; 8], STORES>(tile),
                _ => self.exchange_as::<[u8; 16], STORES>(tile),
            }
        }
    }

    unsafe fn exchange_as<T: Copy, const STORES: bool>(self, tile: &mut Tensor) {
        for row in 0..self.rows {
            let there = ptr::with_exposed_provenance_mut::<T>(
                self.address.wrapping_add_signed(row as isize * self.row_stride),
            );
            // SAFETY: the caller's promise.
            unsafe {
                let here = std::slice::from_raw_parts_mut(
                    tile.as_ptr().cast_mut().cast::<T>().add(row * self.columns),
                    self.columns,
                );
                let element = |column: usize| there.byte_offset(column as isize * self.column_stride);
                match (STORES, self.column_stride == size_of::<T>() as isize) {
                    (true, true) => there.copy_from_nonoverlapping(here.as_ptr(), self.columns),
                    (false, true) => there.copy_to_nonoverlapping(here.as_mut_ptr(), self.columns),
                    (false, false) if self.column_stride == 0 => here.fill(*there),
                    (true, false) => {
                        here.iter().enumerate().for_each(|(column, value)| *element(column) = *value)
                    }
                    (false, false) => {
                        here.iter_mut().enumerate().for_each(|(column, value)| *value = *element(column))
                    }
                }
            }
        }
    }
}
