// cuBLASLt's product, as its manual defines it. To try the fallbacks, it has no kernel for a multiple of 7 terms, nor
// for a bias on a batch.
#include <array>
#include <map>

#include "emulator.h"

namespace cublas {

struct Operation { cublasComputeType_t compute; int32_t transposes[2]; uint32_t epilogue; const void* bias; };
struct Layout { Element type; uint64_t rows, columns; int64_t leading; int32_t batch; int64_t batch_stride; };
struct Preference { uint64_t workspace_bytes; uint32_t schemes, alignments[4]; };

template <class T> cublasStatus_t set(T& attribute, const void* value, size_t bytes) {
  REQUIRE(bytes == sizeof(T));
  return memcpy(&attribute, value, bytes), CUBLAS_STATUS_SUCCESS;
}

// The rows, the columns and the terms of the product.
std::array<uint64_t, 3> sizes(const Operation& operation, const Layout& a, const Layout& b, const Layout& d) {
  const bool is_a_turned = operation.transposes[0] == CUBLAS_OP_T, is_b_turned = operation.transposes[1] == CUBLAS_OP_T;
  const uint64_t terms = is_a_turned ? a.rows : a.columns;
  REQUIRE(d.rows == (is_a_turned ? a.columns : a.rows) && d.columns == (is_b_turned ? b.rows : b.columns));
  REQUIRE(terms == (is_b_turned ? b.columns : b.rows) && a.batch == d.batch && b.batch == d.batch);
  REQUIRE(a.type == d.type && b.type == d.type && (operation.compute == CUBLAS_COMPUTE_64F) == (d.type == Element::f64));
  REQUIRE(operation.compute != CUBLAS_COMPUTE_32F_FAST_TF32 || d.type == Element::f32);
  return {d.rows, d.columns, terms};
}

void require_matrix(const void* start, const Layout& layout, uint64_t alignment) {
  const size_t size = size_of(layout.type);
  const size_t last = (layout.batch - 1) * layout.batch_stride + (layout.columns - 1) * layout.leading + layout.rows;
  REQUIRE(is_device_memory(start, last * size) && ((uintptr_t)start | layout.batch_stride * size) % alignment == 0);
}

}  // namespace cublas

