"""What the commands show of a model for each group."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fastmlr.cli.output import print_advice, print_json, print_note, print_text

if TYPE_CHECKING:
    import fastmlr as fm


def show_fits(fits: fm.Fits, coefficients: fm.Table, as_json: bool) -> None:
    groups = fits.glance()
    for note in coefficients.notes:
        print_advice(note)
    if len(fits) < len(groups):
        print_note(f"{len(groups) - len(fits):,} of the {len(groups):,} models could not be fitted. See `status`.")
    if as_json:
        print_json({"groups": groups.to_dicts(), "table": coefficients.to_dicts()})
    else:
        print_text(f"{groups.to_text()}\n\n{coefficients.to_text()}")


def responses_of(loaded: fm.Fit | fm.Fits) -> tuple[Any, ...]:
    """Their expressions."""
    from fastmlr.model.fit import Fit, model_of

    if isinstance(loaded, Fit):
        return (model_of(loaded, "predict", takes_effects=True).formula.response,)
    from fastmlr.many.fits import collection_of

    return tuple(collection_of(loaded, "predict").responses.nodes)


def as_columns(loaded: fm.Fit | fm.Fits, means: Any) -> dict[str, Any]:
    """What `predict` gave, under the names that `predict_interval` would give it."""
    if means.ndim == 1:
        return {"fit": means}
    return {f"fit[{node.label}]": column for node, column in zip(responses_of(loaded), means.T, strict=True)}
