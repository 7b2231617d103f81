/* What Tensorkiln's library and TensorFlow's both do. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "support.h"

static const TF_Output NOTHING;

static void count_payload(const char* key, const char* value, void* count) {
  *(int*)count += !strcmp(key, "key") && !strcmp(value, "value");
}

static void statuses_and_buffers(void) {
  TF_SetStatus(status, TF_ABORTED, "why");
  CHECK(TF_GetCode(status) == TF_ABORTED && !strcmp(TF_Message(status), "why"));
  int count = 0;
  TF_SetPayload(status, "key", "value");
  TF_ForEachPayload(status, count_payload, &count);
  CHECK(count == 1);
  TF_SetStatus(status, TF_OK, "ignored");
  CHECK(!strcmp(TF_Message(status), ""));
  GIVES(TF_NOT_FOUND, TF_SetStatusFromIOError(status, ENOENT, "file"));
  GIVES(TF_PERMISSION_DENIED, TF_SetStatusFromIOError(status, EACCES, "file"));

  TF_Buffer* buffer = TF_NewBufferFromString("a\0b", 3);
  CHECK(TF_GetBuffer(buffer).length == 3 && !memcmp(buffer->data, "a\0b", 3));
  TF_DeleteBuffer(buffer);
  TF_DeleteBuffer(NULL), TF_DeleteStatus(NULL), TF_DeleteTensor(NULL), TF_DeleteGraph(NULL);
  CHECK(!strncmp(TF_Version(), "2.", 2));
}

static void count_call(void* data, size_t length, void* count) { ++*(int*)count; }

static void tensors(void) {
  const size_t sizes[] = {0, 4, 8, 4, 1, 2, 1, 0, 8, 8, 1, 1, 1, 4, 2, 2, 2, 2, 16, 2, 0, 0, 4, 8, 1};
  for (int type = 1; type <= 24; type++) CHECK(TF_DataTypeSize((TF_DataType)type) == sizes[type]);

  static _Alignas(64) float memory[8] = {0, 1, 2, 3, 4, 5, 6, 7};
  const int64_t dims[] = {2, 3};
  int returned = 0;
  TF_Tensor* lent = TF_NewTensor(TF_FLOAT, dims, 2, memory, 24, count_call, &returned);
  CHECK(TF_TensorData(lent) == memory && TF_NumDims(lent) == 2 && TF_Dim(lent, 1) == 3);
  CHECK(TF_TensorElementCount(lent) == 6 && TF_TensorByteSize(lent) == 24 && !TF_TensorMaybeMove(lent));

  TF_Tensor* bits = TF_AllocateTensor(TF_INT32, NULL, 0, 4);
  CHECK(TF_TensorMaybeMove(bits) == bits);
  GIVES(TF_INVALID_ARGUMENT, TF_TensorBitcastFrom(lent, TF_INT32, bits, (int64_t[]){5}, 1, status));
  OK(TF_TensorBitcastFrom(lent, TF_INT32, bits, (int64_t[]){6}, 1, status));
  TF_DeleteTensor(lent);
  CHECK(returned == 0 && TF_TensorType(bits) == TF_INT32 && ((int*)TF_TensorData(bits))[1] == 0x3f800000);
  TF_SetShape(bits, dims, 2);
  CHECK(TF_NumDims(bits) == 2);
  TF_DeleteTensor(bits);
  CHECK(returned == 1);

  TF_Tensor* copied = TF_NewTensor(TF_FLOAT, dims, 1, memory + 1, 8, count_call, &returned);
  CHECK(returned == 2 && TF_TensorData(copied) != memory + 1);
  CHECK(is_pair(copied, 1, 2));
  CHECK(!TF_NewTensor(TF_FLOAT, dims, 2, memory, 23, count_call, &returned) && returned == 3);

  /* Two floats, of which the proto has one. */
  TF_Buffer* proto = TF_NewBufferFromString("\x08\x01\x12\x04\x12\x02\x08\x02\x2a\x04\x00\x00\x80\x3f", 14);
  TF_Tensor* unpacked = TF_AllocateTensor(TF_FLOAT, dims, 1, 8);
  OK(TF_TensorFromProto(proto, unpacked, status));
  CHECK(is_pair(unpacked, 1, 1));
  TF_DeleteBuffer(proto);
}

