/* The part of TensorFlow's C API that Tensorkiln implements. docs/c.md is its manual.
 *
 * The names, the numbers and the layouts are TensorFlow's, so a program may be compiled against either header.
 *
 * A function that takes a TF_Status sets it, to TF_OK or to the cause of its failure. What a TF_New... function returns
 * is freed by the matching TF_Delete... one, which accepts NULL. A TF_Buffer that is to be filled must be empty. */
#ifndef TENSORFLOW_C_C_API_H_
#define TENSORFLOW_C_C_API_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The release of TensorFlow whose API and ops these are. */
const char* TF_Version(void);

/* ---- Status ---- */

typedef enum TF_Code {
  TF_OK = 0,
  TF_CANCELLED = 1,
  TF_UNKNOWN = 2,
  TF_INVALID_ARGUMENT = 3,
  TF_DEADLINE_EXCEEDED = 4,
  TF_NOT_FOUND = 5,
  TF_ALREADY_EXISTS = 6,
  TF_PERMISSION_DENIED = 7,
  TF_RESOURCE_EXHAUSTED = 8,
  TF_FAILED_PRECONDITION = 9,
  TF_ABORTED = 10,
  TF_OUT_OF_RANGE = 11,
  TF_UNIMPLEMENTED = 12,
  TF_INTERNAL = 13,
  TF_UNAVAILABLE = 14,
  TF_DATA_LOSS = 15,
  TF_UNAUTHENTICATED = 16
} TF_Code;

/* One thread at a time may use a status. */
typedef struct TF_Status TF_Status;

TF_Status* TF_NewStatus(void);
void TF_DeleteStatus(TF_Status* status);
TF_Code TF_GetCode(const TF_Status* status);
/* Valid until the status is next set. */
const char* TF_Message(const TF_Status* status);
void TF_SetStatus(TF_Status* status, TF_Code code, const char* message);
void TF_SetStatusFromIOError(TF_Status* status, int error_number, const char* context);
void TF_SetPayload(TF_Status* status, const char* key, const char* value);
void TF_ForEachPayload(const TF_Status* status, void (*visit)(const char* key, const char* value, void* capture),
                       void* capture);

/* ---- Buffers ---- */

typedef struct TF_Buffer {
  const void* data;
  size_t length;
  /* TF_DeleteBuffer calls it, unless it is NULL. */
  void (*data_deallocator)(void* data, size_t length);
} TF_Buffer;

TF_Buffer* TF_NewBuffer(void);
/* Copies the bytes. */
TF_Buffer* TF_NewBufferFromString(const void* bytes, size_t length);
void TF_DeleteBuffer(TF_Buffer* buffer);
TF_Buffer TF_GetBuffer(TF_Buffer* buffer);

/* ---- Tensors ---- */

typedef enum TF_DataType {
  TF_FLOAT = 1,
  TF_DOUBLE = 2,
  TF_INT32 = 3,
  TF_UINT8 = 4,
  TF_INT16 = 5,
  TF_INT8 = 6,
  TF_STRING = 7,
  TF_COMPLEX64 = 8,
  TF_COMPLEX = 8,
  TF_INT64 = 9,
  TF_BOOL = 10,
  TF_QINT8 = 11,
  TF_QUINT8 = 12,
  TF_QINT32 = 13,
  TF_BFLOAT16 = 14,
  TF_QINT16 = 15,
  TF_QUINT16 = 16,
  TF_UINT16 = 17,
  TF_COMPLEX128 = 18,
  TF_HALF = 19,
  TF_RESOURCE = 20,
  TF_VARIANT = 21,
  TF_UINT32 = 22,
  TF_UINT64 = 23
} TF_DataType;

/* The bytes of one element; 0 for strings, resources and variants. */
size_t TF_DataTypeSize(TF_DataType type);

/* A dense array in row-major order. */
typedef struct TF_Tensor TF_Tensor;

/* Uses `data` in place, and calls `deallocator` when it is done with it. Numbers that are not aligned to
 * TF_TensorDefaultAlignment() are copied and given back at once. Returns NULL if `length` is too small. */
TF_Tensor* TF_NewTensor(TF_DataType type, const int64_t* dims, int rank, void* data, size_t length,
                        void (*deallocator)(void* data, size_t length, void* argument), void* argument);
