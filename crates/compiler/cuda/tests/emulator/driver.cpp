// The driver, for a card with an H100's shape and little memory. Work runs only when something waits for it, so a
// missing wait gives stale data.
#include <dlfcn.h>
#include <sys/mman.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "emulator.h"

struct CUgraph_st { std::vector<std::function<void()>> work; };
struct CUgraphExec_st { std::shared_ptr<CUgraph_st> graph; };
struct CUstream_st { bool is_blocking; CUgraph recording; };
struct CUevent_st { uint64_t after; };

namespace driver {

constexpr size_t MEMORY_BYTES = 2ul << 30, PAGE = 4096;
constexpr int MULTIPROCESSORS = 132, RESIDENT_BLOCKS = 1;

// Never destroyed, since the worker outlives `main`.
struct State {
  std::mutex lock;
  std::condition_variable changed;
  std::deque<std::function<void()>> queue;
  uint64_t queued = 0, wanted = 0, done = 0;
  std::map<uintptr_t, size_t> blocks, pinned;
  size_t used = 0;
}& state = *new State;

thread_local int contexts;
thread_local std::map<std::string, long> counts, settings = {{"capability", 90}, {"cuDNN's CUDA", 13000}};

void work() {
  for (std::unique_lock held(state.lock);; ++state.done, state.changed.notify_all()) {
    state.changed.wait(held, [] { return state.done < state.wanted; });
    const auto next = std::move(state.queue.front());
    state.queue.pop_front();
    held.unlock(), next(), held.lock();
  }
}

bool reach(CUevent event, bool waits) {
  REQUIRE(has_context());
  std::unique_lock held(state.lock);
  state.wanted = std::max(state.wanted, event->after);
  state.changed.notify_all();
  if (waits) state.changed.wait(held, [&] { return state.done >= event->after; });
  return state.done >= event->after;
}

bool lies_in(const std::map<uintptr_t, size_t>& blocks, const void* start, size_t bytes) {
  std::lock_guard held(state.lock);
  auto after = blocks.upper_bound((uintptr_t)start);
  return after != blocks.begin() && (--after, (uintptr_t)start + bytes <= after->first + after->second);
}

CUresult copy(void* to, const void* from, size_t bytes, CUstream stream) {
  enqueue(stream, [=] { memcpy(to, from, bytes); });
  return CUDA_SUCCESS;
}

CUresult launch(CUfunction function, unsigned blocks, unsigned threads, bool is_cooperative, CUstream stream, void** parameters) {
  const auto* kernel = (const EmulatedKernel*)function;
  REQUIRE(blocks > 0 && threads == 256 && kernel->parameters <= 512);
  REQUIRE(!is_cooperative || blocks <= MULTIPROCESSORS * RESIDENT_BLOCKS);
  std::vector<unsigned char*> pointers;
  for (int i = 0; i < kernel->parameters; ++i) pointers.push_back(*(unsigned char**)parameters[i]);
  count("launch");
  enqueue(stream, [=]() mutable { run_grid(*kernel, blocks, is_cooperative, pointers.data()); });
  return CUDA_SUCCESS;
}

size_t mapped_bytes(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE + PAGE; }

}  // namespace driver

bool has_context() { return driver::contexts > 0; }
bool is_device_memory(const void* start, size_t bytes) { return driver::lies_in(driver::state.blocks, start, bytes); }
void count(const char* what) { ++driver::counts[what]; }
long setting(const char* what) { return driver::settings[what]; }
bool is_to_fail(const char* function) { return driver::settings[function] > 0 && driver::settings[function]--; }

void enqueue(CUstream stream, std::function<void()> work) {
  REQUIRE(has_context() && stream->is_blocking == !stream->recording);
  if (stream->recording) return stream->recording->work.push_back(work);
  std::lock_guard held(driver::state.lock);
  driver::state.queue.push_back(work), ++driver::state.queued;
}

