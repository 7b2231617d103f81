/* Prints all that the API says of the operations in `graph.pb`, a fact to a line, in no particular order. */
#include "support.h"

enum { ROOM = 32 };

static void print_dims(const int64_t* dims, int rank) {
  printf(rank < 0 ? " ?" : " [");
  for (int axis = 0; axis < rank; axis++) printf(axis ? " %ld" : "%ld", dims[axis]);
  printf(rank < 0 ? "" : "]");
}

static void print_bytes(const void* bytes, size_t length) {
  printf(" <");
  for (size_t i = 0; i < length; i++) printf("%02x", ((const unsigned char*)bytes)[i]);
  printf(">");
}

static void print_value(TF_Operation* op, const char* attr, TF_AttrMetadata is) {
  int count = is.is_list ? is.list_size : 1, ranks[ROOM] = {is.total_size};
  int64_t ints[ROOM], *dims[ROOM] = {ints};
  float floats[ROOM];
  unsigned char bools[ROOM];
  char text[ROOM];
  void* texts[ROOM] = {text};
  size_t lengths[ROOM] = {is.total_size};
  TF_DataType types[ROOM];
  TF_Tensor* tensors[ROOM];
  TF_Buffer* shapes[ROOM];
  switch (is.type) {
    case TF_ATTR_INT:
      OK(is.is_list ? TF_OperationGetAttrIntList(op, attr, ints, ROOM, status) : TF_OperationGetAttrInt(op, attr, ints, status));
      print_dims(ints, count);
      break;
    case TF_ATTR_FLOAT:
      OK(is.is_list ? TF_OperationGetAttrFloatList(op, attr, floats, ROOM, status) : TF_OperationGetAttrFloat(op, attr, floats, status));
      for (int i = 0; i < count; i++) printf(" %g", floats[i]);
      break;
    case TF_ATTR_BOOL:
      OK(is.is_list ? TF_OperationGetAttrBoolList(op, attr, bools, ROOM, status) : TF_OperationGetAttrBool(op, attr, bools, status));
      print_bytes(bools, count);
      break;
    case TF_ATTR_TYPE:
      OK(is.is_list ? TF_OperationGetAttrTypeList(op, attr, types, ROOM, status) : TF_OperationGetAttrType(op, attr, types, status));
      for (int i = 0; i < count; i++) printf(" %d", types[i]);
      break;
    case TF_ATTR_STRING:
      OK(is.is_list ? TF_OperationGetAttrStringList(op, attr, texts, lengths, count, text, is.total_size, status)
                    : TF_OperationGetAttrString(op, attr, text, is.total_size, status));
      for (int i = 0; i < count; i++) printf(" '%.*s'", (int)lengths[i], (char*)texts[i]);
      break;
    case TF_ATTR_SHAPE:
      OK(is.is_list ? TF_OperationGetAttrShapeList(op, attr, dims, ranks, count, ints, is.total_size, status)
                    : TF_OperationGetAttrShape(op, attr, ints, is.total_size, status));
      OK(is.is_list ? TF_OperationGetAttrTensorShapeProtoList(op, attr, shapes, count, status)
                    : TF_OperationGetAttrTensorShapeProto(op, attr, shapes[0] = TF_NewBuffer(), status));
      for (int i = 0; i < count; i++) {
        print_dims(dims[i], ranks[i]), print_bytes(shapes[i]->data, shapes[i]->length);
        TF_DeleteBuffer(shapes[i]);
      }
      break;
    case TF_ATTR_TENSOR:
      OK(is.is_list ? TF_OperationGetAttrTensorList(op, attr, tensors, count, status) : TF_OperationGetAttrTensor(op, attr, tensors, status));
      for (int i = 0; i < count; i++) {
        printf(" %d", TF_TensorType(tensors[i])), print_bytes(TF_TensorData(tensors[i]), TF_TensorByteSize(tensors[i]));
        TF_DeleteTensor(tensors[i]);
      }
      break;
    default:
      CHECK(0);
  }
}

static void describe(TF_Graph* graph, TF_Operation* op) {
  const char* name = TF_OperationName(op);
  TF_Output inputs[ROOM];
  TF_Input consumers[ROOM];
  TF_Operation* others[ROOM];
  printf("%s is %s on '%s'\n", name, TF_OperationOpType(op), TF_OperationDevice(op));
  TF_OperationAllInputs(op, inputs, TF_OperationNumInputs(op));
  for (TF_Input input = {op, 0}; input.index < TF_OperationNumInputs(op); input.index++) {
    TF_Output source = TF_OperationInput(input);
    CHECK(source.oper == inputs[input.index].oper && source.index == inputs[input.index].index);
    printf("%s input %d is %s:%d, of type %d\n", name, input.index, TF_OperationName(source.oper), source.index, TF_OperationInputType(input));
  }
  for (TF_Output out = {op, 0}; out.index < TF_OperationNumOutputs(op); out.index++) {
    printf("%s output %d has type %d", name, out.index, TF_OperationOutputType(out));
    /* Shapes are not carried through a loop. */
    if (!strstr(name, "loop/")) {
      int64_t dims[ROOM];
      int rank = TF_GraphGetTensorNumDims(graph, out, status);
      OK(TF_GraphGetTensorShape(graph, out, dims, rank, status));
      print_dims(dims, rank);
    }
    puts("");
    int count = TF_OperationOutputConsumers(out, consumers, ROOM);
    CHECK(count == TF_OperationOutputNumConsumers(out));
    while (count--) printf("%s output %d feeds %s:%d\n", name, out.index, TF_OperationName(consumers[count].oper), consumers[count].index);
  }
  CHECK(TF_OperationGetControlInputs(op, others, ROOM) == TF_OperationNumControlInputs(op));
  for (int i = 0; i < TF_OperationNumControlInputs(op); i++) printf("%s follows %s\n", name, TF_OperationName(others[i]));
  CHECK(TF_OperationGetControlOutputs(op, others, ROOM) == TF_OperationNumControlOutputs(op));
  for (int i = 0; i < TF_OperationNumControlOutputs(op); i++) printf("%s precedes %s\n", name, TF_OperationName(others[i]));
  for (int i = 0; i < TF_OperationGetNumAttrs(op); i++) {
    char attr[ROOM] = "";
    OK(TF_OperationGetAttrName(op, i, attr, status));
    CHECK((int)strlen(attr) == TF_OperationGetAttrNameLength(op, i));
    /* Tensorkiln gives it the prefix too, so that two imports of a loop stay apart. */
    if (!strcmp(attr, "frame_name")) continue;
    TF_AttrMetadata is;
    OK(is = TF_OperationGetAttrMetadata(op, attr, status));
    printf("%s attr %s (%d %ld %d %ld) is", name, attr, is.is_list, is.list_size, is.type, is.total_size);
    print_value(op, attr, is);
    puts("");
  }
}

int main(void) {
  status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  OK(import(graph, "graph.pb", "g"));
  size_t position = 0;
  for (TF_Operation* op; (op = TF_GraphNextOperation(graph, &position));) describe(graph, op);
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
  return 0;
}
