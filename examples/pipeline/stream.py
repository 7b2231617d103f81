"""Streams samples through two loops that run at once, each on a virtual device."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tensorkiln

COUNT = 50

model = tensorkiln.load(Path(__file__).parent / "model", placement="graph")
samples, energies = model.channel("samples"), model.channel("energies")

with ThreadPoolExecutor() as threads:
    call = threads.submit(model.signatures["serving_default"].on_device, count=COUNT)
    for step in range(COUNT):
        samples.send(np.full(4, 2.0))
        energy = energies.recv()
        if step < 3:
            print(f"sample {step}: energy {energy}")
    total = call.result()["total_energy"]

print(f"total {total.numpy():.1f}, computed on {total.device}")
