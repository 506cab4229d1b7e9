"""The tables of the suites of benchmarks/python_client.py."""

from tables.markdown import figure, table
from tables.rows import Row, pick


def jobs(rows: list[Row]) -> str:
    lines = [
        [
            row.case,
            *row.peers_us,
            figure(row.ours_us),
            figure(row.best()),
            f"**{row.speedup():.2f}×**",
        ]
        for row in rows
    ]
    return table(["case", "peer", "ours, µs", "peer, µs", "speed-up"], lines, text_columns=2)


def transfers(rows: list[Row]) -> str:
    lines = [
        [
            row.case,
            *(f"{row.matrix_bytes / time / 1e3:.1f}" for time in (row.ours_us, row.download_us)),
        ]
        for row in rows
    ]
    return table(["GB/s", "`put`", "`get`"], lines)


def headlines(rows: list[Row]) -> list[tuple[str, str, str]]:
    """For the README: the suite, the job and the result."""
    case = {row.case: row for row in pick(rows, "python")}

    def against(name: str, peer: str) -> str:
        return f"{case[name].ours_us / 1e3:.2f} ms: {case[name].speedup():.2f}× {peer}"

    return [
        ("python", "The same from Python, from and to CuPy", against("cupy_inverse", "CuPy's own")),
        (
            "python",
            "A PyTorch layer of 8192×8192 with a tenth of its blocks, forward and backward",
            f"{against('layer_16k', 'a dense layer')} at 16,384 samples; "
            f"{against('layer_4k', 'at 4,096')}",
        ),
        (
            "python",
            "`(A @ x).numpy()` for a NumPy x",
            f"{against('numpy_1m', 'local CuPy')} at a million rows; "
            f"{against('numpy_small', 'one bare gRPC call')} at 6,400",
        ),
    ]
