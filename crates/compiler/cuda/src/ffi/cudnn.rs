//! cuDNN 9's forward convolution, as `cudnn.h` declares it.

use std::ffi::{c_char, c_int, c_void};

use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_tensor::DType;

use super::search::{Search, Wanted};
use super::{DevicePointer, Handle, Owned, Status, call, functions, scale, text_at};

const DEVICE_ALLOCATION_FAILED: Status = 4004;
const TENSOR_NHWC: c_int = 1;
const CROSS_CORRELATION: c_int = 1;
const TENSOR_OP_MATH: c_int = 1;
/// The default would use TF32.
const FMA_MATH: c_int = 3;
const DEFAULT_MATH: c_int = 0;
/// Implicit products, with and without a table of indices. Transforms would spread a NaN over a whole tile.
const ALGORITHMS: [c_int; 2] = [1, 0];
const MAX_WORKSPACE_BYTES: usize = 1 << 30;

functions!(Api {
    fn cudnnGetErrorString(status: Status) -> *const c_char;
    fn cudnnCreate(library: *mut Handle) -> Status;
    fn cudnnSetStream(library: Handle, stream: Handle) -> Status;
    fn cudnnCreateTensorDescriptor(tensor: *mut Handle) -> Status;
    fn cudnnSetTensor4dDescriptor(tensor: Handle, format: c_int, data_type: c_int, n: c_int, c: c_int, h: c_int, w: c_int) -> Status;
    fn cudnnDestroyTensorDescriptor(tensor: Handle) -> Status;
    fn cudnnCreateFilterDescriptor(filter: *mut Handle) -> Status;
    fn cudnnSetFilter4dDescriptor(filter: Handle, data_type: c_int, format: c_int, k: c_int, c: c_int, h: c_int, w: c_int) -> Status;
    fn cudnnDestroyFilterDescriptor(filter: Handle) -> Status;
    fn cudnnCreateConvolutionDescriptor(convolution: *mut Handle) -> Status;
    fn cudnnSetConvolution2dDescriptor(
        convolution: Handle, pad_h: c_int, pad_w: c_int, stride_h: c_int, stride_w: c_int, dilation_h: c_int,
        dilation_w: c_int, mode: c_int, compute_type: c_int
    ) -> Status;
    fn cudnnSetConvolutionGroupCount(convolution: Handle, groups: c_int) -> Status;
    fn cudnnSetConvolutionMathType(convolution: Handle, math: c_int) -> Status;
    fn cudnnDestroyConvolutionDescriptor(convolution: Handle) -> Status;
    fn cudnnGetConvolutionForwardWorkspaceSize(
        library: Handle, input: Handle, filter: Handle, convolution: Handle, output: Handle, algorithm: c_int,
        bytes: *mut usize
    ) -> Status;
    fn cudnnConvolutionForward(
        library: Handle, alpha: *const c_void, input: Handle, x: DevicePointer, filter: Handle, w: DevicePointer,
        convolution: Handle, algorithm: c_int, workspace: DevicePointer, workspace_bytes: usize, beta: *const c_void,
        output: Handle, y: DevicePointer
    ) -> Status;
});

/// Dense arrays, aligned to 16 bytes. Pairs are for the height and the width.
#[derive(Debug)]
pub(crate) struct Conv2d {
    pub dtype: DType,
    pub allows_tf32: bool,
    /// `[N, H, W, C]`.
    pub input: [usize; 4],
    /// `[O, H, W, C / groups]`.
    pub filter: [usize; 4],
    pub output: [usize; 4],
    /// On both sides.
    pub padding: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    pub groups: usize,
}

/// A convolution for which the library has a kernel.
pub(crate) struct PreparedConv {
    library: &'static Cudnn,
    dtype: DType,
    /// Of the input, the filter, the convolution and the output.
    descriptors: [Owned; 4],
    algorithm: c_int,
    pub workspace_bytes: usize,
}

pub(crate) struct Cudnn {
    api: Api,
    handle: Handle,
}

/// `cudnnDataType_t`.
fn data_type(dtype: DType) -> Option<c_int> {
    [(DType::F32, 0), (DType::F64, 1), (DType::F16, 2), (DType::BF16, 9)]
        .into_iter()
        .find(|it| it.0 == dtype)
        .map(|it| it.1)
}

impl Cudnn {
    /// The card's context must be current.
    pub fn load(search: &Search, newest: u32) -> Result<Self> {
        let wanted = Wanted {
            name: "cuDNN",
            files: vec!["libcudnn.so.9".into()],
            wheel: Some(format!("nvidia-cudnn-cu{newest}")),
        };
        let mut library = Self { api: search.load(&wanted, Api::bind)?, handle: Handle::default() };
        let mut handle = Handle::default();
        // SAFETY: it only writes the handle.
        unsafe { call!(library, cudnnCreate(&mut handle)) }?;
        library.handle = handle;
        Ok(library)
    }

