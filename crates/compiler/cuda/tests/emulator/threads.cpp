// Runs a grid: blocks in turn, and their threads as fibers that give way at barriers and shuffles.
//
// Every other launch takes its blocks and threads backwards, so that a missing barrier shows in one order or the other.
#include <sys/mman.h>
#include <xmmintrin.h>

#include "emulator.h"

extern "C" void switch_stacks(void** save, void* resume);
asm(R"(.text
switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret)");

namespace threads {

constexpr unsigned THREADS = 256, WARP = 32;
// The odd size spreads the stacks over the cache.
constexpr size_t STACK_BYTES = (64 << 10) + 64, MAX_SHARED_BYTES = 48 << 10, PAGE = 4096;

enum class State { ready, at_barrier, at_shuffle, spinning, done };

struct Fiber {
  void* stack;
  State state;
  int barrier;
  unsigned offered[2], shuffles;
};

struct Block {
  Fiber fibers[THREADS];
  char* stacks = (char*)mmap(nullptr, THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
};

Machine machine;
const EmulatedKernel* kernel;
unsigned char** pointers;
std::vector<Block> blocks;
Block* block;
void* scheduler;
unsigned flip;
bool is_shared_stale;

Fiber& current() { return block->fibers[machine.thread.x]; }

void give_way(State state) {
  current().state = state;
  switch_stacks(&current().stack, scheduler);
}

unsigned shuffle(unsigned value, int distance) {
  REQUIRE(0 < distance && distance < (int)WARP);
  const unsigned turn = current().shuffles++ % 2;
  current().offered[turn] = value;
  give_way(State::at_shuffle);
  return block->fibers[machine.thread.x ^ distance].offered[turn];
}

// It ends at a page that cannot be touched, and a block finds it full of NaN.
unsigned char* shared_memory(unsigned long bytes) {
  static unsigned char* const end = [] {
    auto* start = (unsigned char*)mmap(nullptr, MAX_SHARED_BYTES + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(start, MAX_SHARED_BYTES, PROT_READ | PROT_WRITE);
    return start + MAX_SHARED_BYTES;
  }();
  REQUIRE(bytes <= MAX_SHARED_BYTES && bytes % 16 == 0);
  if (is_shared_stale) memset(end - bytes, 0xff, bytes), is_shared_stale = false;
  return end - bytes;
}

void start(Block& started) {
  void (*entry)() = [] { kernel->run(&machine, pointers), give_way(State::done); };
  for (unsigned thread = 0; thread < THREADS; ++thread) {
    // Six registers, the address to return to, and a slot that aligns the stack as a call would.
    void** stack = (void**)(started.stacks + (thread + 1) * STACK_BYTES) - 8;
    stack[6] = (void*)entry;
    started.fibers[thread] = {stack, State::ready, 0, {}, 0};
  }
}

void run_warp(unsigned warp) {
  for (unsigned shuffling = WARP; shuffling > 0;) {
    REQUIRE(shuffling == WARP);
    shuffling = 0;
    for (unsigned lane = 0; lane < WARP; ++lane) {
      machine.thread.x = warp * WARP + (lane ^ flip % WARP);
      if (current().state != State::at_barrier && current().state != State::done) switch_stacks(&scheduler, current().stack);
      shuffling += current().state == State::at_shuffle;
    }
  }
}

// Returns false if the block is waiting for others.
bool run(Block& running, unsigned index) {
  block = &running, machine.block.x = index;
  for (;;) {
    for (unsigned warp = 0; warp < THREADS / WARP; ++warp) run_warp(warp ^ flip / WARP);
    const Fiber first = running.fibers[0];
    if (first.state == State::spinning) return false;
    for (Fiber& fiber : running.fibers) REQUIRE(fiber.state == first.state && fiber.barrier == first.barrier);
    if (first.state == State::done) return true;
    for (Fiber& fiber : running.fibers) fiber.state = State::ready;
  }
}

}  // namespace threads

void run_grid(const EmulatedKernel& launched, unsigned count, bool is_cooperative, unsigned char** given) {
  using namespace threads;
  const auto barrier = [](int place) { current().barrier = place, give_way(State::at_barrier); };
  machine = {{0}, {0}, {count}, barrier, shuffle, [] { give_way(State::spinning); }, shared_memory};
  kernel = &launched, pointers = given, flip ^= THREADS - 1;
  // Subnormals are flushed, though here those of `f64` are too.
  const unsigned mode = _mm_getcsr();
  _mm_setcsr(mode | 0x8040);
  const unsigned resident = is_cooperative ? count : 1;
  while (blocks.size() < resident) blocks.emplace_back();
  for (unsigned first = 0; first < count; first += resident) {
    for (unsigned slot = 0; slot < resident; ++slot) start(blocks[slot]);
    is_shared_stale = true;
    for (bool is_done = false; !is_done;) {
      is_done = true;
      for (unsigned slot = 0; slot < resident; ++slot) is_done &= run(blocks[slot], flip ? count - 1 - first - slot : first + slot);
      REQUIRE(is_done || is_cooperative);
    }
  }
  _mm_setcsr(mode);
}
