//! cuDNN 9's forward convolution.

use std::ffi::c_int;

use cudarc::cudnn::sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
use cudarc::cudnn::sys::cudnnTensorFormat_t::CUDNN_TENSOR_NHWC;
use cudarc::cudnn::sys::{self, cudnnConvolutionFwdAlgo_t as Algorithm, cudnnDataType_t, cudnnMathType_t};
use libloading::Library;
use tensorkiln_error::{Result, ensure, unsupported};
use tensorkiln_tensor::DType;

use super::search::{Search, Wanted};
use super::{DevicePointer, Handle, Owned, Stream, call, cublas, on_card, output, owned, scale};

/// cuDNN 9.11 dropped the cards before this one.
pub(crate) const LEAST_CAPABILITY: u32 = 75;

const MAX_WORKSPACE_BYTES: usize = 1 << 30;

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
    cudnn: &'static Cudnn,
    dtype: DType,
    /// The input and the output.
    images: [Owned<sys::cudnnTensorDescriptor_t>; 2],
    filter: Owned<sys::cudnnFilterDescriptor_t>,
    convolution: Owned<sys::cudnnConvolutionDescriptor_t>,
    algorithm: Algorithm,
    pub workspace_bytes: usize,
}

pub(crate) struct Cudnn {
    library: &'static Library,
    handle: Handle<sys::cudnnHandle_t>,
}

fn data_type(dtype: DType) -> Result<cudnnDataType_t> {
    match dtype {
        DType::F16 => Ok(cudnnDataType_t::CUDNN_DATA_HALF),
        DType::BF16 => Ok(cudnnDataType_t::CUDNN_DATA_BFLOAT16),
        DType::F32 => Ok(cudnnDataType_t::CUDNN_DATA_FLOAT),
        DType::F64 => Ok(cudnnDataType_t::CUDNN_DATA_DOUBLE),
        _ => Err(unsupported!("it does not convolve {dtype}")),
    }
}

impl Cudnn {
    /// Nothing if the library is there but does not start. The card's context must be current.
    pub fn load(search: &Search, newest: u32) -> Result<Option<Self>> {
        let wheel = Some(format!("nvidia-cudnn-cu{newest}"));
        let library = search.load(&Wanted { name: "cuDNN", files: vec!["libcudnn.so.9".into()], wheel })?;
        // SAFETY: that is the function's type.
        let version = unsafe { library.get::<extern "C" fn() -> usize>(b"cudnnGetCudartVersion") };
        let made_for = version.map_err(|error| unsupported!("this is no cuDNN 9: {error}"))?() as u32 / 1000;
        // Its builds for all versions of CUDA have one name. Each asks the loader for its own cuBLASLt, and may end the
        // process if that is not found.
        let started = match made_for <= newest {
            true => search.load(&cublas::wanted(made_for..=made_for)).and_then(|_| {
                // SAFETY: it only writes the handle.
                unsafe { output(|handle| call!(library, cudnnCreate(handle))) }
            }),
            false => Err(unsupported!("it is for CUDA {made_for}, but this driver and card need {newest}")),
        };
        let started = started.inspect_err(|error| tracing::warn!("doing without cuDNN: {error}"));
        Ok(started.ok().map(|handle| Self { library, handle: Handle(handle) }))
    }

    /// An error says why the library has no kernel for it.
    ///
    /// # Safety
    /// The card's context is current, and no other thread is using the library.
    pub unsafe fn prepare(&'static self, conv: &Conv2d) -> Result<PreparedConv> {
        let lens = [conv.input, conv.filter, conv.output].map(|dims| dims.iter().product());
        let largest = [&lens[..], &conv.padding, &conv.strides, &conv.dilations].concat().into_iter().max();
        ensure!(largest <= Some(i32::MAX as usize), "its sizes need more than 32 bits");
        let images = [self.image(conv.dtype, conv.input)?, self.image(conv.dtype, conv.output)?];
        let (filter, convolution) = (self.filter(conv)?, self.convolution(conv)?);
        let ([x, y], w, spec) =
            (images.each_ref().map(|it| it.handle.0), filter.handle.0, convolution.handle.0);
        let with_workspace = |algorithm| {
            // SAFETY: the descriptors are alive; the rest is the caller's promise.
            let bytes = unsafe {
                output(|bytes| {
                    call!(
                        self.library,
                        cudnnGetConvolutionForwardWorkspaceSize(
                            self.handle.0,
                            x,
                            w,
                            spec,
                            y,
                            algorithm,
                            bytes
                        )
                    )
                })?
            };
            ensure!(bytes <= MAX_WORKSPACE_BYTES, "it needs a workspace of {bytes} bytes");
            Ok((algorithm, bytes))
        };
        // Implicit products, with and without a table of indices. Transforms would spread a NaN over a whole tile.
        let (algorithm, workspace_bytes) =
            with_workspace(Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM)
                .or_else(|_| with_workspace(Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM))?;
        Ok(PreparedConv {
            cudnn: self,
            dtype: conv.dtype,
            images,
            filter,
            convolution,
            algorithm,
            workspace_bytes,
        })
    }