/* Fill it through TF_TensorData. Returns NULL if `length` is too small. */
TF_Tensor* TF_AllocateTensor(TF_DataType type, const int64_t* dims, int rank, size_t length);
void TF_DeleteTensor(TF_Tensor* tensor);
TF_DataType TF_TensorType(const TF_Tensor* tensor);
int TF_NumDims(const TF_Tensor* tensor);
int64_t TF_Dim(const TF_Tensor* tensor, int axis);
int64_t TF_TensorElementCount(const TF_Tensor* tensor);
size_t TF_TensorByteSize(const TF_Tensor* tensor);
void* TF_TensorData(const TF_Tensor* tensor);
bool TF_TensorIsAligned(const TF_Tensor* tensor);
size_t TF_TensorDefaultAlignment(void);
void TF_SetShape(TF_Tensor* tensor, const int64_t* dims, int rank);
/* The tensor itself if its memory is the library's and no other tensor shares it, or else NULL. */
TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor);
/* Makes `to` share the memory of `from`, as another type and shape of the same size. */
void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType type, TF_Tensor* to, const int64_t* dims, int rank,
                          TF_Status* status);
/* Replaces `to` with a serialised TensorProto's value. */
void TF_TensorFromProto(const TF_Buffer* proto, TF_Tensor* to, TF_Status* status);

/* An element of a TF_STRING tensor. In a tensor that you make, call TF_StringInit on each before anything else, and
 * TF_StringDealloc before you delete the tensor. A tensor that the library gives you frees its own. */
typedef struct TF_TString {
  size_t opaque[3];
} TF_TString;

typedef enum TF_TString_Type {
  TF_TSTR_SMALL = 0,
  TF_TSTR_LARGE = 1,
  TF_TSTR_OFFSET = 2,
  TF_TSTR_VIEW = 3
} TF_TString_Type;

void TF_StringInit(TF_TString* string);
void TF_StringCopy(TF_TString* string, const char* text, size_t length);
/* Does not copy, so the text must outlast the string's use. */
void TF_StringAssignView(TF_TString* string, const char* text, size_t length);
const char* TF_StringGetDataPointer(const TF_TString* string);
size_t TF_StringGetSize(const TF_TString* string);
size_t TF_StringGetCapacity(const TF_TString* string);
TF_TString_Type TF_StringGetType(const TF_TString* string);
void TF_StringDealloc(TF_TString* string);

/* TensorFlow's header has these as inline functions. */
#define TF_TString_Init TF_StringInit
#define TF_TString_Copy TF_StringCopy
#define TF_TString_AssignView TF_StringAssignView
#define TF_TString_GetDataPointer TF_StringGetDataPointer
#define TF_TString_GetSize TF_StringGetSize
#define TF_TString_GetCapacity TF_StringGetCapacity
#define TF_TString_GetType TF_StringGetType
#define TF_TString_Dealloc TF_StringDealloc

/* ---- Graphs ---- */

/* Threads may share a graph. It may be deleted before its sessions, which keep it alive. */
typedef struct TF_Graph TF_Graph;
/* A node. It lives as long as its graph. */
typedef struct TF_Operation TF_Operation;

typedef struct TF_Output {
  TF_Operation* oper;
  int index;
} TF_Output;

typedef struct TF_Input {
  TF_Operation* oper;
  int index;
} TF_Input;

TF_Graph* TF_NewGraph(void);
void TF_DeleteGraph(TF_Graph* graph);
/* NULL if there is none. */
TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* name);
/* Start with a position of 0. NULL comes after the last. */
TF_Operation* TF_GraphNextOperation(TF_Graph* graph, size_t* position);
/* -1 if the rank is unknown. */
int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output, TF_Status* status);
/* An unknown size is -1. */
void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* dims, int rank, TF_Status* status);
int TF_GraphNumFunctions(TF_Graph* graph);
void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* graph_def, TF_Status* status);
void TF_GraphVersions(TF_Graph* graph, TF_Buffer* version_def, TF_Status* status);
void TF_GraphGetOpDef(TF_Graph* graph, const char* op, TF_Buffer* op_def, TF_Status* status);
/* An OpList of all of TensorFlow's ops, whether Tensorkiln runs them or not. */
TF_Buffer* TF_GetAllOpList(void);

/* ---- Operations. A function that is given `room` for a list writes no more items than that. ---- */

const char* TF_OperationName(TF_Operation* operation);
const char* TF_OperationOpType(TF_Operation* operation);
const char* TF_OperationDevice(TF_Operation* operation);
void TF_OperationToNodeDef(TF_Operation* operation, TF_Buffer* node_def, TF_Status* status);

int TF_OperationNumOutputs(TF_Operation* operation);
TF_DataType TF_OperationOutputType(TF_Output output);
int TF_OperationOutputListLength(TF_Operation* operation, const char* argument, TF_Status* status);
int TF_OperationOutputNumConsumers(TF_Output output);
int TF_OperationOutputConsumers(TF_Output output, TF_Input* consumers, int room);

int TF_OperationNumInputs(TF_Operation* operation);
TF_DataType TF_OperationInputType(TF_Input input);
int TF_OperationInputListLength(TF_Operation* operation, const char* argument, TF_Status* status);
TF_Output TF_OperationInput(TF_Input input);
void TF_OperationAllInputs(TF_Operation* operation, TF_Output* inputs, int room);

