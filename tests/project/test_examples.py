import bz2
import gzip
import lzma
import runpy
import shutil

import cholesky
import conjugate_gradients
import kmeans
import matrices
import numpy as np
import pytest
from support import ROOT, python

import stardial as sd
from stardial import profiling

EXAMPLES = ROOT / "examples"
SMALL = np.array([[4.0, 2, 0], [2, 5, 1], [0, 1, 3]])
MARKET = (
    "%%MatrixMarket matrix coordinate real symmetric\n% a comment\n"
    "3 3 5\n1 1 4\n2 1 2\n2 2 5.0e0\n3 2 1\n3 3 3\n"
)


@pytest.fixture(autouse=True)
def on_cpus(isolated, monkeypatch):
    monkeypatch.setenv("STARDIAL_NCUDA", "0")


def test_the_stencil_on_the_simulator():
    options = "--size", 6, "--strips", 2, "--steps", 3
    settings = {"NUMBA_ENABLE_CUDASIM": "1", "STARDIAL_NCUDA": "1", "STARDIAL_NCPU": "0"}
    done = python(EXAMPLES / "stencil.py", *options, **settings)
    assert "largest difference from NumPy: 0.0e+00" in done.stdout, done.stderr
    assert "figures are simulated" in done.stderr


# Numba's simulator creates a block's shared array without a lock, so two of the block's threads can
# each get their own. That happens most without the GIL. The solver has only one such array.
SOLVE_WITH_ONE_SHARED_ARRAY = """
import numpy as np, solver_on_a_gpu
from numba.cuda.simulator.kernelapi import FakeCUDAShared
FakeCUDAShared.array = lambda self, *args: vars(self).setdefault("only", np.empty(*args))
solver_on_a_gpu.main(["--side", "4"])
"""


def test_the_replayed_solver_on_the_simulator():
    settings = {"NUMBA_ENABLE_CUDASIM": "1", "STARDIAL_NCUDA": "1"}
    done = python("-c", SOLVE_WITH_ONE_SHARED_ARRAY, cwd=EXAMPLES, **settings)
    assert done.stdout.count("runs in a CUDA graph") == 3, done.stderr
    assert float(done.stdout.split()[-1]) < 1e-8


def test_the_demos_fix_keeps_the_result_and_is_the_one_that_the_report_advises(tmp_path):
    program, profile = EXAMPLES / "demo" / "on_cpu.py", tmp_path / "p"
    slow = python("-m", "stardial", "run", "-o", profile, program)
    assert slow.stdout == python(program, "--fixed").stdout != ""
    first = profiling.load(profile).report()["findings"][0]
    assert (first["kind"], first["line"]) == ("lock_contention", 14)
    the_change = runpy.run_path(str(EXAMPLES / "demo" / "run.py"))["the_change"]
    assert "+     packed = zlib.compress(block)\n      with lock:" in the_change(program)


def test_the_demo_ends_with_the_measured_gain_beside_the_predicted_one():
    the_gain = runpy.run_path(str(EXAMPLES / "demo" / "run.py"))["the_gain"]
    wall, findings = {"before": 2.25e9, "after": 1.3e9}, [{"cost_ns": 1.08e9}, {"cost_ns": 1e8}]
    assert the_gain(findings, wall) == "The change saved 0.95 s. The report had predicted 1.08 s."
    assert the_gain([], wall) == "The change saved 0.95 s."


def test_the_stencil_on_cpus():
    done = python(EXAMPLES / "stencil.py", "--size", 50, "--strips", 7, "--steps", 60)
    assert "largest difference from NumPy: 0.0e+00" in done.stdout, done.stderr


def test_the_stencil_moves_each_array_at_most_once_each_way(gpu_runtime, backend):
    import data_model

    if backend == "fake":
        pytest.skip("the example's kernel is Numba's")
    size, steps = (512, 40) if backend == "gpu" else (8, 3)
    up, down, both_arrays = data_model.bytes_of_a_stencil(gpu_runtime(ncpu=0), size, steps)
    assert (up, down) == (8 * size * (size + 4), 8 * size * size)
    assert max(up, down) <= both_arrays


@pytest.fixture(params=["cpus", pytest.param("gpu", marks=pytest.mark.gpu)])
def workers(request):
    """A runtime with CPU workers, and perhaps a GPU."""
    ncuda = int(request.param == "gpu")
    if ncuda:
        pytest.importorskip("cupy")
    with sd.Runtime(ncpu=2, ncuda=ncuda) as rt:
        yield rt


