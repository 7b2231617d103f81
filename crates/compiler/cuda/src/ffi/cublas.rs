//! cuBLASLt, as `cublasLt.h` declares it. Its matrices are column-major.

use std::ffi::{c_char, c_int, c_void};

use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_tensor::DType;

use super::search::{Search, Wanted};
use super::{DevicePointer, Handle, Owned, Status, call, functions, scale, text_at};

/// What NVIDIA recommends for Hopper.
pub(crate) const WORKSPACE_BYTES: usize = 32 << 20;

const ALLOC_FAILED: Status = 3;
const COMPUTE_32F: c_int = 68;
const COMPUTE_64F: c_int = 70;
const COMPUTE_32F_FAST_TF32: c_int = 77;
const DESC_TRANSA: c_int = 3;
const DESC_TRANSB: c_int = 4;
const DESC_EPILOGUE: c_int = 7;
const DESC_BIAS_POINTER: c_int = 8;
const EPILOGUE_BIAS: u32 = 4;
const LAYOUT_BATCH_COUNT: c_int = 5;
const LAYOUT_STRIDED_BATCH_OFFSET: c_int = 6;
const PREF_MAX_WORKSPACE_BYTES: c_int = 1;
const PREF_REDUCTION_SCHEME_MASK: c_int = 3;
/// Those for B, C and D follow it.
const PREF_MIN_ALIGNMENT_A_BYTES: c_int = 5;
const REDUCTION_SCHEME_COMPUTE_TYPE: u32 = 2;

#[derive(Default)]
#[repr(C)]
pub(crate) struct Heuristic {
    algorithm: [u64; 8],
    workspace_bytes: usize,
    state: Status,
    waves: f32,
    reserved: [c_int; 4],
}

functions!(Api {
    fn cublasLtGetStatusString(status: Status) -> *const c_char;
    fn cublasLtCreate(library: *mut Handle) -> Status;
    fn cublasLtMatmulDescCreate(operation: *mut Handle, compute: c_int, scale_type: c_int) -> Status;
    fn cublasLtMatmulDescSetAttribute(operation: Handle, attribute: c_int, value: *const c_void, bytes: usize) -> Status;
    fn cublasLtMatmulDescDestroy(operation: Handle) -> Status;
    fn cublasLtMatrixLayoutCreate(layout: *mut Handle, data_type: c_int, rows: u64, columns: u64, leading: i64) -> Status;
    fn cublasLtMatrixLayoutSetAttribute(layout: Handle, attribute: c_int, value: *const c_void, bytes: usize) -> Status;
    fn cublasLtMatrixLayoutDestroy(layout: Handle) -> Status;
    fn cublasLtMatmulPreferenceCreate(preference: *mut Handle) -> Status;
    fn cublasLtMatmulPreferenceSetAttribute(preference: Handle, attribute: c_int, value: *const c_void, bytes: usize) -> Status;
    fn cublasLtMatmulPreferenceDestroy(preference: Handle) -> Status;
    fn cublasLtMatmulAlgoGetHeuristic(
        library: Handle, operation: Handle, a: Handle, b: Handle, c: Handle, d: Handle, preference: Handle,
        wanted: c_int, results: *mut Heuristic, found: *mut c_int
    ) -> Status;
    fn cublasLtMatmul(
        library: Handle, operation: Handle, alpha: *const c_void, a: DevicePointer, a_layout: Handle, b: DevicePointer,
        b_layout: Handle, beta: *const c_void, c: DevicePointer, c_layout: Handle, d: DevicePointer, d_layout: Handle,
        algorithm: *const [u64; 8], workspace: DevicePointer, workspace_bytes: usize, stream: Handle
    ) -> Status;
});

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
    library: &'static Cublas,
    gemm: Gemm,
    operation: Owned,
    layouts: [Owned; 3],
    choice: Heuristic,
}

pub(crate) struct Cublas {
    api: Api,
    handle: Handle,
}

type Setter = unsafe extern "C" fn(Handle, c_int, *const c_void, usize) -> Status;

/// `cudaDataType`.
fn data_type(dtype: DType) -> Option<c_int> {
    [(DType::F32, 0), (DType::F64, 1), (DType::F16, 2), (DType::BF16, 14)]
        .into_iter()
        .find(|it| it.0 == dtype)
        .map(|it| it.1)
}

impl Cublas {
    /// The card's context must be current.
    pub fn load(search: &Search, newest: u32) -> Result<Self> {
        let wanted = Wanted::of_toolkit("cuBLASLt", "libcublasLt", "nvidia-cublas", newest);
        let mut library = Self { api: search.load(&wanted, Api::bind)?, handle: Handle::default() };
        let mut handle = Handle::default();
        // SAFETY: it only writes the handle.
        unsafe { call!(library, cublasLtCreate(&mut handle)) }?;
        library.handle = handle;
        Ok(library)
    }

