"""The datasets of the papers, and two synthetic phantoms, by name."""

from importlib import import_module
from pathlib import Path

from cbmlib.data.dataset import Dataset
from cbmlib.datasets._files import locate
from cbmlib.datasets._rois import check_offered
from cbmlib.errors import InputError, check_choice

SYNTHETIC = ("phantom", "varied_phantom")
_MEDICAL = ("breast", "bus_uclm", "lidc", "wbcatt", "derm7pt", "skincon")
DATASETS = (*SYNTHETIC, *_MEDICAL, "cub", "birds", "awa2", "pas")
__all__ = ["DATASETS", "load_dataset"]


def load_dataset(
    name: str,
    root: str | Path | None = None,
    *,
    download: bool = True,
    roi: str | None = None,
    grades: bool = True,
) -> Dataset:
    """A dataset by name. Its card in `data_cards/` gives its source, terms and faults.

    Args:
        name: One of DATASETS. The phantoms are generated and need no files.
        root: The folder that holds a folder for each dataset. By default the one that the
            environment variable CBMLIB_DATA names, or else the user's cache folder. Nothing is
            written to it once the files are there, so it may be read-only.
        download: Whether to download missing files, where their terms allow it.
        roi: Give every image an ROI: "click", "box" or "mask". The phantoms, BrEaST and BUS-UCLM
            offer all three, CUB the first two, and the birds boxes. The clicks are simulated.
        grades: False gives LIDC's findings as yes or no.
    """
    check_choice("dataset", name, DATASETS)
    check_offered(name, roi)
    if not grades and name != "lidc":
        raise InputError(f"Only lidc has grades to leave out, and {name} does not.")
    # PAS is private, so it comes as your own table, which only the workbench can read.
    loader = import_module("cbmlib.workbench.pas" if name == "pas" else f"{__name__}.{name}")
    files = () if name in SYNTHETIC else (locate(name, root), download)
    if not grades:
        return loader.load(*files, grades=False)
    return loader.load(*files) if roi is None else loader.load(*files, roi=roi)
