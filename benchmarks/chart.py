"""A chart of the main races."""

from matplotlib.figure import Figure

SHOWN = {
    "fit 5M x 10": ["statsmodels", "polars-ds report"],
    "fit 1M x 50": ["statsmodels", "polars-ds report"],
    "fit 1M rows, 6 numbers, 6 factors": ["statsmodels formula", "glum"],
    "absorbed: 2M rows, worker + firm + year": ["fixest"],
    "20,000 groups, 2M x 5": ["polars-ds report"],
    "influence 1M x 20": ["R", "statsmodels hat and Cook's D"],
    "stepwise 20,000 x 50": ["R step"],
    "search ar 60, seed 0, all sizes": ["lmSubsets"],
    "one size, 21 of 20,000 x 500": ["OKRidge"],
    "local search 1,000 x 50,000": ["abess"],
}


def draw(times, path):
    bars = [
        (f"{name}\nagainst {peer}", times[name][peer] / times[name]["fastmlr"])
        for name, peers in SHOWN.items()
        for peer in peers
        if peer in times.get(name, {})
    ]
    figure = Figure(figsize=(8, 1 + 0.45 * len(bars)), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="Times as fast as the peer")
    labels, ratios = zip(*reversed(bars), strict=True)
    axes.bar_label(axes.barh(labels, ratios, color="#2b6a9b"), [f" {ratio:,.0f}x" for ratio in ratios])
    axes.set_xlim(1, 4 * max(ratios))
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