static void strings(TF_Session* session, TF_Graph* graph) {
  enum { COUNT = 5 };
  static const char text[] = "a text with a \0 in it, too long to lie in the string itself";
  const size_t lengths[COUNT] = {0, 22, 23, sizeof text, 40};
  TF_Tensor* input = TF_AllocateTensor(TF_STRING, (int64_t[]){COUNT}, 1, COUNT * sizeof(TF_TString));
  TF_TString* given = TF_TensorData(input);
  /* With TensorFlow's header the TF_TString_... functions are inline, so both sides must agree on the layout. */
  for (int i = 0; i < COUNT; i++) TF_StringInit(given + i);
  for (int i = 0; i < 3; i++) TF_StringCopy(given + i, text, lengths[i]);
  TF_TString_Copy(given + 3, text, lengths[3]);
  TF_StringAssignView(given + 4, text, lengths[4]);
  CHECK(TF_TString_GetType(given + 1) == TF_TSTR_SMALL && TF_StringGetType(given + 2) == TF_TSTR_LARGE);
  CHECK(TF_StringGetCapacity(given + 2) == 31 && TF_TString_GetDataPointer(given + 4) == text);

  TF_Output feed = output(graph, "echo_text"), fetch = output(graph, "PartitionedCall");
  TF_Tensor* echoed;
  OK(TF_SessionRun(session, NULL, &feed, &input, 1, &fetch, &echoed, 1, NULL, 0, NULL, status));
  CHECK(TF_TensorType(echoed) == TF_STRING && TF_TensorByteSize(echoed) == COUNT * sizeof(TF_TString));
  for (int i = 0; i < COUNT; i++) {
    const TF_TString* got = (TF_TString*)TF_TensorData(echoed) + i;
    CHECK(TF_TString_GetSize(got) == lengths[i] && !memcmp(TF_StringGetDataPointer(got), text, lengths[i]));
  }
  TF_DeleteTensor(echoed);
  TF_TString_Dealloc(given + 2);
  for (int i = 0; i < COUNT; i++) TF_StringDealloc(given + i);
  TF_DeleteTensor(input);
}

struct Caller {
  TF_Session* session;
  TF_Output feed, fetch;
  int wrong;
};

static void* call_often(void* argument) {
  struct Caller* caller = argument;
  TF_Status* own = TF_NewStatus();
  for (int i = 0; i < 50; i++) {
    const float rows[] = {i, 0, 0, i, 0, 0};
    TF_Tensor *x = tensor_of(TF_FLOAT, 2, (int64_t[]){1 + i % 2, 3}, rows), *y;
    TF_SessionRun(caller->session, NULL, &caller->feed, &x, 1, &caller->fetch, &y, 1, NULL, 0, NULL, own);
    caller->wrong += !y || TF_Dim(y, 0) != 1 + i % 2 || ((float*)TF_TensorData(y))[1] != 2 * i - 0.5f;
    TF_DeleteTensor(x), TF_DeleteTensor(y);
  }
  TF_DeleteStatus(own);
  return NULL;
}

static void* call_until_cancelled(void* argument) {
  struct Caller* caller = argument;
  TF_Status* own = TF_NewStatus();
  TF_Tensor* result;
  TF_SessionRun(caller->session, NULL, NULL, NULL, 0, &caller->fetch, &result, 1, NULL, 0, NULL, own);
  caller->wrong = TF_GetCode(own) != TF_CANCELLED;
  TF_DeleteStatus(own);
  return NULL;
}

static void close_during(TF_Session* session, TF_Output endless) {
  pthread_t thread;
  struct Caller caller = {session, NOTHING, endless, 0};
  CHECK(!pthread_create(&thread, NULL, call_until_cancelled, &caller));
  usleep(200000);
  OK(TF_CloseSession(session, status));
  CHECK(!pthread_join(thread, NULL) && !caller.wrong);
}

static void many_threads(TF_Session* session, TF_Output feed, TF_Output fetch) {
  enum { COUNT = 8 };
  pthread_t threads[COUNT];
  struct Caller callers[COUNT];
  for (int i = 0; i < COUNT; i++) {
    callers[i] = (struct Caller){session, feed, fetch, 0};
    CHECK(!pthread_create(threads + i, NULL, call_often, callers + i));
  }
  for (int i = 0; i < COUNT; i++) CHECK(!pthread_join(threads[i], NULL) && callers[i].wrong == 0);
}

