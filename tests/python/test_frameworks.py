"""The frameworks that compile with no card. `on_card.py` runs the others."""

import json

CUTE = """
import cutlass, cutlass.cute as cute

@cute.kernel
def meet(threads: cutlass.Constexpr):
    warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
    if warp < 2:
        cute.arch.barrier(barrier_id=1, number_of_threads=threads)
    cute.arch.barrier()

@cute.jit
def host(threads: cutlass.Constexpr):
    meet(threads).launch(grid=(1, 1, 1), block=(128, 1, 1))
"""

WARP = """
import sys, warp as wp
wp.config.lineinfo = True

@wp.kernel
def add(lock: wp.array(dtype=wp.int32), total: wp.array(dtype=float)):
    while wp.atomic_cas(lock, 0, 0, 1) != 0:
        pass
    if wp.tid() % 2 == 0:
        return
    total[0] += 1.0
    wp.atomic_exch(lock, 0, 0)

for use_ptx in (False, True):
    wp.compile_aot_module(sys.modules[__name__], arch=90, use_ptx=use_ptx)
"""


def checked(project, folder):
    return json.loads(project.run("warplock", "check", folder, "--format=json", status=1).stdout)


def test_cute_raises_from_the_compile_of_a_faulty_kernel(project):
    done = project.watched(CUTE + "cute.compile(host, 64)\nprint('sound')\ncute.compile(host, 96)", status=1)
    assert done.stdout == "sound\n"
    assert "DeadlockError" in done.stderr and "app.py:8: error[" in done.stderr
    assert not list(project.folder.glob("*.cubin"))


def test_cutes_dump_folder_has_each_kernel_once(project):
    project.write("app.py", CUTE + "import warplock\nprint(warplock.check(cute.compile(host, 96)).verdict)")
    (project.folder / "dump").mkdir()
    assert (
        project.python("app.py", CUTE_DSL_KEEP="ir,ptx,cubin", CUTE_DSL_DUMP_DIR="dump").stdout == "faulty\n"
    )
    assert [kernel["verdict"] for kernel in checked(project, "dump")["kernels"]] == ["faulty"]


def test_warps_cache_has_each_kernel_once_with_its_block(project):
    project.write("app.py", WARP)
    project.python("app.py")
    report = checked(project, "warp-cache")
    assert [entry["input"].rpartition(".")[2] for entry in report["inputs"]] == ["cubin"]
    [leak] = [finding for finding in report["findings"] if finding["severity"] != "note"]
    assert (leak["rule"], leak["labels"][0]["file"], leak["labels"][0]["line"]) == ("lock-leak", "app.py", 7)
    assert "--block 256" in leak["reproducer"]


def test_warp_on_the_cpu_is_left_alone(project):
    done = project.watched(WARP + "wp.load_module(device='cpu')")
    assert done.stderr.endswith("warplock: 0 kernels: 0 proved, 0 checked, 0 unknown, 0 faulty.\n")


def test_warp_raises_when_it_reads_a_modules_metadata_for_a_card(project):
    # Loading needs a card, so this does the first step of Warp's `Module.load` in its place.
    load = """
import glob, types
scope = {"__name__": "warp.load", "metadata": glob.glob("warp-cache/*/*/*.meta")[0]}
exec("def load(device): open(metadata)", scope)
scope["load"](types.SimpleNamespace(is_cuda=True, arch=90))
"""
    assert "app.py:7: warning[lock-leak]" in project.watched(WARP + load, status=1).stderr
