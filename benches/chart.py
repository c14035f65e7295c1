"""The README's chart."""

from pathlib import Path

PANEL, LABELS, BAR, ROW = 300, 92, 140, 22
STYLE = "text{font:13px sans-serif;fill:#24292f}.title{font-weight:600}"


def save(panels: dict[str, dict[str, float]], path: Path) -> Path:
    """Draws a panel of bars for each workload, each to its own scale."""
    marks = []
    for column, (title, rates) in enumerate(panels.items()):
        left = 10 + column * PANEL
        marks.append(f'<text class="title" x="{left}" y="24">{title}, samples a second</text>')
        for row, (name, rate) in enumerate(sorted(rates.items(), key=lambda it: -it[1])):
            top, width = 38 + row * ROW, max(1, BAR * rate / max(rates.values()))
            colour, start = "#e8833a" if name == "ours" else "#8c959f", left + LABELS - 12
            marks += [
                f'<text x="{left}" y="{top + 13}">{name}</text>',
                f'<rect x="{start}" y="{top}" width="{width:.0f}" height="16" fill="{colour}"/>',
                f'<text x="{start + width + 5:.0f}" y="{top + 13}">{rate:,.0f}</text>',
            ]
    size = f'width="{PANEL * len(panels) + 10}" height="{46 + ROW * len(rates)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size}><style>{STYLE}</style>'
    path.write_text("\n".join([head, f'<rect {size} rx="6" fill="#fff"/>', *marks, "</svg>\n"]))
    return path
