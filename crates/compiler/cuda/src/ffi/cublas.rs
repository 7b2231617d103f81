//! cuBLASLt's product. Its matrices are column-major.

use std::iter::zip;
use std::ops::RangeInclusive;

use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::{self, cublasComputeType_t as Compute, cudaDataType};
use libloading::Library;
use tensorkiln_error::{Result, ensure, unsupported};
use tensorkiln_tensor::DType;

use super::search::{OLDEST_CUDA, Search, Wanted};
use super::{DevicePointer, Handle, Owned, Stream, call, checked, on_card, output, owned, scale};

/// What NVIDIA recommends for Hopper.
pub(crate) const WORKSPACE_BYTES: usize = 32 << 20;

/// Sets an attribute of an [`Owned`]. The value must have the type that the header gives the attribute.
macro_rules! set {
    ($setter:ident, $object:expr, $attribute:expr, $value:expr) => {{
        let value = $value;
        call!(
            $object.library,
            $setter($object.handle.0, $attribute, (&raw const value).cast(), size_of_val(&value))
        )
    }};
}

/// A batch of column-major matrices, as they are stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub leading: usize,
    pub batch_stride: usize,
    /// Whether the product takes its transpose.
    pub is_transposed: bool,
    /// Of each matrix in the batch, in bytes.
    pub alignment: usize,
}

/// `D = A B`, plus a bias for each row and a `C` laid out as `D`, where those are asked for.
#[derive(Clone, Debug)]
pub(crate) struct Gemm {
    pub dtype: DType,
    pub allows_tf32: bool,
    pub batch: usize,
    /// A, B and D.
    pub matrices: [Matrix; 3],
    /// The alignments of those that are added.
    pub bias: Option<usize>,
    pub addend: Option<usize>,
}

/// A product for which the library has chosen a kernel.
pub(crate) struct PreparedGemm {
    cublas: &'static Cublas,
    gemm: Gemm,
    operation: Owned<sys::cublasLtMatmulDesc_t>,
    layouts: [Owned<sys::cublasLtMatrixLayout_t>; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
}

pub(crate) struct Cublas {
    library: &'static Library,
    handle: Handle<sys::cublasLtHandle_t>,
}

pub(super) fn wanted(versions: RangeInclusive<u32>) -> Wanted {
    Wanted::of_toolkit("cuBLASLt", "libcublasLt", "nvidia-cublas", versions)
}

fn data_type(dtype: DType) -> Result<cudaDataType> {
    match dtype {
        DType::F16 => Ok(cudaDataType::CUDA_R_16F),
        DType::BF16 => Ok(cudaDataType::CUDA_R_16BF),
        DType::F32 => Ok(cudaDataType::CUDA_R_32F),
        DType::F64 => Ok(cudaDataType::CUDA_R_64F),
        _ => Err(unsupported!("it does not multiply {dtype}")),
    }
}

impl Cublas {
    /// Nothing if the library is there but does not start. The card's context must be current.
    pub fn load(search: &Search, newest: u32) -> Result<Option<Self>> {
        let library = search.load(&wanted(OLDEST_CUDA..=newest))?;
        // SAFETY: it only writes the handle.
        let started = unsafe { output(|handle| call!(library, cublasLtCreate(handle))) };
        let started = started.inspect_err(|error| tracing::warn!("doing without cuBLASLt: {error}"));
        Ok(started.ok().map(|handle| Self { library, handle: Handle(handle) }))
    }

    /// An error says why the library has no kernel for it. The card's context must be current.
    pub fn prepare(&'static self, gemm: &Gemm) -> Result<PreparedGemm> {
        let is_in_range = |it: &Matrix| it.leading.max(it.columns).max(gemm.batch) <= i32::MAX as usize;
        ensure!(gemm.matrices.iter().all(is_in_range), "its sizes need more than 32 bits");
        let (operation, preference) = (self.operation(gemm)?, self.preference(gemm)?);
        let [a, b, d] = gemm.matrices.map(|matrix| self.layout(gemm, matrix));
        let (layouts, mut found) = ([a?, b?, d?], 0);
        let (handle, [a, b, d]) = (self.handle.0, layouts.each_ref().map(|it| it.handle.0));
        let (asked, wishes) = (operation.handle.0, preference.handle.0);
        // SAFETY: the objects are alive, and the library writes as many results as it has found.
        let choice = unsafe {
            output(|choice| {
                call!(
                    self.library,
                    cublasLtMatmulAlgoGetHeuristic(
                        handle,
                        asked,
                        a,
                        b,
                        d,
                        d,
                        wishes,
                        1,
                        choice,
                        &raw mut found
                    )
                )?;
                (found > 0).then_some(()).ok_or_else(|| unsupported!("it suggests none"))
            })?
        };
        checked("its suggestion", choice.state.result())?;
        Ok(PreparedGemm { cublas: self, gemm: gemm.clone(), operation, layouts, algorithm: choice.algo })
    }

