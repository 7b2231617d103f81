#!/bin/sh
# install.sh PREFIX [LIBRARY]: installs the library on Linux, with its header and its pkg-config file.
set -eu
here=$(dirname "$0")
prefix=${1:?usage: install.sh PREFIX [LIBRARY]}
library=${2:-${CARGO_TARGET_DIR:-$here/../../target}/release/libtensorflow.so}

# A file that is replaced, and not written over, leaves running programs alone.
install -D -m 755 "$library" "$prefix/lib/libtensorflow.so"
install -D -m 644 "$here/include/tensorflow/c/c_api.h" "$prefix/include/tensorflow/c/c_api.h"
install -D -m 644 "$here/tensorflow.pc" "$prefix/lib/pkgconfig/tensorflow.pc"

# The names that a program asks for if it was linked to TensorFlow's own libraries.
for name in libtensorflow.so.2 libtensorflow_framework.so.2; do
  ln -sf libtensorflow.so "$prefix/lib/$name"
done