    /// Nothing if the library has no kernel for it. The card's context must be current.
    pub fn prepare(&'static self, gemm: &Gemm) -> Result<Option<PreparedGemm>> {
        let is_in_range = |it: &Matrix| it.leading.max(it.columns).max(gemm.batch) <= i32::MAX as usize;
        let (Some(element), Some(scale_type), true) = (
            data_type(gemm.dtype),
            data_type(gemm.dtype.accumulator()),
            gemm.matrices.iter().all(is_in_range),
        ) else {
            return Ok(None);
        };
        let compute = match gemm.dtype {
            DType::F64 => COMPUTE_64F,
            DType::F32 if gemm.allows_tf32 => COMPUTE_32F_FAST_TF32,
            _ => COMPUTE_32F,
        };
        let (api, [a, b, d]) = (&self.api, gemm.matrices);
        // SAFETY: each object goes with its destructor, and each attribute with the type that the header gives it.
        unsafe {
            let create = |handle| call!(self, cublasLtMatmulDescCreate(handle, compute, scale_type));
            let operation = Owned::new(create, api.cublasLtMatmulDescDestroy)?;
            let set = api.cublasLtMatmulDescSetAttribute;
            self.set(set, &operation, DESC_TRANSA, i32::from(a.is_transposed))?;
            self.set(set, &operation, DESC_TRANSB, i32::from(b.is_transposed))?;
            if let Some(alignment) = gemm.bias {
                self.set(set, &operation, DESC_EPILOGUE, EPILOGUE_BIAS)?;
                // The heuristic looks only at the pointer's alignment.
                self.set(set, &operation, DESC_BIAS_POINTER, alignment as DevicePointer)?;
            }
            let layout = |matrix: Matrix| {
                let (rows, columns, leading) =
                    (matrix.rows as u64, matrix.columns as u64, matrix.leading as i64);
                let create =
                    |handle| call!(self, cublasLtMatrixLayoutCreate(handle, element, rows, columns, leading));
                let (layout, set) = (
                    Owned::new(create, api.cublasLtMatrixLayoutDestroy)?,
                    api.cublasLtMatrixLayoutSetAttribute,
                );
                if gemm.batch > 1 {
                    self.set(set, &layout, LAYOUT_BATCH_COUNT, gemm.batch as i32)?;
                    self.set(set, &layout, LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride as i64)?;
                }
                Ok::<_, Error>(layout)
            };
            let layouts = [layout(a)?, layout(b)?, layout(d)?];

            let create = |handle| call!(self, cublasLtMatmulPreferenceCreate(handle));
            let preference = Owned::new(create, api.cublasLtMatmulPreferenceDestroy)?;
            let set = api.cublasLtMatmulPreferenceSetAttribute;
            self.set(set, &preference, PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES as u64)?;
            if gemm.dtype != gemm.dtype.accumulator() {
                // The other schemes round partial sums to 16 bits.
                self.set(set, &preference, PREF_REDUCTION_SCHEME_MASK, REDUCTION_SCHEME_COMPUTE_TYPE)?;
            }
            let alignments = [a.alignment, b.alignment, gemm.addend.unwrap_or(d.alignment), d.alignment];
            for (attribute, alignment) in (PREF_MIN_ALIGNMENT_A_BYTES..).zip(alignments) {
                self.set(set, &preference, attribute, alignment as u32)?;
            }

            let (mut choice, mut found, [a, b, d]) =
                (Heuristic::default(), 0, layouts.each_ref().map(|it| it.handle));
            let asked = call!(
                self,
                cublasLtMatmulAlgoGetHeuristic(
                    self.handle,
                    operation.handle,
                    a,
                    b,
                    d,
                    d,
                    preference.handle,
                    1,
                    &mut choice,
                    &mut found
                )
            );
            if asked.is_err() || found == 0 || choice.state != 0 {
                tracing::debug!("cuBLASLt has no kernel for {gemm:?}: {asked:?}");
                return Ok(None);
            }
            Ok(Some(PreparedGemm { library: self, gemm: gemm.clone(), operation, layouts, choice }))
        }
    }

    /// # Safety
    /// `set` takes this kind of object, whose attribute has the type `T`.
    unsafe fn set<T>(&self, set: Setter, object: &Owned, attribute: c_int, value: T) -> Result<()> {
        // SAFETY: the caller's promise.
        self.check("setting an attribute", unsafe {
            set(object.handle, attribute, (&raw const value).cast(), size_of::<T>())
        })
    }

    fn check(&self, action: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static string.
        let text = unsafe { text_at((self.api.cublasLtGetStatusString)(status)) };
        let kind = if status == ALLOC_FAILED { ErrorKind::ResourceExhausted } else { ErrorKind::Internal };
        Err(Error::new(kind, format!("cuBLASLt failed in {action}: {text}")))
    }
}

impl PreparedGemm {
    /// # Safety
    /// The pointers are to the workspace, A, B and D, and then the bias and C where there are such, all as the
    /// [`Gemm`] says. The context is current, and no other thread is in this call.
    pub unsafe fn launch(&self, pointers: &[DevicePointer], stream: Handle) -> Result<()> {
        let (library, [a, b, d]) = (self.library, self.layouts.each_ref().map(|it| it.handle));
        let (alpha, beta) =
            (scale(1, self.gemm.dtype), scale(self.gemm.addend.is_some().into(), self.gemm.dtype));
        let addend = if self.gemm.addend.is_some() { pointers[pointers.len() - 1] } else { pointers[3] };
        // SAFETY: the caller's promise.
        unsafe {
            if self.gemm.bias.is_some() {
                library.set(
                    library.api.cublasLtMatmulDescSetAttribute,
                    &self.operation,
                    DESC_BIAS_POINTER,
                    pointers[4],
                )?;
            }
            call!(
                library,
                cublasLtMatmul(
                    library.handle,
                    self.operation.handle,
                    alpha,
                    pointers[1],
                    a,
                    pointers[2],
                    b,
                    beta,
                    addend,
                    d,
                    pointers[3],
                    d,
                    &self.choice.algorithm,
                    pointers[0],
                    WORKSPACE_BYTES,
                    stream
                )
            )
        }
    }
}