int TF_OperationNumControlInputs(TF_Operation* operation);
int TF_OperationGetControlInputs(TF_Operation* operation, TF_Operation** inputs, int room);
int TF_OperationNumControlOutputs(TF_Operation* operation);
int TF_OperationGetControlOutputs(TF_Operation* operation, TF_Operation** outputs, int room);

/* ---- Attrs ---- */

typedef enum TF_AttrType {
  TF_ATTR_STRING = 0,
  TF_ATTR_INT = 1,
  TF_ATTR_FLOAT = 2,
  TF_ATTR_BOOL = 3,
  TF_ATTR_TYPE = 4,
  TF_ATTR_SHAPE = 5,
  TF_ATTR_TENSOR = 6,
  TF_ATTR_PLACEHOLDER = 7,
  TF_ATTR_FUNC = 8
} TF_AttrType;

typedef struct TF_AttrMetadata {
  unsigned char is_list;
  int64_t list_size;
  TF_AttrType type;
  /* The bytes of all its strings or the axes of all its shapes, or else -1. */
  int64_t total_size;
} TF_AttrMetadata;

int TF_OperationGetNumAttrs(TF_Operation* operation);
int TF_OperationGetAttrNameLength(TF_Operation* operation, int index);
/* No zero is written after a name, or after any other text here. */
void TF_OperationGetAttrName(TF_Operation* operation, int index, char* name, TF_Status* status);
TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation* operation, const char* attr, TF_Status* status);
void TF_OperationGetAttrValueProto(TF_Operation* operation, const char* attr, TF_Buffer* value, TF_Status* status);

void TF_OperationGetAttrInt(TF_Operation* operation, const char* attr, int64_t* value, TF_Status* status);
void TF_OperationGetAttrFloat(TF_Operation* operation, const char* attr, float* value, TF_Status* status);
void TF_OperationGetAttrBool(TF_Operation* operation, const char* attr, unsigned char* value, TF_Status* status);
void TF_OperationGetAttrType(TF_Operation* operation, const char* attr, TF_DataType* value, TF_Status* status);
void TF_OperationGetAttrString(TF_Operation* operation, const char* attr, void* text, size_t room, TF_Status* status);
void TF_OperationGetAttrShape(TF_Operation* operation, const char* attr, int64_t* dims, int room, TF_Status* status);
void TF_OperationGetAttrTensorShapeProto(TF_Operation* operation, const char* attr, TF_Buffer* shape,
                                         TF_Status* status);
/* The caller deletes the tensor. */
void TF_OperationGetAttrTensor(TF_Operation* operation, const char* attr, TF_Tensor** value, TF_Status* status);

void TF_OperationGetAttrIntList(TF_Operation* operation, const char* attr, int64_t* values, int room,
                                TF_Status* status);
void TF_OperationGetAttrFloatList(TF_Operation* operation, const char* attr, float* values, int room,
                                  TF_Status* status);
void TF_OperationGetAttrBoolList(TF_Operation* operation, const char* attr, unsigned char* values, int room,
                                 TF_Status* status);
void TF_OperationGetAttrTypeList(TF_Operation* operation, const char* attr, TF_DataType* values, int room,
                                 TF_Status* status);
/* These two point into `storage`, which needs the metadata's `total_size`. */
void TF_OperationGetAttrStringList(TF_Operation* operation, const char* attr, void** texts, size_t* lengths, int room,
                                   void* storage, size_t storage_size, TF_Status* status);
void TF_OperationGetAttrShapeList(TF_Operation* operation, const char* attr, int64_t** dims, int* ranks, int room,
                                  int64_t* storage, int storage_size, TF_Status* status);
/* The caller deletes the items of these two. */
void TF_OperationGetAttrTensorShapeProtoList(TF_Operation* operation, const char* attr, TF_Buffer** shapes, int room,
                                             TF_Status* status);
void TF_OperationGetAttrTensorList(TF_Operation* operation, const char* attr, TF_Tensor** values, int room,
                                   TF_Status* status);

/* ---- Importing a serialised GraphDef. Names in the options are those of the GraphDef. ---- */

typedef struct TF_ImportGraphDefOptions TF_ImportGraphDefOptions;

TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions(void);
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options);
/* Each node `name` becomes `prefix/name`. */
void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions* options, const char* prefix);
void TF_ImportGraphDefOptionsSetDefaultDevice(TF_ImportGraphDefOptions* options, const char* device);
/* A name or a prefix that is taken gets a suffix such as `_1`. */
void TF_ImportGraphDefOptionsSetUniquifyNames(TF_ImportGraphDefOptions* options, unsigned char is_on);
void TF_ImportGraphDefOptionsSetUniquifyPrefix(TF_ImportGraphDefOptions* options, unsigned char is_on);
/* What would take `name:index`, or wait for `name`, uses something that is in the graph already. */
void TF_ImportGraphDefOptionsAddInputMapping(TF_ImportGraphDefOptions* options, const char* name, int index,
                                             TF_Output instead);
