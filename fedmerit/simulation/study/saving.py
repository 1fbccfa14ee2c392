"""A finished study's files."""

import json
from pathlib import Path

from fedmerit.documents.spreadsheet import write_csv
from fedmerit.documents.study import Study
from fedmerit.simulation.study.plots import draw_plots
from fedmerit.simulation.study.tables import Row


def save_results(study: Study, tables: dict[str, list[Row]], folder: Path) -> None:
    for name, rows in tables.items():
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            write_csv(file, list(rows[0]), (list(row.values()) for row in rows))
    everything = {"study": study.model_dump(mode="json"), **tables}
    (folder / "results.json").write_text(json.dumps(everything))
    draw_plots(study.name, tables, folder)
