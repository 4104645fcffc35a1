#!/usr/bin/env python3
"""Holds warplock against real pipelines: CUTLASS's GEMMs, faults put into them, and Triton's matmuls.

real.py build FOLDER INCLUDE   cubins and programs; INCLUDE is the include folder of nvidia-cutlass 4.2.0.0
real.py label FOLDER           on a Hopper card: runs each program, and rewrites labels.tsv
real.py score FOLDER WARPLOCK  checks each cubin with no launch stated, against labels.tsv
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mutants import MUTANTS, Mutant

HERE = Path(__file__).resolve().parent
LABELS = HERE / "labels.tsv"
ARCH = {"cooperative": "90a", "pingpong": "90a", "blackwell": "100a"}
ENDINGS = {0: "ok", 3: "hang", 4: "fault"}
LEAST_CAUGHT = 0.8


def build_gemm(folder: Path, include: Path, kernel: str, mutant: Mutant | None) -> None:
    name = f"{kernel}-{mutant.name}" if mutant else kernel
    with tempfile.TemporaryDirectory() as scratch:
        # Headers also include each other by relative paths, so a changed one needs a whole tree around it.
        tree = shutil.copytree(include, Path(scratch, "include"))
        if mutant:
            header = tree / mutant.header
            header.write_text(mutant.apply((include / mutant.header).read_text()))
        flags = ["-std=c++17", "-w", "--expt-relaxed-constexpr", "-lineinfo", "-DNDEBUG", "-DPROGRAM"]
        flags += [f"-D{kernel.upper()}", f"-I{tree}", "--keep", f"--keep-dir={scratch}"]
        flags += [f"-gencode=arch=compute_{ARCH[kernel]},code=sm_{ARCH[kernel]}"]
        subprocess.run(["nvcc", *flags, HERE / "gemm.cu", "-o", folder / f"{name}.run"], check=True)
        (folder / f"{name}.cubin").write_bytes(next(Path(scratch).glob("gemm*cubin")).read_bytes())


def build(folder: Path, include: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    gemms: list[tuple[str, Mutant | None]] = [(kernel, None) for kernel in ARCH]
    gemms += [(kernel, mutant) for mutant in MUTANTS for kernel in mutant.kernels]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [pool.submit(build_gemm, folder, include, kernel, mutant) for kernel, mutant in gemms]
        subprocess.run([sys.executable, HERE / "matmul.py", folder], check=True)
        for job in jobs:
            job.result()


def label(folder: Path) -> None:
    programs = sorted(path for path in folder.glob("*.run") if path.stem != "blackwell")
    rows = [
        f"{path.stem}\t{ENDINGS[subprocess.run([path], check=False, timeout=30).returncode]}\n"
        for path in programs
    ]
    LABELS.write_text("".join(rows))


def score(folder: Path, warplock: str) -> bool:
    labels = dict(row.split("\t") for row in LABELS.read_text().splitlines())
    hanging, wrong = [], []
    for cubin in sorted(folder.glob("*.cubin")):
        checked = subprocess.run(
            [warplock, "check", cubin, "--format", "json"], check=False, capture_output=True, text=True
        )
        report = json.loads(checked.stdout)
        (kernel,) = report["kernels"]
        verdict, ending = kernel["verdict"], labels.get(cubin.stem, "not run")
        print(f"{cubin.stem}: {verdict}; on the card: {ending}")
        if "-" not in cubin.stem:
            is_settled = verdict == "checked" or not kernel["target"].startswith("sm_90")
            wrong += [cubin.stem] * (checked.returncode != 0 or not is_settled)
        elif ending == "hang":
            hanging.append(verdict == "faulty")
            wrong += [cubin.stem] * (verdict not in ("faulty", "unknown"))
    print(
        f"caught {sum(hanging)}/{len(hanging)} mutants that hang; wrong verdicts: {' '.join(wrong) or 'none'}"
    )
    return not wrong and bool(hanging) and sum(hanging) >= LEAST_CAUGHT * len(hanging)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["build", folder, include]:
            build(Path(folder).resolve(), Path(include).resolve())
        case ["label", folder]:
            label(Path(folder).resolve())
        case ["score", folder, warplock]:
            sys.exit(not score(Path(folder), warplock))
        case _:
            sys.exit(__doc__)
