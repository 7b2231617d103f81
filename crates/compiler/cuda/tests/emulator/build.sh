#!/usr/bin/env bash
# build.sh FOLDER [FLAG...]: builds stand-ins for the driver, NVRTC, cuBLASLt and cuDNN, which run on the CPU.
#
# TENSORKILN_CUDA_PATH=FOLDER then leads any program to them. With -DNVIDIA_HEADERS and the -I flags for those, the
# signatures and the constants are NVIDIA's own, so the tests check ours against them.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
folder=$1
shift

mkdir -p "$folder/kernels"
# The driver is opened by name, and this is the first name tried: once loaded, the emulator hides a real driver.
cat "$here"/{threads,driver,nvrtc,cublas,cudnn}.cpp |
  g++ -std=c++17 -O1 -shared -fPIC -pthread -Wall -Werror -Wno-deprecated-declarations -I "$here" "$@" \
    -DSOURCES="\"$here\"" -DKERNELS="\"$(cd "$folder" && pwd)/kernels\"" -x c++ - -ldl \
    -Wl,-soname,libcuda.so -o "$folder/emulator.$$"
# A running process that loaded its next library from a new file would have two emulators.
cmp -s "$folder/emulator.$$" "$folder/emulator.so" || mv "$folder/emulator.$$" "$folder/emulator.so"
rm -f "$folder/emulator.$$"
for name in libcuda.so.1 libnvrtc.so.13 libcublasLt.so.13 libcudnn.so.9; do
  ln -sf emulator.so "$folder/$name"
done
