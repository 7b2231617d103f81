#!/usr/bin/env python3
"""Estimates with llvm-mca how near the inner loop of the float32 product comes to a core's peak. It measures nothing.

It compiles the kernels as a release does, takes the longest loop of a product's tiles, and fails if that touches the
stack or reaches less than 90% of the peak.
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
    stack: str
    # LLVM's name for each core, and how many of those multiply-adds it can start in a cycle.
    cores: dict[str, int]


FAMILIES = {
    "neon": Family(
        "aarch64-unknown-linux-gnu",
        r"fmla\s+v\d+\.4s",
        r"\[(sp|x29)\b",
        {"neoverse-n1": 2, "neoverse-v1": 4, "neoverse-v2": 4},
    ),
    "avx512": Family(
        "x86_64-unknown-linux-gnu", r"vfmadd\d+ps\s.*%zmm", r"\(%rsp\b", {"icelake-server": 2, "znver4": 1}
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
    multiply_adds, spills = count(family.multiply_add, loop), count(family.stack, loop)
    print(
        f"{args.family}: {multiply_adds} multiply-adds in {len(loop) - 1} instructions, {spills} of them on the stack"
    )
    shares = []
    for core, per_cycle in family.cores.items():
        estimate = cycles(args.llvm_mca, family.target, core, loop)
        shares.append(multiply_adds / per_cycle / estimate)
        print(f"  {core}: an estimated {estimate:.1f} cycles, which is {shares[-1]:.0%} of the peak")
    return int(spills > 0 or min(shares) < REQUIRED_SHARE)


if __name__ == "__main__":
    raise SystemExit(main())
