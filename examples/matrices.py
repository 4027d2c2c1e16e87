"""Reads or makes the symmetric matrix for cholesky.py, as a C-ordered float64 array."""

import gzip
import io
from pathlib import Path

import numpy as np
import scipy.io
import scipy.linalg
import scipy.sparse

MAX_SIZE = 65_536  # 32 GiB


class BadMatrix(Exception):
    pass


def make(size):
    """Positive definite, since its entries fall off convexly from the diagonal."""
    _check_shape((size, size))
    column = 1 / np.arange(1.0, size + 1)
    column[0] = 2
    return scipy.linalg.toeplitz(column)


def read(name):
    path = Path(name)
    try:
        if path.suffix.lower() == ".npy":
            stored = np.lib.format.open_memmap(path, mode="r")
        else:
            stored = _read_matrix_market(path)
    except OSError as error:
        raise BadMatrix(error.strerror or error) from error
    except (ValueError, OverflowError, EOFError) as error:
        raise BadMatrix(f"not a readable .npy or Matrix Market file: {error}") from error

    _check_shape(stored.shape)
    if stored.dtype.kind not in "biuf":
        raise BadMatrix(f"the entries must be real numbers, not {stored.dtype}")
    if scipy.sparse.issparse(stored):
        matrix = stored.astype(np.float64).toarray(order="C")
    else:
        matrix = np.array(stored, np.float64, order="C")
    largest = max(matrix.max(), -matrix.min())
    if not np.isfinite(largest):
        raise BadMatrix("the matrix holds a NaN or an infinity")
    rounding = 100 * np.finfo(stored.dtype if stored.dtype.kind == "f" else float).eps
    if not scipy.linalg.issymmetric(matrix, atol=float(rounding * largest), rtol=0):
        raise BadMatrix("the matrix is not symmetric, so not positive definite")
    return matrix


def _read_matrix_market(path):
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        # SciPy wants the banner first and in this case, and no indented comment.
        text = "".join(" ".join(words) + "\n" for words in map(str.split, file) if words).lower()
    text = text.replace("%%matrixmarket", "%%MatrixMarket", 1)
    _check_shape(scipy.io.mminfo(io.StringIO(text))[:2])  # before SciPy allocates it
    return scipy.io.mmread(io.StringIO(text), spmatrix=False)


def _check_shape(shape):
    if len(shape) != 2 or shape[0] != shape[1]:
        raise BadMatrix(f"the matrix is not square: its shape is {tuple(shape)}")
    if not 1 <= shape[0] <= MAX_SIZE:
        raise BadMatrix(f"the size must be from 1 to {MAX_SIZE:,}, not {shape[0]:,}")
