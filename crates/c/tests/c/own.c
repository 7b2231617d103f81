/* Where Tensorkiln's library differs from TensorFlow's, which often crashes on such calls. */
#define _GNU_SOURCE
#include <dirent.h>
#include <sched.h>
#include <unistd.h>

#include "support.h"

#ifndef TF_CAPI_EXPORT
/* Our own header leaves out what is not implemented. */
typedef struct TF_OperationDescription TF_OperationDescription;
TF_OperationDescription* TF_NewOperation(TF_Graph*, const char*, const char*);
void TF_SetAttrType(TF_OperationDescription*, const char*, TF_DataType);
TF_Operation* TF_FinishOperation(TF_OperationDescription*, TF_Status*);
void TF_AddGradients(TF_Graph*, TF_Output*, int, TF_Output*, int, TF_Output*, TF_Status*, TF_Output*);
void TF_SessionPRunSetup(TF_Session*, const TF_Output*, int, const TF_Output*, int, const TF_Operation* const*, int,
                         const char**, TF_Status*);
void TF_GraphSetTensorShape(TF_Graph*, TF_Output, const int64_t*, int, TF_Status*);
void TF_AddOperationControlInput(TF_Graph*, TF_Operation*, TF_Operation*);
#endif

static int count_threads(void) {
  int count = 0;
  DIR* tasks = opendir("/proc/self/task");
  for (struct dirent* entry; (entry = readdir(tasks));) count += entry->d_name[0] != '.';
  closedir(tasks);
  return count;
}

/* How many threads there are after a large call, in a session that may use this many. */
static int threads_after_call(char allowed) {
  enum { ROWS = 512 };
  static float zeros[ROWS * 64];
  TF_Graph* graph = TF_NewGraph();
  TF_Session* session;
  /* The intra-op count, and an inter-op count of 4. */
  OK(session = load(graph, (char[]){0x10, allowed, 0x28, 4, 0}, "digits", "serve", NULL));
  TF_Tensor* images = tensor_of(TF_FLOAT, 3, (int64_t[]){ROWS, 8, 8}, zeros);
  OK(TF_DeleteTensor(run(session, output(graph, "serving_default_images"), images, output(graph, "StatefulPartitionedCall"))));
  int count = count_threads();
  TF_DeleteSession(session, status), TF_DeleteGraph(graph);
  return count;
}

static void thread_counts(void) {
  cpu_set_t cores;
  CHECK(!sched_getaffinity(0, sizeof cores, &cores));
  CHECK(threads_after_call(1) == 1);
  int threads = threads_after_call(100);
  CHECK(threads <= CPU_COUNT(&cores) && (threads > 1 || atoi(getenv("CORES")) == 1));
}

static void bad_calls(void) {
  TF_Graph *graph = TF_NewGraph(), *other = TF_NewGraph();
  OK(import(graph, "graph.pb", ""));
  OK(import(other, "graph.pb", ""));
  TF_Session* session = start(graph, "");
  TF_Output x = output(graph, "x"), y = output(graph, "shifted");
  GIVES(TF_INVALID_ARGUMENT, run(NULL, x, one_row(), y));
  GIVES(TF_INVALID_ARGUMENT, run(session, x, one_row(), (TF_Output){NULL, 0}));
  GIVES(TF_OUT_OF_RANGE, run(session, x, one_row(), (TF_Output){y.oper, -1}));
  GIVES(TF_INVALID_ARGUMENT, run(session, x, one_row(), output(other, "shifted")));
  GIVES(TF_INVALID_ARGUMENT, run(session, x, TF_AllocateTensor(TF_STRING, (int64_t[]){2}, 1, 24), y));
  GIVES(TF_UNIMPLEMENTED, run(session, x, TF_AllocateTensor(TF_VARIANT, NULL, 0, 8), y));
  GIVES(TF_OUT_OF_RANGE, TF_GraphGetTensorNumDims(graph, (TF_Output){y.oper, 1}, status));
  TF_Tensor* stretched = one_row();
  TF_SetShape(stretched, (int64_t[]){1000, 3}, 2);
  CHECK(TF_Dim(stretched, 2) == -1);
  GIVES(TF_INVALID_ARGUMENT, run(session, x, stretched, y));
  CHECK(!TF_AllocateTensor(TF_FLOAT, (int64_t[]){-1}, 1, 4) && !TF_AllocateTensor(TF_FLOAT, NULL, 0, SIZE_MAX));
  CHECK(!TF_AllocateTensor(TF_FLOAT, (int64_t[]){1ll << 62, 4}, 2, 0));
  CHECK(TF_OperationOutputType((TF_Output){x.oper, 5}) == 0 && !TF_OperationInput((TF_Input){x.oper, 0}).oper);

  /* A result is the caller's to write, even if it is a constant or the feed itself. */
  TF_Tensor* bias = run(session, x, NULL, output(graph, "bias"));
  memset(TF_TensorData(bias), 0, 8);
  TF_DeleteTensor(bias);
  TF_SetStatus(status, TF_ABORTED, "left over");
  CHECK(is_pair(run(session, x, one_row(), y), 14.5, 32.5));

  /* The session has a variable, which a new model would lose. */
  OK(import(graph, "fixtures/frozen.pb", "late"));
  GIVES(TF_UNIMPLEMENTED, run(session, output(graph, "late/x"), one_row(), output(graph, "late/y")));
  CHECK(is_pair(run(session, x, one_row(), output(graph, "product")), 14, 32));
  TF_DeleteSession(session, status), TF_DeleteGraph(graph), TF_DeleteGraph(other);
}