    /// Nothing if the library has no kernel for it.
    ///
    /// # Safety
    /// The card's context is current, and no other thread is using the library.
    pub unsafe fn prepare(&'static self, conv: &Conv2d) -> Result<Option<PreparedConv>> {
        let lens = [conv.input, conv.filter, conv.output].map(|dims| dims.iter().product());
        let largest = [&lens[..], &conv.padding, &conv.strides, &conv.dilations].concat().into_iter().max();
        let (Some(element), Some(compute), true) =
            (data_type(conv.dtype), data_type(conv.dtype.accumulator()), largest <= Some(i32::MAX as usize))
        else {
            return Ok(None);
        };
        let math = match conv.dtype {
            DType::F32 if !conv.allows_tf32 => FMA_MATH,
            DType::F64 => DEFAULT_MATH,
            _ => TENSOR_OP_MATH,
        };
        let api = &self.api;
        // SAFETY: each descriptor goes with its destructor and its setters; the rest is the caller's promise.
        unsafe {
            let tensor = || {
                Owned::new(
                    |it| call!(self, cudnnCreateTensorDescriptor(it)),
                    api.cudnnDestroyTensorDescriptor,
                )
            };
            let descriptors = [
                tensor()?,
                Owned::new(
                    |it| call!(self, cudnnCreateFilterDescriptor(it)),
                    api.cudnnDestroyFilterDescriptor,
                )?,
                Owned::new(
                    |it| call!(self, cudnnCreateConvolutionDescriptor(it)),
                    api.cudnnDestroyConvolutionDescriptor,
                )?,
                tensor()?,
            ];
            let [input, filter, convolution, output] = descriptors.each_ref().map(|it| it.handle);
            let workspace_for = |algorithm| {
                // The sizes are given as NCHW, whatever the layout.
                for (tensor, dims) in [(input, conv.input), (output, conv.output)] {
                    let [n, h, w, c] = dims.map(|size| size as c_int);
                    call!(self, cudnnSetTensor4dDescriptor(tensor, TENSOR_NHWC, element, n, c, h, w))?;
                }
                let [k, h, w, c] = conv.filter.map(|size| size as c_int);
                call!(self, cudnnSetFilter4dDescriptor(filter, element, TENSOR_NHWC, k, c, h, w))?;
                let [p, s, d] =
                    [conv.padding, conv.strides, conv.dilations].map(|pair| pair.map(|it| it as c_int));
                call!(
                    self,
                    cudnnSetConvolution2dDescriptor(
                        convolution,
                        p[0],
                        p[1],
                        s[0],
                        s[1],
                        d[0],
                        d[1],
                        CROSS_CORRELATION,
                        compute
                    )
                )?;
                call!(self, cudnnSetConvolutionGroupCount(convolution, conv.groups as c_int))?;
                call!(self, cudnnSetConvolutionMathType(convolution, math))?;
                let mut bytes = 0;
                call!(
                    self,
                    cudnnGetConvolutionForwardWorkspaceSize(
                        self.handle,
                        input,
                        filter,
                        convolution,
                        output,
                        algorithm,
                        &mut bytes
                    )
                )?;
                Ok::<_, Error>(bytes)
            };
            for algorithm in ALGORITHMS {
                match workspace_for(algorithm) {
                    Ok(workspace_bytes) if workspace_bytes <= MAX_WORKSPACE_BYTES => {
                        return Ok(Some(PreparedConv {
                            library: self,
                            dtype: conv.dtype,
                            descriptors,
                            algorithm,
                            workspace_bytes,
                        }));
                    }
                    outcome => {
                        tracing::debug!("cuDNN's algorithm {algorithm} will not do for {conv:?}: {outcome:?}")
                    }
                }
            }
            Ok(None)
        }
    }

    fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static string.
        let text = unsafe { text_at((self.api.cudnnGetErrorString)(status)) };
        let kind = if status == DEVICE_ALLOCATION_FAILED {
            ErrorKind::ResourceExhausted
        } else {
            ErrorKind::Internal
        };
        Err(Error::new(kind, format!("{function} failed: {text}")))
    }
}

impl PreparedConv {
    /// # Safety
    /// The pointers are to the workspace, the input, the filter and the output, as the [`Conv2d`] says. The context is
    /// current, and no other thread is using the library.
    pub unsafe fn launch(&self, pointers: &[DevicePointer], stream: Handle) -> Result<()> {
        let (library, [input, filter, convolution, output]) =
            (self.library, self.descriptors.each_ref().map(|it| it.handle));
        let [alpha, beta] = [1, 0].map(|it| scale(it, self.dtype));
        // SAFETY: the caller's promise.
        unsafe {
            call!(library, cudnnSetStream(library.handle, stream))?;
            call!(
                library,
                cudnnConvolutionForward(
                    library.handle,
                    alpha,
                    input,
                    pointers[1],
                    filter,
                    pointers[2],
                    convolution,
                    self.algorithm,
                    pointers[0],
                    self.workspace_bytes,
                    beta,
                    output,
                    pointers[3]
                )
            )
        }
    }
}
