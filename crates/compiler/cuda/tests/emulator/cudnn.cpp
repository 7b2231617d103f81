// cuDNN's forward convolution, as its manual defines it. To try the fallbacks, it has no kernel for a dilation above 2,
// and only one for groups.
#include <map>

#include "emulator.h"

// A filter's `n` counts its features.
struct cudnnTensorStruct { Element type; long n, c, h, w; };
struct cudnnFilterStruct : cudnnTensorStruct {};
struct cudnnConvolutionStruct { int padding[2], strides[2], dilations[2]; Element compute; int groups; cudnnMathType_t math; };
struct cudnnContext { CUstream stream; };

namespace cudnn {

constexpr size_t TABLE_BYTES = 1000;

Element element(cudnnDataType_t type) {
  return std::map<int, Element>{{CUDNN_DATA_HALF, Element::f16}, {CUDNN_DATA_BFLOAT16, Element::bf16},
                                {CUDNN_DATA_FLOAT, Element::f32}, {CUDNN_DATA_DOUBLE, Element::f64}}.at(type);
}

cudnnStatus_t describe(cudnnTensorStruct* tensor, cudnnTensorFormat_t format, cudnnDataType_t type, int n, int c, int h, int w) {
  REQUIRE(format == CUDNN_TENSOR_NHWC && n > 0 && c > 0 && h > 0 && w > 0);
  return *tensor = {element(type), n, c, h, w}, CUDNN_STATUS_SUCCESS;
}

void require_array(const void* start, const cudnnTensorStruct& tensor) {
  REQUIRE(is_device_memory(start, tensor.n * tensor.c * tensor.h * tensor.w * size_of(tensor.type)) && (uintptr_t)start % 16 == 0);
}

}  // namespace cudnn

extern "C" {
using namespace cudnn;

size_t cudnnGetCudartVersion() { return setting("cuDNN's CUDA"); }

cudnnStatus_t cudnnCreate(cudnnHandle_t* library) {
  if (is_to_fail(__func__)) return CUDNN_STATUS_NOT_INITIALIZED;
  return REQUIRE(has_context()), *library = new cudnnContext{}, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t library, CUstream stream) { return library->stream = stream, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* it) { return *it = new cudnnTensorStruct{}, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* it) { return *it = new cudnnFilterStruct{}, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* it) { return *it = new cudnnConvolutionStruct{}, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t it) { return delete it, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t it) { return delete it, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t it) { return delete it, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t it, int groups) { return it->groups = groups, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t it, cudnnMathType_t math) { return it->math = math, CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t it, cudnnTensorFormat_t format, cudnnDataType_t type, int n, int c, int h, int w) {
  return describe(it, format, type, n, c, h, w);
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t it, cudnnDataType_t type, cudnnTensorFormat_t format, int k, int c, int h, int w) {
  return describe(it, format, type, k, c, h, w);
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t it, int pad_h, int pad_w, int u, int v, int dilation_h, int dilation_w,
                                              cudnnConvolutionMode_t mode, cudnnDataType_t compute) {
  REQUIRE(mode == CUDNN_CROSS_CORRELATION && pad_h >= 0 && pad_w >= 0 && u > 0 && v > 0 && dilation_h > 0 && dilation_w > 0);
  return *it = {{pad_h, pad_w}, {u, v}, {dilation_h, dilation_w}, element(compute), 1, CUDNN_DEFAULT_MATH}, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, const cudnnTensorDescriptor_t x, const cudnnFilterDescriptor_t w,
                                                      const cudnnConvolutionDescriptor_t it, const cudnnTensorDescriptor_t y,
                                                      cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  const auto positions = [&](int axis, long size, long taps) { return 1 + (size + 2 * it->padding[axis] - ((taps - 1) * it->dilations[axis] + 1)) / it->strides[axis]; };
  const bool has_table = algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  REQUIRE(has_context() && (has_table || algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM));
  REQUIRE(y->n == x->n && y->c == w->n && x->c == w->c * it->groups && w->n % it->groups == 0);
  REQUIRE(y->h == positions(0, x->h, w->h) && y->w == positions(1, x->w, w->w));
  REQUIRE(x->type == y->type && w->type == y->type && it->compute == (y->type == Element::f64 ? y->type : Element::f32));
  REQUIRE(size_of(y->type) > 2 || it->math == CUDNN_TENSOR_OP_MATH);
  if (it->dilations[0] > 2 || it->dilations[1] > 2 || (has_table && it->groups > 1)) return CUDNN_STATUS_NOT_SUPPORTED;
  return *bytes = has_table ? TABLE_BYTES : 0, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t library, const void* alpha, const cudnnTensorDescriptor_t input, const void* x,
                                      const cudnnFilterDescriptor_t filter, const void* w, const cudnnConvolutionDescriptor_t convolution,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace, size_t workspace_bytes, const void* beta,
                                      const cudnnTensorDescriptor_t output, void* y) {
  size_t needed;
  REQUIRE(cudnnGetConvolutionForwardWorkspaceSize(library, input, filter, convolution, output, algorithm, &needed) == CUDNN_STATUS_SUCCESS);
  REQUIRE(workspace_bytes >= needed && is_device_memory(workspace, needed) && (uintptr_t)workspace % 16 == 0);
  REQUIRE(load_scale(output->type, alpha) == 1 && load_scale(output->type, beta) == 0);
  require_array(x, *input), require_array(w, *filter), require_array(y, *output);

  if (is_to_fail(__func__)) return CUDNN_STATUS_NOT_SUPPORTED;
  count("convolution");
  enqueue(library->stream, [=, in = *input, taps = *filter, out = *output, it = *convolution] {
    const bool as_tf32 = it.math != CUDNN_FMA_MATH;
    memset(workspace, 0xff, needed);
    for (long at = 0; at < out.n * out.h * out.w * out.c; ++at) {
      const long feature = at % out.c, across = at / out.c % out.w, down = at / out.c / out.w % out.h, image = at / out.c / out.w / out.h;
      double sum = 0;
      for (long tap = 0; tap < taps.h * taps.w; ++tap) {
        const long row = down * it.strides[0] + tap / taps.w * it.dilations[0] - it.padding[0];
        const long column = across * it.strides[1] + tap % taps.w * it.dilations[1] - it.padding[1];
        if (row < 0 || row >= in.h || column < 0 || column >= in.w) continue;
        const long pixel = ((image * in.h + row) * in.w + column) * in.c + feature / (out.c / it.groups) * taps.c;
        for (long channel = 0; channel < taps.c; ++channel)
          sum += load(in.type, x, pixel + channel, as_tf32) * load(in.type, w, (feature * taps.h * taps.w + tap) * taps.c + channel, as_tf32);
      }
      store(out.type, y, at, sum);
    }
  });
  return CUDNN_STATUS_SUCCESS;
}
}
