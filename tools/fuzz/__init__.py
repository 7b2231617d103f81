"""A differential fuzzer: random graphs, with TensorFlow's plain CPU kernels as the oracle."""

import os

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
