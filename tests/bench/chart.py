"""A bar chart of times, as SVG."""

import html
import statistics

from figures import Samples, p99

WIDTH, MARGIN, ROW_HEIGHT, BAR_HEIGHT = 640, 16, 28, 16
BARS_LEFT, BARS_TOP, BARS_WIDTH = 140, 46, 380
OTHERS = ("posix_spawn", "bubblewrap")  # The rows that are not spawnd's.
INK, BLUE, GREY = "#1f2328", "#2f7bd9", "#a3abb5"


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{html.escape(words)}</text>'


def bar(name: str, samples: list[float], y: int, pixels_per_ms: float) -> list[str]:
    median, tail = statistics.median(samples), p99(samples)
    end, mark = (BARS_LEFT + value * pixels_per_ms for value in (median, tail))
    return [text(BARS_LEFT - 8, y + 5, name, 'text-anchor="end"'),
            f'<rect x="{BARS_LEFT}" y="{y - BAR_HEIGHT // 2}" width="{end - BARS_LEFT:.1f}" '
            f'height="{BAR_HEIGHT}" fill="{GREY if name in OTHERS else BLUE}"/>',
            f'<path d="M{end:.1f} {y}H{mark:.1f}m0 -5v10" stroke="{INK}" fill="none"/>',
            text(mark + 8, y + 5, f"{median:.1f} ({tail:.1f})")]


def draw(times: Samples) -> str:
    height = BARS_TOP + ROW_HEIGHT * len(times) + MARGIN
    pixels_per_ms = BARS_WIDTH / max(map(p99, times.values()))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="{INK}">',
        # An image cannot know the colour of its page, so it brings its own.
        f'<rect width="{WIDTH}" height="{height}" rx="8" fill="#f6f8fa"/>',
        text(MARGIN, 28, "/bin/true, request to exit status, in ms: median (99th percentile)",
             'font-weight="bold"')]
    for index, (name, samples) in enumerate(times.items()):
        parts += bar(name, samples, BARS_TOP + ROW_HEIGHT * index + ROW_HEIGHT // 2, pixels_per_ms)
    return "\n".join([*parts, "</svg>\n"])
