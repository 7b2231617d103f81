// What threads do together. Every block has `THREADS` of them, and all must call a function that has a barrier.

#define THREADS 256

// A place for an emulator to let other blocks run.
#ifndef WHILE_SPINNING
#define WHILE_SPINNING {}
#endif

// Neighbours in memory, moved by one instruction.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };

template <int N, class T> INLINE Pack<T, N>& pack_at(T* first) { return *(Pack<T, N>*)first; }

template <class To, class From, int N> INLINE Pack<To, N> convert_pack(Pack<From, N> x) {
  Pack<To, N> y;
#pragma unroll
  for (int v = 0; v < N; ++v) y.at[v] = convert<To>(x.at[v]);
  return y;
}

template <class T> INLINE T from_neighbour(T x, int distance) {
  constexpr int WORDS = (sizeof(T) + 3) / 4;
  u32 words[WORDS] = {};
  memcpy(words, &x, sizeof x);
#pragma unroll
  for (int word = 0; word < WORDS; ++word) words[word] = __shfl_xor_sync(~0u, words[word], distance);
  memcpy(&x, words, sizeof x);
  return x;
}

// Combines the values of `LANES` threads that are `STRIDE` apart, into the first of them. Both are powers of two.
template <int LANES, int STRIDE, class T, class Combine> INLINE T across(T x, u8* shared, Combine combine) {
  constexpr int SPAN = LANES * STRIDE, STEP = STRIDE > 32 ? STRIDE : 32;
#pragma unroll
  for (int distance = STRIDE; distance < (SPAN < 32 ? SPAN : 32); distance *= 2)
    x = combine(x, from_neighbour(x, distance));
  if constexpr (SPAN > STEP) {
    T* all = (T*)shared;
    if (threadIdx.x % STEP < STRIDE) all[threadIdx.x] = x;
    __syncthreads();
    if (threadIdx.x % SPAN < STRIDE) {
#pragma unroll
      for (int distance = STEP; distance < SPAN; distance += STEP) x = combine(x, all[threadIdx.x + distance]);
    }
    __syncthreads();
  }
  return x;
}

// The state of one call, in the card's memory. It starts as zeros.
struct Control {
  u32 failure;
  u32 arrivals;
  u32 decisions[2];
};

// In the host's memory, where both sides see it while kernels run.
struct Signals {
  u32 failure;
  u32 is_cancelled;
};

INLINE bool has_failed(volatile Control* control) { return control->failure != 0; }

INLINE void fail(volatile Control* control, volatile Signals* signals, u32 failure) {
  control->failure = failure;
  signals->failure = failure;
}

// For a cooperative launch, whose blocks all run at once. The arrivals add up to 2³¹, which flips the top bit.
INLINE void grid_barrier(Control* control) {
  __syncthreads();
  if (gridDim.x == 1) return;
  if (threadIdx.x == 0) {
    __threadfence();
    const u32 before = atomicAdd(&control->arrivals, blockIdx.x == 0 ? 0x80000000u - (gridDim.x - 1) : 1u);
    while (((before ^ *(volatile u32*)&control->arrivals) & 0x80000000u) == 0) WHILE_SPINNING;
    __threadfence();
  }
  __syncthreads();
}

// Gives every thread what the first one chooses. The two slots take turns, so that one is never written while a slow
// block has yet to read it.
template <class Choose> INLINE u32 decide(Control* control, u32& turn, Choose choose) {
  volatile u32* decision = &control->decisions[turn++ % 2];
  if (blockIdx.x == 0 && threadIdx.x == 0) *decision = choose();
  grid_barrier(control);
  return *decision;
}

// Whether a loop goes on. The host's memory is slow to reach, so it is asked only now and then.
INLINE bool goes_on(Control* control, volatile Signals* signals, u32& trips, const bool* verdict) {
  if (++trips % 64 == 0 && !has_failed(control) && signals->is_cancelled) fail(control, signals, ~0u);
  return *verdict & !has_failed(control);
}
