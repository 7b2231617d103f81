/* What the test programs share. They run in a folder that has `graph.pb`, and `fixtures` and `digits` as links. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tensorflow/c/c_api.h>

static TF_Status* status;

#define CHECK(condition)                                                                                     \
  ((condition) ? (void)0                                                                                     \
               : (fprintf(stderr, "%s:%d: %s is false; the status is %d: %s\n", __FILE__, __LINE__, #condition, \
                          TF_GetCode(status), TF_Message(status)),                                           \
                  exit(1)))

/* Makes a call, which must leave this code in `status`. Some of TensorFlow's functions set it only if they fail. */
#define GIVES(code, call) (TF_SetStatus(status, TF_OK, ""), (void)(call), CHECK(TF_GetCode(status) == code))
#define OK(call) GIVES(TF_OK, call)

static inline void free_data(void* data, size_t length) { free(data); }

static inline TF_Buffer* read_file(const char* path) {
  enum { ROOM = 1 << 16 };
  FILE* file = fopen(path, "rb");
  CHECK(file);
  TF_Buffer* buffer = TF_NewBuffer();
  void* data = malloc(ROOM);
  *buffer = (TF_Buffer){data, fread(data, 1, ROOM, file), free_data};
  fclose(file);
  return buffer;
}

/* Leaves the outcome in `status`. */
static inline void import(TF_Graph* graph, const char* path, const char* prefix) {
  TF_Buffer* graph_def = read_file(path);
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_ImportGraphDefOptionsSetPrefix(options, prefix);
  TF_GraphImportGraphDef(graph, graph_def, options, status);
  TF_DeleteImportGraphDefOptions(options);
  TF_DeleteBuffer(graph_def);
}

static inline TF_Output output(TF_Graph* graph, const char* name) {
  TF_Output found = {TF_GraphOperationByName(graph, name), 0};
  CHECK(found.oper);
  return found;
}

static inline TF_Tensor* tensor_of(TF_DataType type, int rank, const int64_t* dims, const void* elements) {
  size_t length = TF_DataTypeSize(type);
  for (int axis = 0; axis < rank; axis++) length *= dims[axis];
  TF_Tensor* tensor = TF_AllocateTensor(type, dims, rank, length);
  if (length) memcpy(TF_TensorData(tensor), elements, length);
  return tensor;
}

/* A matrix of one row, [1, 2, 3]. */
static inline TF_Tensor* one_row(void) { return tensor_of(TF_FLOAT, 2, (int64_t[]){1, 3}, (float[]){1, 2, 3}); }

/* A call with one feed, which is then deleted, or with none. Leaves the outcome in `status`. */
static inline TF_Tensor* run(TF_Session* session, TF_Output feed, TF_Tensor* value, TF_Output fetch) {
  TF_Tensor* result = (TF_Tensor*)&result;
  TF_SessionRun(session, NULL, &feed, &value, value != NULL, &fetch, &result, 1, NULL, 0, NULL, status);
  CHECK((result != NULL) == (TF_GetCode(status) == TF_OK));
  TF_DeleteTensor(value);
  return result;
}

/* Whether a tensor is these two floats. It is then deleted. */
static inline int is_pair(TF_Tensor* tensor, float first, float second) {
  CHECK(tensor && TF_TensorType(tensor) == TF_FLOAT && TF_TensorByteSize(tensor) == 8 && TF_TensorIsAligned(tensor));
  const float* values = TF_TensorData(tensor);
  int is_equal = values[0] == first && values[1] == second;
  TF_DeleteTensor(tensor);
  return is_equal;
}

/* These two take a serialised ConfigProto with no zero in it, and leave the outcome in `status`. */
static inline TF_Session* start(TF_Graph* graph, const char* config) {
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, config, strlen(config), status);
  TF_Session* session = TF_NewSession(graph, options, status);
  TF_DeleteSessionOptions(options);
  return session;
}

static inline TF_Session* load(TF_Graph* graph, const char* config, const char* folder, const char* tag,
                               TF_Buffer* meta_graph_def) {
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, config, strlen(config), status);
  TF_Session* session = TF_LoadSessionFromSavedModel(options, NULL, folder, &tag, 1, graph, meta_graph_def, status);
  TF_DeleteSessionOptions(options);
  return session;
}
