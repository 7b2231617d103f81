/* Reads a digit with TensorFlow's C API. docs/c.md says how to build it. */
#include <stdio.h>
#include <stdlib.h>

#include <tensorflow/c/c_api.h>

static void check(const TF_Status* status) {
  if (TF_GetCode(status) != TF_OK) {
    fprintf(stderr, "error: %s\n", TF_Message(status));
    exit(1);
  }
}

int main(int argc, char** argv) {
  const char* folder = argc > 1 ? argv[1] : "examples/digits/model";
  const char* tags[] = {"serve"};
  TF_Status* status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session = TF_LoadSessionFromSavedModel(options, NULL, folder, tags, 1, graph, NULL, status);
  check(status);

  /* One 8x8 image of an upright stroke. */
  const int64_t dims[] = {1, 8, 8};
  const float row[] = {0, 0, 0, 14, 16, 2, 0, 0};
  TF_Tensor* images = TF_AllocateTensor(TF_FLOAT, dims, 3, 64 * sizeof(float));
  float* pixels = (float*)TF_TensorData(images);
  for (int i = 0; i < 64; i++) pixels[i] = row[i % 8];

  /* The model's signature gives these names to the tensors behind "images" and "digit". */
  TF_Output feed = {TF_GraphOperationByName(graph, "serving_default_images"), 0};
  TF_Output fetch = {TF_GraphOperationByName(graph, "StatefulPartitionedCall"), 0};
  TF_Tensor* digit;
  TF_SessionRun(session, NULL, &feed, &images, 1, &fetch, &digit, 1, NULL, 0, NULL, status);
  check(status);
  printf("%d\n", (int)*(int64_t*)TF_TensorData(digit));

  TF_DeleteTensor(digit);
  TF_DeleteTensor(images);
  TF_DeleteSession(session, status);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
  return 0;
}