extern "C" {
using namespace driver;

// How often this thread has done something.
long emulator_count(const char* what) { return counts[what]; }

// For this thread: the card's "capability", "cuDNN's CUDA", or how many of the next calls of a function fail.
void emulator_set(const char* what, long value) { settings[what] = value; }

CUresult cuInit(unsigned) {
  static const bool is_started = (std::thread(work).detach(), true);
  return (void)is_started, CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) { return *text = "emulated failure", CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return *version = 13000, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int size, CUdevice) { return snprintf(name, size, "an emulator, not a GPU"), CUDA_SUCCESS; }
CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice) { return *bytes = MEMORY_BYTES, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return *context = (CUcontext)&state, CUDA_SUCCESS; }
CUresult cuCtxPushCurrent_v2(CUcontext context) { return REQUIRE(context == (CUcontext)&state), ++contexts, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent_v2(CUcontext*) { return REQUIRE(has_context()), --contexts, CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  *value = std::map<int, int>{{CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, MULTIPROCESSORS},
                              {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, int(settings["capability"] / 10)},
                              {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, int(settings["capability"] % 10)}}.at(attribute);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  REQUIRE(has_context());
  return *stream = new CUstream_st{flags != CU_STREAM_NON_BLOCKING, nullptr}, CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  REQUIRE(has_context() && flags == CU_EVENT_DISABLE_TIMING);
  return *event = new CUevent_st{0}, CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  REQUIRE(has_context() && !stream->recording);
  std::lock_guard held(state.lock);
  return event->after = state.queued, CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) { return reach(event, true), CUDA_SUCCESS; }

CUresult cuCtxSynchronize() {
  CUevent_st all{(std::lock_guard(state.lock), state.queued)};
  return count("synchronisation"), cuEventSynchronize(&all);
}

CUresult cuEventQuery(CUevent event) { return reach(event, false) ? CUDA_SUCCESS : (std::this_thread::yield(), CUDA_ERROR_NOT_READY); }

// A block ends at a page that cannot be touched, and starts out as NaN.
CUresult cuMemAlloc_v2(CUdeviceptr* block, size_t bytes) {
  REQUIRE(has_context() && bytes > 0 && bytes % 256 == 0);
  std::lock_guard held(state.lock);
  if (state.used + bytes > MEMORY_BYTES) return CUDA_ERROR_OUT_OF_MEMORY;
  const size_t usable = mapped_bytes(bytes) - PAGE;
  auto* start = (char*)mmap(nullptr, usable + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(start, usable, PROT_READ | PROT_WRITE);
  memset(start, 0xff, std::min(usable, 4ul << 20));
  state.blocks[*block = (CUdeviceptr)(start + usable - bytes)] = bytes, state.used += bytes;
  return count("allocation"), CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr block) {
  REQUIRE(has_context());
  std::lock_guard held(state.lock);
  const size_t bytes = state.blocks.at(block);
  munmap((void*)(block / PAGE * PAGE), mapped_bytes(bytes));
  return state.blocks.erase(block), state.used -= bytes, CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** block, size_t bytes, unsigned flags) {
  REQUIRE(has_context() && flags == CU_MEMHOSTALLOC_DEVICEMAP);
  std::lock_guard held(state.lock);
  return state.pinned[(uintptr_t)(*block = memset(malloc(bytes), 0xff, bytes))] = bytes, CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* on_device, void* on_host, unsigned) {
  return *on_device = (CUdeviceptr)on_host, CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  REQUIRE(is_device_memory((void*)to, bytes) && lies_in(state.pinned, from, bytes));
  return count("upload"), copy((void*)to, from, bytes, stream);
}

CUresult cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  REQUIRE(is_device_memory((void*)from, bytes) && lies_in(state.pinned, to, bytes));
  return count("download"), copy(to, (void*)from, bytes, stream);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  REQUIRE(is_device_memory((void*)from, bytes) && is_device_memory((void*)to, bytes));
  return count("copy"), copy((void*)to, (void*)from, bytes, stream);
}

// The image is the path of a shared object.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  *module = (CUmodule)dlopen((const char*)image, RTLD_NOW);
  return REQUIRE(has_context() && *module), CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) { return REQUIRE(has_context()), dlclose(module), CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = (CUfunction)dlsym(module, ("emulated_" + std::string(name)).c_str());
  return REQUIRE(has_context() && *function), CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int, size_t) {
  return *blocks = RESIDENT_BLOCKS, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads_x, unsigned threads_y,
                        unsigned threads_z, unsigned shared, CUstream stream, void** parameters, void** extra) {
  REQUIRE(y == 1 && z == 1 && threads_y == 1 && threads_z == 1 && shared == 0 && !extra);
  return launch(function, x, threads_x, false, stream, parameters);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                                   unsigned threads_y, unsigned threads_z, unsigned shared, CUstream stream, void** parameters) {
  REQUIRE(y == 1 && z == 1 && threads_y == 1 && threads_z == 1 && shared == 0);
  return launch(function, x, threads_x, true, stream, parameters);
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  REQUIRE(has_context() && !stream->recording && mode == CU_STREAM_CAPTURE_MODE_RELAXED);
  return stream->recording = new CUgraph_st, CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  REQUIRE(stream->recording);
  *graph = stream->recording, stream->recording = nullptr, count("recording");
  return is_to_fail(__func__) ? (delete *graph, *graph = nullptr, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) : CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  REQUIRE(has_context() && flags == 0);
  return *executable = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)}, CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  enqueue(stream, [graph = executable->graph] { for (auto& work : graph->work) work(); });
  return count("replay"), CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return delete executable, CUDA_SUCCESS; }
}
