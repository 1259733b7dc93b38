"""Adapt a run's model to a table of local cases, and keep it as a run of its own."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cbmlib._guards.provenance import patient_digests
from cbmlib._storage.description import read_description
from cbmlib._storage.files import digest, locked, write_json
from cbmlib._storage.migrations import FORMAT_VERSION
from cbmlib._storage.outputs import spare_inputs
from cbmlib.errors import InputError
from cbmlib.workbench.runs.folder import BEGUN, RUN_FILES, check_folder, replacing_run
from cbmlib.workbench.runs.run import LOCAL, METRICS, PREDICTIONS, RECORD, Run
from cbmlib.workbench.runs.second_table import second_source

if TYPE_CHECKING:
    from cbmlib.model import Model


def adapt_run(
    run: Run,
    table: str,
    how_to_read: dict[str, Any],
    folder: Path,
    aims: dict[str, Any],
    device: str | None,
    other_patients: bool,
    overwrite: bool,
) -> Model:
    """`aims` are the arguments of `Model.adapt`."""
    if folder.resolve() == run.folder.resolve():
        raise InputError("Adapting leaves the earlier model as it is. Give --out another folder.")
    source = second_source(run, table, how_to_read)
    spare_inputs(
        [folder / name for name in (*RUN_FILES, PREDICTIONS)], [*source.files(), *run.files()]
    )
    begun = folder / f"{BEGUN}{digest([run.description['weights_sha256'], source.name, aims])}"
    check_folder(begun, overwrite, RUN_FILES)
    local = source.load()
    from cbmlib.workbench.runs.evaluation import wary_model  # torch, after the checks

    adapted = wary_model(run, local, device, other_patients).adapt(local, **aims)
    cases = {
        "patients": sorted(set(patient_digests(local))),
        "images": [str(image) for image in local.images if isinstance(image, Path)],
    }
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        check_folder(begun, overwrite, RUN_FILES)  # another command may have ended meanwhile
        begun.mkdir(exist_ok=True)
        with replacing_run(folder) as draft:
            adapted.save(draft)
            if run.source.name:  # so that it reads tables, and knows patients, as the run does
                weights = read_description(draft)["weights_sha256"]
                record = replace(run.record, weights_sha256=weights, format_version=FORMAT_VERSION)
                write_json(draft / RECORD, asdict(record))
            write_json(draft / LOCAL, cases)
            write_json(draft / METRICS, adapted.provenance.adapted["scores"])
    return adapted
