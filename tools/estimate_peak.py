#!/usr/bin/env python3
"""Estimates with llvm-mca how near the inner loop of the float32 product comes to a core's peak. It measures nothing.

It compiles the kernels as a release does, and takes the longest loop of a product's tiles. The peak is what LLVM's
model of the core gives for independent multiply-adds. It fails if the loop spills a vector, or falls short on a target
core.
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

REQUIRED_SHARE = 0.9


@dataclass(frozen=True)
class Family:
    target: str
    multiply_add: str
    # One that adds to the register of this number, and depends on nothing else.
    independent: str
    stack: str
    vector: str
    # By LLVM's names. The others are only shown.
    target_cores: tuple[str, ...]
    other_cores: tuple[str, ...] = ()


FAMILIES = {
    "neon": Family(
        target="aarch64-unknown-linux-gnu",
        multiply_add=r"fmla\s+v\d+\.4s",
        independent="fmla v{}.4s, v30.4s, v31.4s",
        stack=r"\[(sp|x29)\b",
        vector=r"\b[vqds]\d+\b",
        target_cores=("neoverse-n1", "neoverse-v1", "neoverse-v2"),
    ),
    "avx512": Family(
        target="x86_64-unknown-linux-gnu",
        multiply_add=r"vfmadd\d+ps\s.*%zmm",
        independent="vfmadd231ps %zmm30, %zmm31, %zmm{}",
        stack=r"\(%rsp\b",
        vector=r"%[xyz]mm",
        target_cores=("icelake-server",),
        other_cores=("skylake-avx512", "znver4"),
    ),
}


def assembly(target: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "kernels.s"
        cargo = ["cargo", "rustc", "--quiet", "--locked", "--release", "-p", "tensorkiln-kernels", "--target", target]
        flags = [f"--emit=asm={output}", "-Ccodegen-units=1", "-Csymbol-mangling-version=v0"]
        subprocess.run([*cargo, "--", *flags], check=True, cwd=Path(__file__).parent.parent)
        return output.read_text()


def loops_of_tiles(text: str) -> Iterator[list[str]]:
    """The blocks that end in a jump to their own start, in the functions made from `gemm::strips`."""
    function, label, block = "", "", list[str]()
    for line in text.splitlines():
        if start := re.match(r"([\w.$]+):", line):
            label, block = start[1], []
            function = function if label.startswith(".L") else label
        elif re.match(r"\s+[a-z]", line):
            block.append(line)
            if "4gemm6strips" in function and line.endswith(label):
                yield [f"{label}:", *block]


def cycles(llvm_mca: str, target: str, core: str, loop: list[str]) -> float:
    trips = 200
    command = [llvm_mca, f"-mtriple={target}", f"-mcpu={core}", f"-iterations={trips}"]
    report = subprocess.run(command, input="\n".join(loop), stdout=subprocess.PIPE, text=True, check=True).stdout
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / trips


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("--llvm-mca", default="llvm-mca", metavar="PATH", help="version 19 or later")
    args = parser.parse_args()
    family = FAMILIES[args.family]

    def count(pattern: str, loop: list[str]) -> int:
        return sum(bool(re.search(pattern, line)) for line in loop)

    loop = max(loops_of_tiles(assembly(family.target)), key=lambda loop: count(family.multiply_add, loop))
    multiply_adds = count(family.multiply_add, loop)
    on_stack = [line for line in loop if re.search(family.stack, line)]
    spills = count(family.vector, on_stack)
    print(f"{args.family}: {multiply_adds} multiply-adds in {len(loop) - 1} instructions")
    print(f"  on the stack: {spills} moves of vectors, {len(on_stack) - spills} of integers")
    ideal = [family.independent.format(number % 16) for number in range(multiply_adds)]
    shares = {}
    for core in family.target_cores + family.other_cores:
        estimate, least = (cycles(args.llvm_mca, family.target, core, it) for it in (loop, ideal))
        shares[core] = least / estimate
        print(
            f"  {core}: an estimated {estimate:.1f} cycles for {least:.1f} at best, or {shares[core]:.0%} of the peak"
        )
    return int(spills > 0 or any(shares[core] < REQUIRED_SHARE for core in family.target_cores))


if __name__ == "__main__":
    raise SystemExit(main())
