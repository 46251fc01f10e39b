"""Apart from the figures, so that the `tables` step loads nothing that draws."""

from lamina.report.tables import Tables


def finish(tables: Tables) -> Tables:
    keys = ["run", "rule", "threshold"]
    measured = tables["timing"].select(*keys, "speedup_measured")
    return {"exits": tables["exits"].join(measured, on=keys, how="left", maintain_order="left")}