static void saved_model(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_Buffer* meta_graph_def = TF_NewBuffer();
  GIVES(TF_NOT_FOUND, load(graph, "", "absent", "serve", NULL));
  GIVES(TF_NOT_FOUND, load(graph, "", "fixtures/tf2", "train", NULL));
  GIVES(TF_DATA_LOSS, load(graph, "", "damaged", "serve", NULL));
  char url[4096] = "file://";
  CHECK(getcwd(url + strlen(url), 4000));
  TF_Session* session;
  OK(session = load(graph, "", strcat(url, "/fixtures/tf2"), "serve", meta_graph_def));
  CHECK(memmem(meta_graph_def->data, meta_graph_def->length, "serving_default_x:0", 19));
  TF_DeleteBuffer(meta_graph_def);
  GIVES(TF_INVALID_ARGUMENT, load(graph, "", "fixtures/tf2", "serve", NULL));
  CHECK(TF_GraphNumFunctions(graph) > 5 && !TF_GraphOperationByName(graph, "absent"));

  TF_Output x = output(graph, "serving_default_x"), y = output(graph, "StatefulPartitionedCall_2");
  int64_t dims[2];
  CHECK(TF_GraphGetTensorNumDims(graph, y, status) == 2);
  OK(TF_GraphGetTensorShape(graph, y, dims, 2, status));
  CHECK(dims[0] == -1 && dims[1] == 2);
  GIVES(TF_INVALID_ARGUMENT, TF_GraphGetTensorShape(graph, y, dims, 1, status));

  many_threads(session, x, y);
  CHECK(is_pair(run(session, x, one_row(), y), 22.5, 27.5));
  TF_Tensor* empty = run(session, x, tensor_of(TF_FLOAT, 2, (int64_t[]){0, 3}, ""), y);
  CHECK(empty && TF_Dim(empty, 0) == 0 && TF_TensorByteSize(empty) == 0);
  TF_DeleteTensor(empty);
  GIVES(TF_INVALID_ARGUMENT, run(session, x, NULL, y));
  GIVES(TF_INVALID_ARGUMENT, run(session, x, tensor_of(TF_INT32, 2, (int64_t[]){1, 3}, (int[]){1, 2, 3}), y));
  GIVES(TF_INVALID_ARGUMENT, run(session, x, tensor_of(TF_FLOAT, 2, (int64_t[]){1, 2}, (float[]){1, 2}), y));
  GIVES(TF_OUT_OF_RANGE, run(session, x, one_row(), (TF_Output){y.oper, 1}));
  strings(session, graph);

  TF_Output by = output(graph, "increment_by"), count = output(graph, "StatefulPartitionedCall");
  for (int64_t expected = 15; expected <= 20; expected += 5) {
    TF_Tensor* total = run(session, by, tensor_of(TF_INT64, 0, NULL, (int64_t[]){5}), count);
    CHECK(total && *(int64_t*)TF_TensorData(total) == expected);
    TF_DeleteTensor(total);
  }

  TF_DeviceList* devices = TF_SessionListDevices(session, status);
  CHECK(TF_DeviceListCount(devices) == 1 && !strcmp(TF_DeviceListType(devices, 0, status), "CPU"));
  CHECK(!strcmp(TF_DeviceListName(devices, 0, status), "/job:localhost/replica:0/task:0/device:CPU:0"));
  GIVES(TF_INVALID_ARGUMENT, TF_DeviceListName(devices, 1, status));
  TF_DeleteDeviceList(devices);

  TF_DeleteGraph(graph);
  CHECK(is_pair(run(session, x, one_row(), y), 22.5, 27.5));
  OK(TF_CloseSession(session, status));
  GIVES(TF_CANCELLED, run(session, x, one_row(), y));
  OK(TF_DeleteSession(session, status));
}

