import json
from pathlib import Path

import pytest

KERNELS = Path(__file__).with_name("triton_kernels.py")
LOCK_LINE = next(n for n, line in enumerate(KERNELS.read_text().splitlines(), 1) if "# the lock" in line)
START = "import triton, warplock\nfrom no_card import Tensor\nfrom triton_kernels import *\n"
LEAKY = START + "launch_split_k(Tensor, True, BLOCK=128)\n"


def test_a_leaked_lock_raises_in_the_place_of_the_launch(project):
    done = project.watched(LEAKY, status=1)
    assert done.stdout == ""
    assert "DeadlockError: split_k (LEAK=True, BLOCK=128, num_warps=4" in done.stderr
    assert f"triton_kernels.py:{LOCK_LINE}: " in done.stderr and "[lock-leak]" in done.stderr
    assert "warplock: 1 kernel: 0 proved, 0 checked, 0 unknown, 1 faulty." in done.stderr


def test_it_raises_at_every_attempt(project):
    attempt = "try: launch_split_k(Tensor, True, BLOCK=128)\nexcept warplock.DeadlockError as error: print(error.report.verdict)\n"
    assert project.watched(START + 2 * attempt).stdout == "faulty\nfaulty\n"


def test_the_repaired_twin_is_checked_once_and_launched(project):
    done = project.watched(START + 3 * "launch_split_k(Tensor, False, BLOCK=128)\n")
    assert done.stdout == 3 * "launched split_k\n"
    assert done.stderr == "warplock: 1 kernel: 0 proved, 1 checked, 0 unknown, 0 faulty.\n"


@pytest.mark.parametrize("arch", ["80", "90", "100", "120"])
def test_the_tutorials_get_no_finding(project, arch):
    done = project.watched(START + "for launch in tutorials(Tensor).values(): launch()", NO_CARD_ARCH=arch)
    assert done.stdout.count("launched") == 4
    [summary] = done.stderr.splitlines()
    assert summary.startswith("warplock: 4 kernels:") and summary.endswith(" 0 unknown, 0 faulty.")


def test_the_real_grid_and_scalars_decide(project):
    project.write(
        "meeting.py",
        """
        import triton, triton.language as tl
        @triton.jit
        def meet(count, expected):
            tl.atomic_add(count, 1)
            while tl.atomic_add(count, 0) < expected:
                pass
        """,
    )
    launch = START + "from meeting import meet\nmeet[lambda given: (3,)](Tensor('int32', 1), {})"
    assert "1 checked" in project.watched(launch.format(3)).stderr
    refused = project.watched(launch.format(5), status=1).stderr
    assert "--grid 3 --block 128" in refused and "--arg i32:5" in refused


def test_autotuning_names_the_configuration(project):
    configs = "[triton.Config({'BLOCK': 128, 'LEAK': False}), triton.Config({'BLOCK': 64, 'LEAK': True}, 2)]"
    tuned = f"triton.autotune({configs}, key=[])(split_k)[(2, 4)]"
    done = project.watched(START + tuned + "(*[Tensor('float32', 999)] * 3, Tensor('int32', 2), 2)", status=1)
    assert done.stdout == "launched split_k\n"
    assert "split_k (LEAK=True, BLOCK=64, num_warps=2" in done.stderr


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_comment_in_python_accepts_the_finding(project, line_end):
    accepted = KERNELS.read_text().replace(
        "# the lock", "# warplock: ignore[lock-leak] k is never that small"
    )
    (project.folder / "triton_kernels.py").write_text(accepted, newline=line_end)
    assert project.watched(LEAKY).stdout == "launched split_k\n"


def test_the_configuration_applies_and_its_targets_do_not(project):
    project.write("warplock.toml", 'targets = ["sm_60"]\n[rules]\nlock-leak = "off"\n')
    done = project.watched(LEAKY)
    assert done.stdout == "launched split_k\n" and "not checked" not in done.stderr


