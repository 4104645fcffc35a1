"""One-line faults in CUTLASS 4.2's Hopper pipelines."""

from dataclasses import dataclass

PIPELINE = "cutlass/pipeline/sm90_pipeline.hpp"
MAINLOOP = "cutlass/gemm/collective/sm90_mma_tma_gmma_ss_warpspecialized.hpp"
EPILOGUE = "cutlass/epilogue/collective/sm90_epilogue_tma_warpspecialized.hpp"
COOPERATIVE = "cutlass/gemm/kernel/sm90_gemm_tma_warpspecialized_cooperative.hpp"
PINGPONG = "cutlass/gemm/kernel/sm90_gemm_tma_warpspecialized_pingpong.hpp"


@dataclass(frozen=True)
class Mutant:
    """On one line of a header, `old` becomes `new`."""

    name: str
    kernels: tuple[str, ...]
    header: str
    line: int
    old: str
    new: str

    def apply(self, text: str) -> str:
        lines = text.split("\n")
        if self.old not in lines[self.line - 1]:
            raise ValueError(f"{self.name}: line {self.line} of {self.header} does not hold `{self.old}`")
        lines[self.line - 1] = lines[self.line - 1].replace(self.old, self.new, 1)
        return "\n".join(lines)


C, P = ("cooperative",), ("pingpong",)
MUTANTS = [
    Mutant("release_count", C + P, PIPELINE, 321, "arrival_count)", "arrival_count + 1)"),
    Mutant("fill_count", C, PIPELINE, 311, "num_producers", "num_producers + 1"),
    Mutant("start_parity", C + P, PIPELINE, 257, "= 1", "= 0"),
    Mutant("no_flip", C + P, PIPELINE, 210, "^= 1", "^= 0"),
    Mutant("advance_parity", P, PIPELINE, 237, "== 1", "== 0"),
    Mutant("long_tail", C, PIPELINE, 450, "< Stages", "<= Stages"),
    Mutant("acquire_parity", P, PIPELINE, 513, "(phase)", "(phase ^ 1)"),
    Mutant("local_release", C, PIPELINE, 630, "dst_blockid_", "0"),
    Mutant("order_count", P, PIPELINE, 1323, "group_size", "group_size + 1"),
    Mutant("order_start", P, PIPELINE, 1299, "== 0", "== 2"),
    Mutant("producer_trip_more", C + P, MAINLOOP, 372, "> 0", ">= 0"),
    Mutant("producer_trip_less", C, MAINLOOP, 372, "> 0", "> 1"),
    Mutant("consumer_trip_more", C + P, MAINLOOP, 529, "> 0", ">= 0"),
    Mutant("no_release", C + P, MAINLOOP, 551, "pipeline.", "//"),
    Mutant("no_last_release", C + P, MAINLOOP, 574, "pipeline.", "//"),
    Mutant("release_stays", C, MAINLOOP, 555, "++", "//"),
    Mutant("epilogue_count", C, COOPERATIVE, 471, "NumMMAThreads", "NumMMAThreads + 32"),
    Mutant("consumer_skips", C, COOPERATIVE, 791, "count)", "count + 1)"),
    Mutant("no_registers", C, COOPERATIVE, 545, "<LoadRegisterRequirement>", "<LoadRegisterRequirement + 8>"),
    Mutant("no_order_arrival", P, PINGPONG, 919, "math_wg", "//"),
    Mutant("no_load_order", P, PINGPONG, 659, "load_order", "//"),
    Mutant("own_tiles_only", P, PINGPONG, 869, " * NumMmaWarpGroups", ""),
    Mutant("no_commit", C, EPILOGUE, 504, "load_pipeline.", "//"),
]