static void unimplemented(void) {
  TF_Graph* graph = TF_NewGraph();
  OK(import(graph, "fixtures/frozen.pb", ""));
  TF_Session* session = start(graph, "");
  TF_Output x = output(graph, "x"), y = output(graph, "y"), gradient;
  TF_OperationDescription* description = TF_NewOperation(graph, "Placeholder", "new");
  TF_SetAttrType(description, "dtype", TF_FLOAT);
  GIVES(TF_UNIMPLEMENTED, CHECK(!TF_FinishOperation(description, status)));
  CHECK(strstr(TF_Message(status), "new (Placeholder)"));
  GIVES(TF_UNIMPLEMENTED, TF_AddGradients(graph, &y, 1, &x, 1, NULL, status, &gradient));
  GIVES(TF_UNIMPLEMENTED, TF_SessionPRunSetup(session, &x, 1, &y, 1, NULL, 0, (const char*[]){NULL}, status));
  GIVES(TF_UNIMPLEMENTED, TF_GraphSetTensorShape(graph, x, NULL, -1, status));
  CHECK(is_pair(run(session, x, one_row(), y), 22.5, 27.5));
  TF_AddOperationControlInput(graph, y.oper, x.oper);
  GIVES(TF_UNIMPLEMENTED, run(session, x, one_row(), y));

  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetTarget(options, "grpc://127.0.0.1:1");
  GIVES(TF_UNIMPLEMENTED, TF_NewSession(graph, options, status));
  TF_DeleteSessionOptions(options), TF_DeleteSession(session, status), TF_DeleteGraph(graph);
}

/* TensorFlow 1's way: import a graph, and feed its restore op the checkpoint's path. Leaves the outcome in `status`. */
static TF_Tensor* restore_and_run(void) {
  const char* path = "fixtures/training/model";
  TF_Graph* graph = TF_NewGraph();
  OK(import(graph, "training.pb", ""));
  TF_Session* session = start(graph, "");
  TF_Tensor *prefix = TF_AllocateTensor(TF_STRING, NULL, 0, sizeof(TF_TString)), *y = NULL;
  TF_StringInit(TF_TensorData(prefix));
  TF_StringAssignView(TF_TensorData(prefix), path, strlen(path));
  TF_Output feed = output(graph, "save/Const");
  const TF_Operation* restore = output(graph, "save/restore_all").oper;
  TF_SessionRun(session, NULL, &feed, &prefix, 1, NULL, NULL, 0, &restore, 1, NULL, status);
  if (TF_GetCode(status) == TF_OK) y = run(session, output(graph, "x"), one_row(), output(graph, "y"));
  TF_DeleteTensor(prefix), TF_DeleteSession(session, NULL), TF_DeleteGraph(graph);
  return y;
}

static void allowed_folders(void) {
  GIVES(TF_INVALID_ARGUMENT, restore_and_run());
  setenv("TENSORKILN_ALLOW_FOLDERS", "elsewhere:fixtures/training", 1);
  CHECK(is_pair(restore_and_run(), 22.5, 27.5));
}

int main(void) {
  status = TF_NewStatus();
  /* First, while no other session has started a thread. */
  thread_counts();
  allowed_folders();
  bad_calls();
  unimplemented();
  TF_DeleteStatus(status);
  return 0;
}