def test_importing_changes_nothing_and_check_raises_nothing(project):
    project.write(
        "app.py",
        "import os, sys\nbefore = (dict(os.environ), list(sys.meta_path))\nimport warplock\n"
        "assert before == (dict(os.environ), sys.meta_path) and 'triton' not in sys.modules\n"
        + START
        + "report = warplock.check(launch_split_k(Tensor, True, BLOCK=128))\n"
        "hang = next(it for it in report.findings if it.is_hang)\n"
        "print(report.verdict, hang.rule, hang.line, report.kernels[0].target)\n",
    )
    assert project.python("app.py").stdout == f"launched split_k\nfaulty lock-leak {LOCK_LINE} sm_90a\n"


def test_an_earlier_listener_is_still_called(project):
    listener = "triton.knobs.compilation.listener = lambda **event: print('heard')\nwarplock.watch()\n"
    project.write("app.py", START + listener + "launch_split_k(Tensor, True, BLOCK=128)")
    assert project.python("app.py", status=1).stdout == "heard\n"


def test_a_failure_of_warplock_is_a_warning(project):
    done = project.watched(LEAKY, WARPLOCK_TIMEOUT="0.000001", PYTHONWARNINGS="error")
    assert done.stdout == "launched split_k\n"
    assert "was not checked: it took over" in done.stderr
    project.write("warplock.toml", "tagrets = []\n")
    done = project.watched(LEAKY)
    assert done.stdout == "launched split_k\n"
    assert "NotCheckedWarning" in done.stderr and "tagrets" in done.stderr


def test_a_triton_with_no_listener_is_a_warning(project):
    project.write("triton.py", "__version__ = '3.1.0'\n")
    done = project.watched("import triton\nprint('ran')")
    assert done.stdout == "ran\n" and "what Triton compiles was not checked" in done.stderr


def test_pytest_fails_the_test_that_would_hang(project):
    tests = [f"def test_{leak}(): launch_split_k(Tensor, {leak}, BLOCK=128)\n" for leak in (True, False)]
    project.write("test_app.py", START + "".join(tests))
    command = ["-m", "pytest", "-p", "warplock.pytest_plugin", "test_app.py"]
    assert "2 passed" in project.python(*command).stdout
    printed = project.python(*command, "--warplock", status=1).stdout
    assert "FAILED test_app.py::test_True" in printed and "1 failed, 1 passed" in printed
    assert "2 kernels: 0 proved, 1 checked, 0 unknown, 1 faulty." in printed


def test_the_program_gets_its_arguments_and_gives_its_status(project):
    project.write("app.py", "import sys\nprint(__name__, sys.argv[1:])\nsys.exit(7)")
    for program in (["app.py"], ["-m", "app"]):
        done = project.python("-m", "warplock", *program, "-m", "--", "--help", status=7)
        assert done.stdout == "__main__ ['-m', '--', '--help']\n"


def test_the_cache_folder_has_each_kernel_once_with_its_launch(project):
    project.write("app.py", LEAKY + "launch_split_k(Tensor, False, BLOCK=256, num_warps=8)")
    project.python("app.py", TRITON_CACHE_DIR="jit")
    report = json.loads(project.run("warplock", "check", "jit", "--format=json", status=1).stdout)
    kernels = {kernel["verdict"]: kernel for kernel in report["kernels"]}
    assert len(report["kernels"]) == 2 and kernels.keys() == {"faulty", "checked"}
    assert all("--block 256" in launch for launch in kernels["checked"]["launches"])


def test_a_pipeline_too_long_to_simulate_is_checked_for_small_launches(project):
    program = """
        import triton, triton.language as tl
        from no_card import Tensor
        @triton.jit
        def product(a, out, k):
            tiles = tl.make_tensor_descriptor(a, [64, k], [k, 1], [64, 64])
            total = tl.zeros((64, 64), tl.float32)
            for start in range(0, k, 64):
                total = tl.dot(tiles.load([0, start]), tiles.load([0, start]).T, total)
            tl.store(out, tl.sum(total))
        product[(132,)](Tensor("float16", 1 << 28), Tensor("float32", 1), 1 << 22)
        """
    assert (
        project.watched(program).stderr == "warplock: 1 kernel: 0 proved, 1 checked, 0 unknown, 0 faulty.\n"
    )
