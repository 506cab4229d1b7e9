"""Figures, tables and charts as Markdown."""

from collections.abc import Iterable

from tables.rows import Row, geomean


def figure(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def table(header: list[str], lines: Iterable[list[str]], text_columns: int = 1) -> str:
    cells = [header, ["---"] * text_columns + ["--:"] * (len(header) - text_columns), *lines]
    return "\n".join("| " + " | ".join(line) + " |" for line in cells)


def chart(title: str, x_axis: str, y_axis: str, series: dict[str, list[float]]) -> str:
    """`series` maps "bar" or "line" to its values."""
    top = max(max(values) for values in series.values())
    lines = ["```mermaid", "xychart-beta", f'  title "{title}"', f"  x-axis {x_axis}"]
    lines.append(f'  y-axis "{y_axis}" 0 --> {1.1 * top:.2f}')
    lines += [f"  {kind} {[round(v, 2) for v in values]}" for kind, values in series.items()]
    return "\n".join([*lines, "```"])


def spread(rows: list[Row], prefix: str, peer: str) -> str:
    worst = min(row.speedup(prefix) for row in rows)
    return f"Against {peer}: geomean **{geomean(rows, prefix):.2f}×**, worst {worst:.2f}×."


def cards(rows: list[Row]) -> str:
    """The models alone: "H100" for "NVIDIA H100 80GB HBM3"."""
    return ", ".join(sorted({row.gpu.removeprefix("NVIDIA ").split()[0] for row in rows}))


def source(rows: list[Row]) -> str:
    runs = sorted({f"{row.gpu}, commit `{row.commit}`" for row in rows})
    return f"<sub>{'; '.join(runs)}</sub>"