    fn operation(&self, gemm: &Gemm) -> Result<Owned<sys::cublasLtMatmulDesc_t>> {
        let compute = match gemm.dtype {
            DType::F64 => Compute::CUBLAS_COMPUTE_64F,
            DType::F32 if gemm.allows_tf32 => Compute::CUBLAS_COMPUTE_32F_FAST_TF32,
            _ => Compute::CUBLAS_COMPUTE_32F,
        };
        let scale_type = data_type(gemm.dtype.accumulator())?;
        // SAFETY: the object goes with its destructor, and each attribute with its type.
        unsafe {
            let it = owned!(
                self.library,
                cublasLtMatmulDescCreate(compute, scale_type),
                cublasLtMatmulDescDestroy
            )?;
            for (attribute, matrix) in
                zip([CUBLASLT_MATMUL_DESC_TRANSA, CUBLASLT_MATMUL_DESC_TRANSB], gemm.matrices)
            {
                set!(cublasLtMatmulDescSetAttribute, it, attribute, i32::from(matrix.is_transposed))?;
            }
            if let Some(alignment) = gemm.bias {
                let epilogue = sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS;
                set!(cublasLtMatmulDescSetAttribute, it, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)?;
                // The heuristic looks only at the pointer's alignment.
                set!(cublasLtMatmulDescSetAttribute, it, CUBLASLT_MATMUL_DESC_BIAS_POINTER, alignment)?;
            }
            Ok(it)
        }
    }

    fn layout(&self, gemm: &Gemm, matrix: Matrix) -> Result<Owned<sys::cublasLtMatrixLayout_t>> {
        let (element, rows, columns) = (data_type(gemm.dtype)?, matrix.rows as u64, matrix.columns as u64);
        let (leading, batch, stride) = (matrix.leading as i64, gemm.batch as i32, matrix.batch_stride as i64);
        // SAFETY: the object goes with its destructor, and each attribute with its type.
        unsafe {
            let it = owned!(
                self.library,
                cublasLtMatrixLayoutCreate(element, rows, columns, leading),
                cublasLtMatrixLayoutDestroy
            )?;
            if batch > 1 {
                set!(cublasLtMatrixLayoutSetAttribute, it, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch)?;
                set!(
                    cublasLtMatrixLayoutSetAttribute,
                    it,
                    CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                    stride
                )?;
            }
            Ok(it)
        }
    }

    fn preference(&self, gemm: &Gemm) -> Result<Owned<sys::cublasLtMatmulPreference_t>> {
        let [a, b, d] = gemm.matrices.map(|matrix| matrix.alignment as u32);
        let mut wishes = vec![
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, a),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, b),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, gemm.addend.map_or(d, |c| c as u32)),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, d),
        ];
        if gemm.dtype != gemm.dtype.accumulator() {
            // The other schemes round partial sums to 16 bits.
            let scheme = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
            wishes.push((CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, scheme as u32));
        }
        // SAFETY: the object goes with its destructor, and each attribute with its type.
        unsafe {
            let it = owned!(self.library, cublasLtMatmulPreferenceCreate(), cublasLtMatmulPreferenceDestroy)?;
            let workspace = WORKSPACE_BYTES as u64;
            set!(
                cublasLtMatmulPreferenceSetAttribute,
                it,
                CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                workspace
            )?;
            for (attribute, value) in wishes {
                set!(cublasLtMatmulPreferenceSetAttribute, it, attribute, value)?;
            }
            Ok(it)
        }
    }
}

impl PreparedGemm {
    /// # Safety
    /// The pointers are to the workspace, A, B and D, and then the bias and C where there are such, all as the
    /// [`Gemm`] says. The context is current, and no other thread is in this call.
    pub unsafe fn launch(&self, pointers: &[DevicePointer], stream: Stream) -> Result<()> {
        let Self { cublas, gemm, operation, .. } = self;
        let [a_layout, b_layout, d_layout] = self.layouts.each_ref().map(|it| it.handle.0);
        let [alpha, beta] = [1, gemm.addend.is_some().into()].map(|factor| scale(factor, gemm.dtype));
        let addend = if gemm.addend.is_some() { pointers.len() - 1 } else { 3 };
        let [workspace, a, b, c, d] = [0, 1, 2, addend, 3].map(|index| on_card(pointers[index]));
        // SAFETY: the caller's promise.
        unsafe {
            if gemm.bias.is_some() {
                set!(
                    cublasLtMatmulDescSetAttribute,
                    operation,
                    CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                    pointers[4]
                )?;
            }
            call!(
                cublas.library,
                cublasLtMatmul(
                    cublas.handle.0,
                    operation.handle.0,
                    alpha,
                    a,
                    a_layout,
                    b,
                    b_layout,
                    beta,
                    c,
                    d_layout,
                    d,
                    d_layout,
                    &self.algorithm,
                    workspace,
                    WORKSPACE_BYTES,
                    stream.0.cast()
                )
            )
        }
    }
}
