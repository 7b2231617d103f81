"""Trains a linear regression, and saves its checkpoint under the prefix given."""

import sys
from pathlib import Path

import numpy as np

import tensorkiln

model = tensorkiln.load(Path(__file__).parent / "model")
train = model.signatures["train"]
random = np.random.default_rng(0)

for step in range(100):
    x = random.normal(size=(32, 3))
    loss = train(x=x, y=x @ [1.0, -2.0, 3.0] + 0.5)["loss"]
    if step % 25 == 0:
        print(f"step {step}: loss {loss:.4f}")

model.save_checkpoint(sys.argv[1])