static void imported_graph(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_Session* session = start(graph, "");
  GIVES(TF_INVALID_ARGUMENT, import(graph, "fixtures/frozen.pbtxt", ""));
  GIVES(TF_NOT_FOUND, import(graph, "unknown_op.pb", ""));
  OK(import(graph, "fixtures/frozen.pb", ""));
  GIVES(TF_INVALID_ARGUMENT, import(graph, "fixtures/frozen.pb", ""));
  TF_Output x = output(graph, "x");
  CHECK(is_pair(run(session, x, one_row(), output(graph, "y")), 22.5, 27.5));

  /* The session sees what is imported after its first call. */
  OK(import(graph, "graph.pb", "more"));
  TF_Output read = output(graph, "more/read");
  const TF_Operation* assign = output(graph, "more/assign").oper;
  GIVES(TF_FAILED_PRECONDITION, run(session, NOTHING, NULL, read));
  OK(TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, &assign, 1, NULL, status));
  CHECK(is_pair(run(session, NOTHING, NULL, read), 0.5, 0.5));
  GIVES(TF_INVALID_ARGUMENT, TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, NULL, 0, NULL, status));

  /* Each session has its own variables. This one's calls time out after a millisecond. */
  TF_Session* hasty = start(graph, "\x58\x01");
  TF_Output endless = output(graph, "more/loop/exit");
  TF_Buffer *patient = TF_NewBufferFromString("\x10\xff\xff\x7f", 4), *brief = TF_NewBufferFromString("\x10\x01", 2);
  TF_Tensor* result;
  GIVES(TF_DEADLINE_EXCEEDED, run(hasty, NOTHING, NULL, endless));
  GIVES(TF_FAILED_PRECONDITION, TF_SessionRun(hasty, patient, NULL, NULL, 0, &read, &result, 1, NULL, 0, NULL, status));
  GIVES(TF_DEADLINE_EXCEEDED, TF_SessionRun(session, brief, NULL, NULL, 0, &endless, &result, 1, NULL, 0, NULL, status));
  TF_DeleteBuffer(patient), TF_DeleteBuffer(brief);

  TF_Tensor* twice[] = {one_row(), one_row()};
  TF_Output y = output(graph, "y");
  GIVES(TF_INVALID_ARGUMENT, TF_SessionRun(session, NULL, (TF_Output[]){x, x}, twice, 2, &y, &result, 1, NULL, 0, NULL, status));
  TF_DeleteTensor(twice[0]), TF_DeleteTensor(twice[1]);

  TF_Buffer* graph_def = TF_NewBuffer();
  OK(TF_GraphToGraphDef(graph, graph_def, status));
  GIVES(TF_INVALID_ARGUMENT, TF_GraphToGraphDef(graph, graph_def, status));
  TF_Graph* copy = TF_NewGraph();
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  OK(TF_GraphImportGraphDef(copy, graph_def, options, status));
  CHECK(TF_GraphOperationByName(copy, "more/loop/exit") && TF_GraphOperationByName(copy, "y"));
  TF_DeleteImportGraphDefOptions(options), TF_DeleteBuffer(graph_def), TF_DeleteGraph(copy);
  close_during(session, endless);
  TF_DeleteSession(hasty, status), TF_DeleteSession(session, status), TF_DeleteGraph(graph);
}

static void import_options(void) {
  TF_Graph* graph = TF_NewGraph();
  OK(import(graph, "fixtures/frozen.pb", "first"));
  TF_Buffer* graph_def = read_file("graph.pb");
  TF_Output x = output(graph, "first/x"), bias = output(graph, "first/bias");
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_ImportGraphDefOptionsSetPrefix(options, "first");
  TF_ImportGraphDefOptionsSetUniquifyPrefix(options, 1);
  TF_ImportGraphDefOptionsSetDefaultDevice(options, "/device:CPU:0");
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, x);
  TF_ImportGraphDefOptionsAddInputMapping(options, "bias", 0, bias);
  TF_ImportGraphDefOptionsAddInputMapping(options, "absent", 3, x);
  TF_ImportGraphDefOptionsRemapControlDependency(options, "attrs", x.oper);
  TF_ImportGraphDefOptionsAddControlDependency(options, bias.oper);
  TF_ImportGraphDefOptionsAddReturnOutput(options, "shifted", 0);
  TF_ImportGraphDefOptionsAddReturnOutput(options, "x", 0);
  TF_ImportGraphDefOptionsAddReturnOperation(options, "scores");
  CHECK(TF_ImportGraphDefOptionsNumReturnOutputs(options) == 2 && TF_ImportGraphDefOptionsNumReturnOperations(options) == 1);
  TF_ImportGraphDefResults* results;
  OK(results = TF_GraphImportGraphDefWithResults(graph, graph_def, options, status));

  int count, *indices;
  TF_Output* outputs;
  TF_Operation **operations, *awaited;
  const char** names;
  TF_ImportGraphDefResultsReturnOutputs(results, &count, &outputs);
  CHECK(count == 2 && !strcmp(TF_OperationName(outputs[0].oper), "first_1/shifted") && outputs[1].oper == x.oper);
  CHECK(!strcmp(TF_OperationDevice(outputs[0].oper), "/device:CPU:0") && TF_OperationOutputNumConsumers(x) == 3);
  TF_ImportGraphDefResultsReturnOperations(results, &count, &operations);
  CHECK(count == 1 && TF_OperationGetControlInputs(operations[0], &awaited, 1) == 1 && awaited == x.oper);
  CHECK(TF_OperationGetControlInputs(output(graph, "first_1/weights").oper, &awaited, 1) == 1 && awaited == bias.oper);
  TF_ImportGraphDefResultsMissingUnusedInputMappings(results, &count, &names, &indices);
  CHECK(count == 1 && !strcmp(names[0], "absent") && indices[0] == 3);
  TF_Session* session = start(graph, "");
  CHECK(is_pair(run(session, x, one_row(), outputs[0]), 14.5, 31.5));
  TF_DeleteSession(session, status), TF_DeleteImportGraphDefResults(results), TF_DeleteImportGraphDefOptions(options);

  options = TF_NewImportGraphDefOptions();
  TF_Output returned;
  TF_ImportGraphDefOptionsSetUniquifyNames(options, 1);
  TF_ImportGraphDefOptionsAddReturnOutput(options, "loop/switch", 1);
  GIVES(TF_INVALID_ARGUMENT, TF_GraphImportGraphDefWithReturnOutputs(graph, graph_def, options, NULL, 0, status));
  for (int i = 0; i < 2; i++) OK(TF_GraphImportGraphDefWithReturnOutputs(graph, graph_def, options, &returned, 1, status));
  CHECK(!strcmp(TF_OperationName(returned.oper), "loop/switch_1") && returned.index == 1);
  TF_ImportGraphDefOptionsAddReturnOperation(options, "absent");
  GIVES(TF_INVALID_ARGUMENT, TF_GraphImportGraphDef(graph, graph_def, options, status));
  CHECK(!TF_GraphOperationByName(graph, "loop/switch_2"));
  TF_DeleteImportGraphDefOptions(options), TF_DeleteBuffer(graph_def), TF_DeleteGraph(graph);
}

