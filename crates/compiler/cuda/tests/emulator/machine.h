// What a kernel that is compiled for the CPU gets from the emulator.
#pragma once

struct Index { unsigned x; };

struct Machine {
  Index thread, block, blocks;
  // `place` tells one barrier in the source from another.
  void (*barrier)(int place);
  unsigned (*shuffle)(unsigned value, int distance);
  void (*spin)();
  unsigned char* (*shared_memory)(unsigned long bytes);
};

struct EmulatedKernel {
  int parameters;
  void (*run)(Machine* machine, unsigned char** pointers);
};