extern "C" {
using namespace cublas;

cublasStatus_t cublasLtCreate(cublasLtHandle_t* library) {
  if (is_to_fail(__func__)) return CUBLAS_STATUS_NOT_INITIALIZED;
  return REQUIRE(has_context()), *library = (cublasLtHandle_t)library, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t it) { return delete (Operation*)it, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t it) { return delete (Layout*)it, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t it) { return delete (Preference*)it, CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* it, cublasComputeType_t compute, cudaDataType scale) {
  REQUIRE(compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_FAST_TF32 || compute == CUBLAS_COMPUTE_64F);
  REQUIRE(scale == (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F));
  return *it = (cublasLtMatmulDesc_t) new Operation{compute, {CUBLAS_OP_N, CUBLAS_OP_N}, 0, nullptr}, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t it, cublasLtMatmulDescAttributes_t attribute, const void* value, size_t bytes) {
  Operation& operation = *(Operation*)it;
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) return set(operation.transposes[0], value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSB) return set(operation.transposes[1], value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) return set(operation.epilogue, value, bytes);
  return REQUIRE(attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER), set(operation.bias, value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* it, cudaDataType type, uint64_t rows, uint64_t columns, int64_t leading) {
  const std::map<int, Element> types = {{CUDA_R_16F, Element::f16}, {CUDA_R_16BF, Element::bf16}, {CUDA_R_32F, Element::f32}, {CUDA_R_64F, Element::f64}};
  REQUIRE(rows > 0 && columns > 0 && leading >= (int64_t)rows);
  return *it = (cublasLtMatrixLayout_t) new Layout{types.at(type), rows, columns, leading, 1, 0}, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t it, cublasLtMatrixLayoutAttribute_t attribute, const void* value, size_t bytes) {
  if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return set(((Layout*)it)->batch, value, bytes);
  return REQUIRE(attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET), set(((Layout*)it)->batch_stride, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* it) {
  return *it = (cublasLtMatmulPreference_t) new Preference{0, ~0u, {256, 256, 256, 256}}, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t it, cublasLtMatmulPreferenceAttributes_t attribute, const void* value, size_t bytes) {
  const std::map<int, int> operands = {{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 0}, {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 1},
                                       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 2}, {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 3}};
  Preference& preference = *(Preference*)it;
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return set(preference.workspace_bytes, value, bytes);
  if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return set(preference.schemes, value, bytes);
  return set(preference.alignments[operands.at(attribute)], value, bytes);
}

// The algorithm holds all that the preference promised.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t it, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t d, cublasLtMatmulPreference_t wishes, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  const Operation& operation = *(Operation*)it;
  const auto [workspace_bytes, schemes, alignments] = *(Preference*)wishes;
  REQUIRE(has_context() && wanted == 1 && (size_of(((Layout*)d)->type) > 2 || schemes == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
  if (sizes(operation, *(Layout*)a, *(Layout*)b, *(Layout*)d)[2] % 7 == 0) return CUBLAS_STATUS_NOT_SUPPORTED;
  *found = !operation.bias || ((Layout*)d)->batch == 1;
  const uint64_t bias_alignment = operation.bias ? (uintptr_t)operation.bias & -(uintptr_t)operation.bias : 1;
  results[0] = {{{alignments[0], alignments[1], alignments[2], alignments[3], bias_alignment, workspace_bytes}}, workspace_bytes, CUBLAS_STATUS_SUCCESS, 1, {}};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t it, const void* alpha_at, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta_at, const void* c, cublasLtMatrixLayout_t c_layout,
                              void* d, cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, CUstream stream) {
  const Operation operation = *(Operation*)it;
  const std::array<Layout, 4> layouts = {*(Layout*)a_layout, *(Layout*)b_layout, *(Layout*)c_layout, *(Layout*)d_layout};
  const std::array<const void*, 4> operands = {a, b, c, d};
  const Element type = layouts[3].type;
  const double alpha = load_scale(type, alpha_at), beta = load_scale(type, beta_at);
  const auto size = sizes(operation, layouts[0], layouts[1], layouts[3]);
  for (int i = 0; i < 4; ++i) require_matrix(operands[i], layouts[i], algorithm->data[i]);
  const bool has_bias = operation.epilogue == CUBLASLT_EPILOGUE_BIAS, as_tf32 = operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if (has_bias) require_matrix(operation.bias, {type, size[0], 1, 0, 1, 0}, algorithm->data[4]);
  REQUIRE(workspace_bytes >= algorithm->data[5] && is_device_memory(workspace, workspace_bytes) && (uintptr_t)workspace % 256 == 0);

  if (is_to_fail(__func__)) return CUBLAS_STATUS_NOT_SUPPORTED;
  count("gemm");
  enqueue(stream, [=] {
    const auto index = [&](int operand, int batch, size_t row, size_t column) {
      if (operand < 2 && operation.transposes[operand] == CUBLAS_OP_T) std::swap(row, column);
      return batch * layouts[operand].batch_stride + column * layouts[operand].leading + row;
    };
    memset(workspace, 0xff, std::min(workspace_bytes, 1ul << 20));
    for (int batch = 0; batch < layouts[3].batch; ++batch)
      for (size_t column = 0; column < size[1]; ++column) {
        std::vector<double> sums(size[0]);
        for (size_t term = 0; term < size[2]; ++term) {
          const double factor = load(type, b, index(1, batch, term, column), as_tf32);
          for (size_t row = 0; row < size[0]; ++row) sums[row] += load(type, a, index(0, batch, row, term), as_tf32) * factor;
        }
        for (size_t row = 0; row < size[0]; ++row) {
          const double added = beta == 0 ? 0 : beta * load(type, c, index(2, batch, row, column));
          store(type, d, index(3, batch, row, column), alpha * sums[row] + added + (has_bias ? load(type, operation.bias, row) : 0));
        }
      }
  });
  return CUBLAS_STATUS_SUCCESS;
}
}