void TF_ImportGraphDefOptionsRemapControlDependency(TF_ImportGraphDefOptions* options, const char* name,
                                                    TF_Operation* instead);
/* All that is imported waits for this operation. */
void TF_ImportGraphDefOptionsAddControlDependency(TF_ImportGraphDefOptions* options, TF_Operation* operation);
void TF_ImportGraphDefOptionsAddReturnOutput(TF_ImportGraphDefOptions* options, const char* name, int index);
int TF_ImportGraphDefOptionsNumReturnOutputs(const TF_ImportGraphDefOptions* options);
void TF_ImportGraphDefOptionsAddReturnOperation(TF_ImportGraphDefOptions* options, const char* name);
int TF_ImportGraphDefOptionsNumReturnOperations(const TF_ImportGraphDefOptions* options);

/* It owns the arrays that are read from it. */
typedef struct TF_ImportGraphDefResults TF_ImportGraphDefResults;

void TF_DeleteImportGraphDefResults(TF_ImportGraphDefResults* results);
void TF_ImportGraphDefResultsReturnOutputs(TF_ImportGraphDefResults* results, int* count, TF_Output** outputs);
void TF_ImportGraphDefResultsReturnOperations(TF_ImportGraphDefResults* results, int* count,
                                              TF_Operation*** operations);
void TF_ImportGraphDefResultsMissingUnusedInputMappings(TF_ImportGraphDefResults* results, int* count,
                                                        const char*** names, int** indices);

/* If an import fails, the graph is as it was. */
void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* graph_def, const TF_ImportGraphDefOptions* options,
                            TF_Status* status);
TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResults(TF_Graph* graph, const TF_Buffer* graph_def,
                                                            const TF_ImportGraphDefOptions* options, TF_Status* status);
void TF_GraphImportGraphDefWithReturnOutputs(TF_Graph* graph, const TF_Buffer* graph_def,
                                             const TF_ImportGraphDefOptions* options, TF_Output* outputs, int count,
                                             TF_Status* status);

/* ---- Sessions ---- */

typedef struct TF_SessionOptions TF_SessionOptions;

TF_SessionOptions* TF_NewSessionOptions(void);
void TF_DeleteSessionOptions(TF_SessionOptions* options);
/* Takes a serialised ConfigProto. */
void TF_SetConfig(TF_SessionOptions* options, const void* config, size_t length, TF_Status* status);
/* A session starts only if the target is empty. */
void TF_SetTarget(TF_SessionOptions* options, const char* target);

/* A graph's variables, tables and compiled code. */
typedef struct TF_Session TF_Session;

TF_Session* TF_NewSession(TF_Graph* graph, const TF_SessionOptions* options, TF_Status* status);
/* Fills an empty graph, restores the variables and runs the init op. The two buffers may be NULL. The MetaGraphDef's
 * signatures name the tensors to feed and to fetch. */
TF_Session* TF_LoadSessionFromSavedModel(const TF_SessionOptions* options, const TF_Buffer* run_options,
                                         const char* folder, const char* const* tags, int tag_count, TF_Graph* graph,
                                         TF_Buffer* meta_graph_def, TF_Status* status);
/* Any number of threads may call this at once. The caller keeps its `values`, and deletes the `results`, which are all
 * NULL after a failure. The two buffers may be NULL. */
void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options,
                   const TF_Output* feeds, TF_Tensor* const* values, int feed_count,
                   const TF_Output* fetches, TF_Tensor** results, int fetch_count,
                   const TF_Operation* const* targets, int target_count,
                   TF_Buffer* run_metadata, TF_Status* status);
void TF_ExtendSession(TF_Session* session, TF_Status* status);
/* Frees the model. Later calls fail with TF_CANCELLED. */
void TF_CloseSession(TF_Session* session, TF_Status* status);
void TF_DeleteSession(TF_Session* session, TF_Status* status);

typedef struct TF_DeviceList TF_DeviceList;

TF_DeviceList* TF_SessionListDevices(TF_Session* session, TF_Status* status);
void TF_DeleteDeviceList(TF_DeviceList* list);
int TF_DeviceListCount(const TF_DeviceList* list);
const char* TF_DeviceListName(const TF_DeviceList* list, int index, TF_Status* status);
const char* TF_DeviceListType(const TF_DeviceList* list, int index, TF_Status* status);
int64_t TF_DeviceListMemoryBytes(const TF_DeviceList* list, int index, TF_Status* status);
uint64_t TF_DeviceListIncarnation(const TF_DeviceList* list, int index, TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif
