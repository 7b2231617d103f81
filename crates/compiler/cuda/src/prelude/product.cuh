// A block's tile of a matrix product.

// The part of one operand that a block holds: `SIZE` rows (of the left one) or columns (of the right one), `DEPTH`
// terms at a time. `SPREAD` threads take `EACH` of them. Shared memory keeps the order of the card's memory, in which
// either the terms or the rows are neighbours, so both sides of the copy use whole vectors.
template <class Sum_, int SPREAD_, int EACH_, int DEPTH_, bool ALONG_DEPTH, int VECTOR> struct Tile {
  typedef Sum_ Sum;
  static constexpr int SPREAD = SPREAD_, EACH = EACH_, DEPTH = DEPTH_, SIZE = SPREAD * EACH;
  // The padding puts neighbouring rows in different banks.
  static constexpr int PITCH = ALONG_DEPTH ? DEPTH + 4 : SIZE, ELEMENTS = (ALONG_DEPTH ? SIZE : DEPTH) * PITCH;
  static constexpr int RUN = (ALONG_DEPTH ? DEPTH : SIZE) / VECTOR, PACKS = SIZE * DEPTH / VECTOR;
  static constexpr int TURNS = (PACKS + THREADS - 1) / THREADS;

  Pack<Sum, VECTOR> held[TURNS];

  template <class U, class Load> INLINE void fetch(U depth, Load load) {
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
      const u32 pack = turn * THREADS + threadIdx.x, major = pack / RUN, minor = pack % RUN * VECTOR;
      if (PACKS % THREADS == 0 || pack < PACKS)
        held[turn] = load(ALONG_DEPTH ? major : minor, depth + (ALONG_DEPTH ? minor : major));
    }
  }

  INLINE void stash(Sum* tile) {
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
      const u32 pack = turn * THREADS + threadIdx.x;
      if (PACKS % THREADS == 0 || pack < PACKS) pack_at<VECTOR>(tile + pack / RUN * PITCH + pack % RUN * VECTOR) = held[turn];
    }
  }

  static INLINE int row(int thread, int i) { return ALONG_DEPTH ? i * SPREAD + thread : thread * EACH + i; }

  // Four terms of each of a thread's rows.
  static INLINE void read(Sum* tile, int thread, int depth, Sum (&terms)[EACH][4]) {
    constexpr int PACKS_READ = ALONG_DEPTH ? EACH : 4, WIDTH = ALONG_DEPTH ? 4 : EACH;
#pragma unroll
    for (int p = 0; p < PACKS_READ; ++p) {
      const Pack<Sum, WIDTH> pack =
          pack_at<WIDTH>(tile + (ALONG_DEPTH ? row(thread, p) * PITCH + depth : (depth + p) * PITCH + row(thread, 0)));
#pragma unroll
      for (int v = 0; v < WIDTH; ++v) terms[ALONG_DEPTH ? p : v][ALONG_DEPTH ? v : p] = pack.at[v];
    }
  }
};

// Sums the terms from `begin` to `end`. A small tile needs few threads, so several groups share the terms. The loads
// give zeros outside the operands; `finish` and `store` are also called for places outside the result.
template <class Left, class Right, class U, class LoadLeft, class LoadRight, class Finish, class Store>
INLINE void multiply(u8* shared, U begin, U end, LoadLeft load_left, LoadRight load_right, Finish finish, Store store) {
  typedef typename Left::Sum Sum;
  constexpr int GROUP = Left::SPREAD * Right::SPREAD, GROUPS = THREADS / GROUP, DEPTH = Left::DEPTH;
  constexpr int PLACES = Left::SIZE * Right::SIZE;
  const int x = threadIdx.x % Right::SPREAD, y = threadIdx.x / Right::SPREAD % Left::SPREAD, group = threadIdx.x / GROUP;
  Sum *const left_tile = (Sum*)shared, *const right_tile = left_tile + Left::ELEMENTS;
  Left left;
  Right right;
  Sum sums[Left::EACH][Right::EACH] = {};
  // The next terms are on their way while the present ones are multiplied.
#pragma unroll 1
  for (U depth = begin;; depth += DEPTH) {
    if (depth < end) left.fetch(depth, load_left), right.fetch(depth, load_right);
    if (depth != begin) {
#pragma unroll 2
      for (int first = 0; first < DEPTH; first += 4 * GROUPS) {
        Sum a[Left::EACH][4], b[Right::EACH][4];
        Left::read(left_tile, y, first + 4 * group, a);
        Right::read(right_tile, x, first + 4 * group, b);
#pragma unroll
        for (int term = 0; term < 4; ++term)
#pragma unroll
          for (int i = 0; i < Left::EACH; ++i)
#pragma unroll
            for (int j = 0; j < Right::EACH; ++j) sums[i][j] = multiply_add(a[i][term], b[j][term], sums[i][j]);
      }
      __syncthreads();
    }
    if (depth >= end) break;
    left.stash(left_tile), right.stash(right_tile);
    __syncthreads();
  }

  Sum* const partial = (Sum*)shared;
#pragma unroll
  for (int i = 0; i < Left::EACH; ++i)
#pragma unroll
    for (int j = 0; j < Right::EACH; ++j)
      partial[group * PLACES + Left::row(y, i) * Right::SIZE + Right::row(x, j)] = sums[i][j];
  __syncthreads();
  // All the loads of `finish` come before any store, which lets them overlap.
  constexpr int TURNS = (PLACES + THREADS - 1) / THREADS;
  if (PLACES >= THREADS || threadIdx.x < PLACES) {
#pragma unroll 4
    for (int turn = 0; turn < TURNS; ++turn) {
      const u32 place = turn * THREADS + threadIdx.x;
      Sum total = partial[place];
#pragma unroll 16
      for (int other = 1; other < GROUPS; ++other) total = op_add(total, partial[other * PLACES + place]);
      partial[place] = finish(place / Right::SIZE, place % Right::SIZE, total);
    }
#pragma unroll 4
    for (int turn = 0; turn < TURNS; ++turn) {
      const u32 place = turn * THREADS + threadIdx.x;
      store(place / Right::SIZE, place % Right::SIZE, partial[place]);
    }
  }
  __syncthreads();
}