def test_conjugate_gradients_solves_a_laplacian(workers):
    matrix, b = conjugate_gradients.laplacian(12), np.arange(144.0)
    x, count = conjugate_gradients.solve(workers, matrix, b, 3, 1e-10, 200)
    assert count < 200
    assert np.allclose(matrix @ x, b)


def test_conjugate_gradients_on_a_file(tmp_path, capsys):
    (path := tmp_path / "a.mtx").write_text("\ufeff" + MARKET.replace("\n", "\r\n"))
    conjugate_gradients.main([str(path)])
    assert float(capsys.readouterr().out.split("residual: ")[1]) < 1e-14
    for text, message in [
        (MARKET.replace("symmetric", "general"), "not symmetric"),
        (MARKET.replace("1 1 4", "1 1 -4"), "not positive definite"),
        (MARKET.replace("1 1 4", "1 1 nan"), "NaN"),
        (MARKET.replace("3 3 5", "50000001 50000001 5"), "from 1 to 50,000,000"),
        (MARKET, "no convergence"),
    ]:
        path.write_text(text)
        with pytest.raises(SystemExit, match=message):
            conjugate_gradients.main([str(path), "--iterations", "1"])


def test_kmeans_finds_the_means(workers):
    points = np.random.default_rng(0).normal(size=(300, 2)) + np.tile([[0], [20], [40]], (100, 1))
    centres = kmeans.kmeans(workers, points, points[:3])
    assert np.allclose(centres, points.reshape(100, 3, 2).mean(axis=0))


def test_the_image_pipeline_labels_as_direct_calls_do(workers, tmp_path):
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("PIL")
    import data_model
    import images

    files = images.make_files(images.BATCH + 3)
    labels = images.label(workers, files)
    if workers.workers[-1].kind == "cuda":
        expected = data_model.images_by_hand(files, 2)
    else:
        images.classify(torch.from_numpy(images.decode(files)), expected := torch.empty(len(files)))
    assert labels.tolist() == expected.tolist()
    (tmp_path / "broken.JPG").write_text("not an image")
    with pytest.raises(SystemExit, match=r"broken\.JPG"):
        images.main([str(tmp_path)])


@pytest.mark.parametrize(("size", "tile"), [(1, 1), (7, 1), (100, 33), (100, 500)])
def test_cholesky(capsys, size, tile):
    cholesky.main(["--size", str(size), "--tile", str(tile)])
    out = capsys.readouterr().out
    assert f"log-determinant: {np.linalg.slogdet(matrices.make(size))[1]:.4f}" in out
    assert float(out.split("residual: ")[1].split()[0]) < 1e-14
    assert "nanosecond: yes" in out


@pytest.mark.parametrize(
    "text",
    [
        MARKET,
        "\ufeff" + MARKET.replace("\n", "\r\n"),
        MARKET.upper().rstrip(),
        MARKET[1:],
        MARKET.replace("5.0e0", "+0.05D+2 % from Fortran\n% and a comment"),
        MARKET.replace("2 1 2", "1.0 2.0 2").replace("\n", "\r"),
        "%%MatrixMarket matrix array integer symmetric\n3 3\n4\n2\n0\n5\n1\n3\n",
        "\n " + MARKET.replace("\n", " \n\n  ").replace("2 1", "2\t1"),
    ],
)
@pytest.mark.parametrize("name", ["a.mtx", "A.MTX.GZ"])
def test_matrix_market_as_people_save_it(tmp_path, text, name):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if "GZ" in name else text.encode())
    assert np.array_equal(matrices.read(tmp_path / name), SMALL)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_the_contents_and_not_the_name_say_how_a_matrix_is_compressed(tmp_path, compress):
    (tmp_path / "a.mtx.gz").write_bytes(compress(MARKET.encode()))
    assert np.array_equal(matrices.read(tmp_path / "a.mtx.gz"), SMALL)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar"])
def test_a_matrix_is_found_in_a_collections_archive(tmp_path, kind):
    (folder := tmp_path / "small").mkdir()
    for name, text in {"README": "", "small_b.mtx": "", "small.mtx": MARKET}.items():
        (folder / name).write_text(text)
    archive = shutil.make_archive(folder, kind, tmp_path, "small")
    assert np.array_equal(matrices.read(archive), SMALL)
    (folder / "other.mtx").write_text(MARKET)
    with pytest.raises(matrices.BadMatrix, match=r"one \.mtx file, but it has 3"):
        matrices.read(shutil.make_archive(folder, kind, tmp_path, "small"))
    with open(archive, "r+b") as file:
        file.truncate(90)
    with pytest.raises(matrices.BadMatrix, match="not a readable"):
        matrices.read(archive)


