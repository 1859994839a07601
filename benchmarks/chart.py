"""Draw docs/speed.svg from the ratios in the first tables under "GPU" and "CPU" in docs/performance.md."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).resolve().parent.parent / "docs"
TITLES = {"GPU": "H200, fp16, against compiled PyTorch", "CPU": "Two CPU cores, fp32, against the fastest peer"}


def ratios(page: str, heading: str) -> dict[str, dict[str, float]]:
    """By batch, and then by model."""
    table = page.split(f"\n## {heading}\n")[1].split("| geometric mean")[0]
    rows = [line.strip("| ").split(" | ") for line in table.splitlines() if line.startswith("|")]
    found: dict[str, dict[str, float]] = {}
    for model, batch, *_, ratio in rows[2:]:
        found.setdefault(batch, {})[model] = float(ratio)
    return found


def main() -> None:
    page = (DOCS / "performance.md").read_text()
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "stoker", "font.size": 9})
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    for panel, (heading, title) in zip(panels, TITLES.items(), strict=True):
        for shift, (batch, by_model) in zip((-0.2, 0.2), ratios(page, heading).items(), strict=True):
            bars = panel.barh(np.arange(len(by_model)) + shift, list(by_model.values()), 0.4, label=f"batch {batch}")
            panel.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
            panel.set_yticks(range(len(by_model)), list(by_model))
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=title, xlabel="the peer's time over Stoker's", xmargin=0.2)
        panel.legend(loc="upper right", frameon=False)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
