/* Prints the microseconds of a warm call of a SavedModel that takes one tensor of floats. call.rs does the same. */
#include <stdio.h>
#include <time.h>

#include <tensorflow/c/c_api.h>

enum { ROUNDS = 50, CALLS = 2000, MAX_RANK = 8 };

static TF_Status* status;

static void check(void) {
  if (TF_GetCode(status) != TF_OK) fprintf(stderr, "error: %s\n", TF_Message(status)), exit(1);
}

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char** argv) {
  status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  const char *tag = "serve", *prefix = "serving_default_";
  TF_Session* session = TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, argv[1], &tag, 1, graph, NULL, status);
  check();

  /* The signature's placeholder feeds the call of its function. */
  TF_Output feed = {NULL, 0};
  for (size_t position = 0; (feed.oper = TF_GraphNextOperation(graph, &position));) {
    if (!strncmp(TF_OperationName(feed.oper), prefix, strlen(prefix))) break;
  }
  int64_t dims[MAX_RANK], bytes = sizeof(float);
  int rank = TF_GraphGetTensorNumDims(graph, feed, status);
  check();
  TF_GraphGetTensorShape(graph, feed, dims, rank, status);
  for (int axis = 0; axis < rank; axis++) bytes *= dims[axis] = llabs(dims[axis]);
  TF_Tensor *input = TF_AllocateTensor(TF_FLOAT, dims, rank, bytes), *output;
  memset(TF_TensorData(input), 0, bytes);
  TF_Input call;
  TF_OperationOutputConsumers(feed, &call, 1);
  TF_Output fetch = {call.oper, 0};

  double best = 1e30;
  for (int round = 0; round < ROUNDS; round++) {
    double start = microseconds();
    for (int i = 0; i < CALLS; i++) {
      TF_SessionRun(session, NULL, &feed, &input, 1, &fetch, &output, 1, NULL, 0, NULL, status);
      check();
      TF_DeleteTensor(output);
    }
    double each = (microseconds() - start) / CALLS;
    best = each < best ? each : best;
  }
  printf("%.3f\n", best);
  return 0;
}
