import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from conftest import MATRICES, needs_data, read_matrix, sparsectl


def read_png(path):
    """An 8-bit grey image without interlacing."""
    data, at, packed = Path(path).read_bytes(), 8, b""
    assert data[:8] == b"\x89PNG\r\n\x1a\n"
    width, height, depth, colour = struct.unpack(">IIBB", data[16:26])
    assert (depth, colour) == (8, 0)
    while at < len(data):
        length, kind = struct.unpack(">I4s", data[at : at + 8])
        packed += data[at + 8 : at + 8 + length] if kind == b"IDAT" else b""
        at += length + 12
    lines = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(height, width + 1)
    image = [[0] * (width + 1)]
    for kind, *line in lines.tolist():
        above, row = image[-1], [0]
        for x, byte in enumerate(line):
            a, b, c = row[x], above[x + 1], above[x]
            paeth = min((a, b, c), key=lambda guess, p=a + b - c: abs(p - guess))
            row.append((byte + (0, a, b, (a + b) // 2, paeth)[kind]) % 256)
        image.append(row)
    return np.array(image)[1:, 1:]


def counts_of(matrix, grid):
    entries, counts = matrix.tocoo(), np.zeros(grid, int)
    places = (entries.row.astype(int), entries.col.astype(int))
    np.add.at(
        counts, tuple(i * g // n for i, g, n in zip(places, grid, matrix.shape, strict=True)), 1
    )
    return counts


def test_a_pattern_is_drawn_in_the_terminal(server):
    a = np.eye(8)
    a[0, 7] = 1
    np.save("a.npy", a)
    server.ctl("put", "a.npy", "--sparse")
    drawn = server.ctl("spy", "a", "--size=8").stdout.splitlines()
    assert drawn == ["@a: sparse f64 8x8, 9 entries", "┌────┐", "│⠑⢄⠀⠈│", "│⠀⠀⠑⢄│", "└────┘"]
    assert sparsectl("spy", "a.npy", "--size=8").stdout.splitlines()[1:] == drawn[1:]


@needs_data
@pytest.mark.parametrize("name", ["bayer10", "Franz6_aug"])
def test_a_picture_of_a_real_matrix_is_darker_where_it_has_more_entries(server, name):
    (path,) = [path for path in MATRICES if path.name.startswith(name)]
    server.ctl("put", path, "--name=a")
    counts = counts_of(
        read_matrix(path), server.json("spy", "@a", "--size=150", "-o", "a.PNG")["grid"]
    )
    assert max(counts.shape) == 150
    assert server.json("spy", "@a", "--size=150")["counts"] == counts.ravel().tolist()
    image = read_png("a.PNG")
    np.testing.assert_array_equal(image == 255, counts == 0)
    assert (np.diff(image.ravel()[np.argsort(counts.ravel())]) <= 0).all()


def test_a_small_matrix_is_enlarged_and_blocks_stop_at_its_edge(server):
    a = np.zeros((10, 19), np.float32)
    a[0, 0] = a[9, 18] = 1
    np.save("a.npy", a)
    server.ctl("put", "a.npy", "--block=8")
    a[:8, :8] = a[8:, 16:] = 1
    server.ctl("spy", "@a", "--size=60", "-o", "a.png")
    np.testing.assert_array_equal(read_png("a.png"), 255 - 255 * np.kron(a, np.ones((3, 3))))
    coarse = server.json("spy", "@a", "--size=3")
    assert (
        coarse["counts"] == counts_of(scipy.sparse.csr_matrix(a), coarse["grid"]).ravel().tolist()
    )


def test_a_thin_matrix_and_an_empty_one_are_drawn():
    scipy.sparse.save_npz("row.npz", scipy.sparse.csr_matrix(([1.0], ([0], [10**9 - 1]))))
    summary = json.loads(sparsectl("--json", "spy", "row.npz", "--size=4").stdout)
    assert (summary["grid"], summary["counts"]) == ([1, 4], [0, 0, 0, 1])
    scipy.sparse.save_npz("empty.npz", scipy.sparse.csr_matrix((5, 5)))
    sparsectl("spy", "empty.npz", "--size=5", "-o", "empty.png")
    assert (read_png("empty.png") == 255).all()


def test_what_cannot_be_drawn_is_refused_and_leaves_no_file(server):
    server.ctl("gen", "ones", "--size=3", "-o", "@x")
    scipy.sparse.save_npz("none.npz", scipy.sparse.csr_matrix((0, 5)))
    for word, cause in [("@x", "is dense"), ("@y", "no object"), ("none.npz", "no rows")]:
        assert cause in server.ctl("spy", word, "-o", "out.png", status=1).stderr
    assert ".png" in server.ctl("spy", "none.npz", "-o", "out.jpg", status=1).stderr
    assert not list(Path().glob("out.*"))


def test_stat_shows_the_layout_and_an_upload_may_decline_the_analysis(server):
    server.ctl("gen", "stencil27", "--size=40", "-o", "a.npz")
    packed = server.json("put", "a.npz")
    plain = server.json("put", "a.npz", "--name=plain", "--no-analysis")
    on_gpu = server.json("info")["backend"] == "cuda"
    assert (packed["layout"], plain["layout"]) == (
        ("100% runs", "100% csr") if on_gpu else ("csr",) * 2
    )
    assert 12 < plain["bytes_per_entry"] < 12.2
    assert 8 < packed["bytes_per_entry"] < (8.5 if on_gpu else 12.2)
    shown = dict(line.split("  ", 1) for line in server.ctl("stat", "a").stdout.splitlines())
    assert shown["layout"].strip() == packed["layout"]
    assert float(shown["bytes per entry"]) == round(packed["bytes_per_entry"], 2)