def test_npy_of_any_real_type_and_order(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(SMALL.astype(">i2")))
    assert np.array_equal(matrices.read(tmp_path / "a.npy"), SMALL)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (np.ones((2, 3)), "not square"),
        (np.ones(3), "not square"),
        (np.ones((0, 0)), "size must be"),
        (-SMALL, "not positive definite"),
        (np.ones((300, 300)), "not positive definite"),
        (np.triu(SMALL), "not symmetric"),
        (SMALL * np.nan, "NaN"),
        (SMALL * 1j, "real numbers"),
        (SMALL.astype(object), "not a readable"),
        ("", "not a readable"),
        (MARKET[:-6], "not a readable"),
        (MARKET.replace("3 3 5", "65537 65537 5\nnever read"), "from 1 to 65,536, not 65,537"),
        (MARKET.replace("3 3 5", "3 3 99999999999"), "99,999,999,999 entries, but it has 5"),
        *(
            (MARKET.replace("2 2 5.0e0", f"\n{entry}"), "line 7: expected 'row column value', not")
            for entry in ("2 2 5,5", "2 2 5 5", "2 2 5\0.5", "2 2 5.0-101", "2 2", "2;2;5")
        ),
        (MARKET.replace("real", "pattern"), "line 4: expected 'row column', not '1 1 4'"),
        (MARKET.replace("3 3 5", "3,3,5"), "its header is .*, '3,3,5'"),
        (MARKET.replace("real", "complex"), "real numbers"),
        (MARKET.replace("symmetric", "skew-symmetric"), "skew-symmetric"),
        (MARKET.replace("1 1 4", "0 0 4"), r"\(0, 0\), but they count from 1 to 3"),
        (MARKET.replace("3 2 1", "1 2 2"), r"both \(2, 1\) and \(1, 2\)"),
        ("%%MatrixMarket matrix array real symmetric\n2 2\n4\n0\n", "3 entries, but it has 2"),
    ],
)
def test_a_bad_matrix_gets_one_line(tmp_path, capsys, content, message):
    path = tmp_path / ("a.mtx" if isinstance(content, str) else "a.npy")
    if isinstance(content, str):
        path.write_text(content)
    elif content is not None:
        np.save(path, content)
    with pytest.raises(SystemExit, match=message) as raised:
        cholesky.main([str(path)])
    assert "\n" not in raised.value.code
    assert capsys.readouterr() == ("", "")


def test_a_bad_size_or_name_is_refused_before_any_work():
    for size in ("0", "-1", "65537", "9" * 30):
        with pytest.raises(SystemExit, match="the size must be from 1 to 65,536"):
            cholesky.main(["--size", size])
    with pytest.raises(SystemExit, match="2"):
        cholesky.main([""])
    assert "--size must be from 1 to" in python(EXAMPLES / "stencil.py", "--size", 10**6).stderr


def test_the_benchmarks_run_and_name_what_they_skip(tmp_path):
    import overhead

    assert all(overhead.on_stardial(pattern, tasks=128) > 0 for pattern in overhead.PATTERNS)
    groups = "placement", "gpu_tasks"
    done = python(ROOT / "benchmarks" / "run.py", *groups, "--save", tmp_path / "saved")
    assert done.stdout.count("there is no GPU |") == done.stdout.count("skipped") == 2, done.stderr


def test_every_benchmark_finds_the_names_that_it_imports():
    """Only a library that is not installed, such as CuPy, may keep one from being imported."""
    scripts = sorted(path.stem for path in (ROOT / "benchmarks").glob("*.py"))
    program = (
        "import sys\n"
        "for name in sys.argv[1:]:\n"
        "    try: print(__import__(name).__name__)\n"
        "    except ModuleNotFoundError as error: print(error.name)"
    )
    done = python("-c", program, *scripts, cwd=ROOT / "benchmarks")
    assert done.returncode == 0, done.stderr
    assert {"pools", "run"} <= set(done.stdout.split()) <= {*scripts, "cupy", "torch"}


def test_the_load_benchmark_runs_and_its_counts_are_exact():
    done = python(ROOT / "benchmarks" / "load.py", "--tasks", 20_000)
    assert (done.returncode, done.stdout.count("\n")) == (0, 13), done.stderr