static void definitions_and_bad_attrs(void) {
  TF_Graph* graph = TF_NewGraph();
  OK(import(graph, "graph.pb", ""));
  TF_Operation *attrs = output(graph, "attrs").oper, *joined = output(graph, "joined").oper;
  int64_t number;
  void* texts[3];
  size_t lengths[3];
  char storage[8];
  GIVES(TF_INVALID_ARGUMENT, TF_OperationGetAttrMetadata(attrs, "absent", status));
  GIVES(TF_NOT_FOUND, TF_OperationGetAttrInt(attrs, "absent", &number, status));
  GIVES(TF_INVALID_ARGUMENT, TF_OperationGetAttrInt(attrs, "_text", &number, status));
  GIVES(TF_INVALID_ARGUMENT, TF_OperationGetAttrIntList(attrs, "_text", &number, 1, status));
  GIVES(TF_INVALID_ARGUMENT, TF_OperationGetAttrStringList(attrs, "_texts", texts, lengths, 3, storage, 8, status));
  CHECK(TF_OperationInputListLength(joined, "values", status) == 2);
  CHECK(TF_OperationOutputListLength(joined, "output", status) == 1);
  GIVES(TF_INVALID_ARGUMENT, TF_OperationInputListLength(joined, "absent", status));

  TF_Buffer *op_def = TF_NewBuffer(), *node_def = TF_NewBuffer(), *versions = TF_NewBuffer(), *all = TF_GetAllOpList();
  GIVES(TF_NOT_FOUND, TF_GraphGetOpDef(graph, "Absent", op_def, status));
  OK(TF_GraphGetOpDef(graph, "MatMul", op_def, status));
  CHECK(memmem(op_def->data, op_def->length, "transpose_a\x12\x04" "bool\x1a\x02\x28\x00", 21));
  CHECK(memmem(all->data, all->length, op_def->data, op_def->length));
  OK(TF_OperationToNodeDef(joined, node_def, status));
  CHECK(!memcmp(node_def->data, "\x0a\x06joined\x12\x08" "ConcatV2\x1a\x01x", 21));
  OK(TF_GraphVersions(graph, versions, status));
  CHECK(!memcmp(versions->data, "\x08\xe8\x07", 3));
  TF_DeleteBuffer(op_def), TF_DeleteBuffer(node_def), TF_DeleteBuffer(versions), TF_DeleteBuffer(all);

  TF_SessionOptions* options = TF_NewSessionOptions();
  GIVES(TF_INVALID_ARGUMENT, TF_SetConfig(options, "\xff", 1, status));
  TF_DeleteSessionOptions(options), TF_DeleteGraph(graph);
}

int main(void) {
  status = TF_NewStatus();
  statuses_and_buffers();
  tensors();
  saved_model();
  imported_graph();
  import_options();
  definitions_and_bad_attrs();
  TF_DeleteStatus(status);
  return 0;
}