    fn image(&self, dtype: DType, dims: [usize; 4]) -> Result<Owned<sys::cudnnTensorDescriptor_t>> {
        let (element, [n, h, w, c]) = (data_type(dtype)?, dims.map(|size| size as c_int));
        // SAFETY: the descriptor goes with its destructor and its setter.
        unsafe {
            let it = owned!(self.library, cudnnCreateTensorDescriptor(), cudnnDestroyTensorDescriptor)?;
            // The sizes are given as NCHW, whatever the layout.
            call!(
                self.library,
                cudnnSetTensor4dDescriptor(it.handle.0, CUDNN_TENSOR_NHWC, element, n, c, h, w)
            )?;
            Ok(it)
        }
    }

    fn filter(&self, conv: &Conv2d) -> Result<Owned<sys::cudnnFilterDescriptor_t>> {
        let (element, [k, h, w, c]) = (data_type(conv.dtype)?, conv.filter.map(|size| size as c_int));
        // SAFETY: the descriptor goes with its destructor and its setter.
        unsafe {
            let it = owned!(self.library, cudnnCreateFilterDescriptor(), cudnnDestroyFilterDescriptor)?;
            call!(
                self.library,
                cudnnSetFilter4dDescriptor(it.handle.0, element, CUDNN_TENSOR_NHWC, k, c, h, w)
            )?;
            Ok(it)
        }
    }

    fn convolution(&self, conv: &Conv2d) -> Result<Owned<sys::cudnnConvolutionDescriptor_t>> {
        let math = match conv.dtype {
            // The default would use TF32.
            DType::F32 if !conv.allows_tf32 => cudnnMathType_t::CUDNN_FMA_MATH,
            DType::F64 => cudnnMathType_t::CUDNN_DEFAULT_MATH,
            _ => cudnnMathType_t::CUDNN_TENSOR_OP_MATH,
        };
        let (library, mode, sums) =
            (self.library, CUDNN_CROSS_CORRELATION, data_type(conv.dtype.accumulator())?);
        let [p, s, d] = [conv.padding, conv.strides, conv.dilations].map(|pair| pair.map(|it| it as c_int));
        // SAFETY: the descriptor goes with its destructor and its setters.
        unsafe {
            let owned =
                owned!(library, cudnnCreateConvolutionDescriptor(), cudnnDestroyConvolutionDescriptor)?;
            let it = owned.handle.0;
            call!(
                library,
                cudnnSetConvolution2dDescriptor(it, p[0], p[1], s[0], s[1], d[0], d[1], mode, sums)
            )?;
            call!(library, cudnnSetConvolutionGroupCount(it, conv.groups as c_int))?;
            call!(library, cudnnSetConvolutionMathType(it, math)).map(|()| owned)
        }
    }
}

impl PreparedConv {
    /// # Safety
    /// The pointers are to the workspace, the input, the filter and the output, as the [`Conv2d`] says. The context is
    /// current, and no other thread is using the library.
    pub unsafe fn launch(&self, pointers: &[DevicePointer], stream: Stream) -> Result<()> {
        let Cudnn { library, handle } = self.cudnn;
        let [input, output] = self.images.each_ref().map(|it| it.handle.0);
        let [alpha, beta] = [1, 0].map(|factor| scale(factor, self.dtype));
        let [workspace, x, w, y] = [0, 1, 2, 3].map(|index| on_card(pointers[index]));
        // SAFETY: the caller's promise.
        unsafe {
            call!(library, cudnnSetStream(handle.0, stream.0.cast()))?;
            call!(
                library,
                cudnnConvolutionForward(
                    handle.0,
                    alpha,
                    input,
                    x,
                    self.filter.handle.0,
                    w,
                    self.convolution.handle.0,
                    self.algorithm,
                    workspace,
                    self.workspace_bytes,
                    beta,
                    output,
                    y
                )
            )
        }
    }
}
