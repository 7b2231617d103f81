// The parts of scans, sorts, checks and random numbers that do not depend on shapes.

// The first position below `size` at which `goes_right` fails, probing as `std::lower_bound` does.
template <class U, class GoesRight> INLINE U bisect(U size, GoesRight goes_right) {
  U first = 0;
  while (size > 0) {
    const U half = size / 2;
    if (goes_right(first + half)) first += half + 1, size -= half + 1;
    else size = half;
  }
  return first;
}

template <class T, class U> struct Best { T value; U index; };

// `LANES` threads that are `STRIDE` apart scan one line of `size` elements, a stretch each. `at` locates an element.
template <int LANES, int STRIDE, bool EXCLUSIVE, class T, class U, class At, class Combine>
INLINE void scan(const T* from, T* to, U size, T identity, u8* shared, At at, Combine combine) {
  const u32 lane = threadIdx.x / STRIDE % LANES;
  const U stretch = (size + LANES - 1) / LANES, begin = lane * stretch, end = op_min((U)(begin + stretch), size);
  T total = identity;
  if constexpr (LANES > 1) {
    T* const totals = (T*)shared;
    for (U i = begin; i < end; ++i) total = combine(total, from[at(i)]);
    totals[threadIdx.x] = total;
    __syncthreads();
    total = identity;
    for (u32 back = lane; back > 0; --back) total = combine(total, totals[threadIdx.x - back * STRIDE]);
    __syncthreads();
  }
  for (U i = begin; i < end; ++i) {
    const T before = total;
    total = combine(total, from[at(i)]);
    to[at(i)] = EXCLUSIVE ? before : total;
  }
}

// The least of `value(i)` for `i` from `begin` to `end`, in every thread of the block.
template <class Value> INLINE u64 least(u64 begin, u64 end, u8* shared, Value value) {
  u64 own = ~0ull;
#pragma unroll 4
  for (u64 i = begin + threadIdx.x; i < end; i += THREADS) own = op_min(own, value(i));
  own = across<THREADS, 1>(own, shared, [](u64 x, u64 y) { return op_min(x, y); });
  if (threadIdx.x == 0) *(u64*)shared = own;
  __syncthreads();
  own = *(u64*)shared;
  __syncthreads();
  return own;
}

// For 4 or 8 bytes. `Word` is the unsigned integer of that size.
template <class Word, class T, class Combine> INLINE void combine_atomically(T* place, T x, Combine combine) {
  Word seen = *(volatile Word*)place, expected;
  do {
    expected = seen;
    const Word wanted = bitcast<Word>(combine(bitcast<T>(expected), x));
    if (wanted != expected) seen = atomicCAS((Word*)place, expected, wanted);
  } while (seen != expected);
}

// The generators of Salmon, Moraes, Dror and Shaw. `state` is the key, then the counter's low and high halves.
INLINE Pack<u32, 4> philox(const u64* state, u64 skipped) {
  const u64 low = state[1] + skipped, high = state[2] + (low < skipped);
  Pack<u32, 4> x = {{(u32)low, (u32)(low >> 32), (u32)high, (u32)(high >> 32)}};
  u32 key0 = (u32)state[0], key1 = (u32)(state[0] >> 32);
#pragma unroll
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9u, key1 += 0xBB67AE85u) {
    const u64 a = x.at[0] * 0xD2511F53ull, c = x.at[2] * 0xCD9E8D57ull;
    x = {{(u32)(c >> 32) ^ x.at[1] ^ key0, (u32)c, (u32)(a >> 32) ^ x.at[3] ^ key1, (u32)a}};
  }
  return x;
}

INLINE Pack<u32, 2> threefry(const u64* state, u64 skipped) {
  const int rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  const u32 low = (u32)state[0], high = (u32)(state[0] >> 32), keys[3] = {low, high, low ^ high ^ 0x1BD11BDAu};
  u32 x = (u32)(state[1] + skipped) + low, y = (u32)((state[1] + skipped) >> 32) + high;
#pragma unroll
  for (int group = 1; group <= 5; ++group) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int by = rotations[(group - 1) % 2][i];
      x += y;
      y = (y << by | y >> (32 - by)) ^ x;
    }
    x += keys[group % 3];
    y += keys[(group + 1) % 3] + group;
  }
  return {{x, y}};
}
