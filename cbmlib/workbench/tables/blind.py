"""Names for images that give nothing away, and from which a sheet still finds its rows.

A code is made from the image's content, so there is no key to keep, and a file may be renamed.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from cbmlib._images.decoding import ImageSource, fingerprint
from cbmlib.errors import InputError
from cbmlib.workbench.tables.image_search import name_in
from cbmlib.workbench.tables.inspection import Inspection

_CODE = re.compile(r"(scan-[0-9a-f]{12})-[0-9a-f]{6}", re.IGNORECASE)


def blind_code(image: ImageSource, name: str) -> str:
    """An image's code. Its end tells copies apart, and is salted, so no name can be tried on it."""
    content = fingerprint(image)
    ending = hashlib.blake2b(f"{content} {name}".encode(errors="replace"), digest_size=3)
    return f"scan-{content[:12]}-{ending.hexdigest()}"


def folder_of_copies(sheet: Path) -> Path:
    """The folder in which the images of a blind sheet lie under their codes."""
    return sheet.with_name(f"{sheet.stem}-images")


def holds_codes(cells: Sequence[str]) -> bool:
    return any(cells) and all(_CODE.match(cell) for cell in cells if cell)


def locate_codes(
    cells: Sequence[str],
    row_names: Sequence[str],
    folder: Path,
    files: Collection[Path],
    notes: Inspection,
) -> dict[int, Path]:
    """Find the file that has the code of each line of a sheet."""
    with_content: dict[str, dict[str, Path]] = defaultdict(dict)
    for file in files:
        with suppress(InputError):  # an unreadable image is a problem already
            code = blind_code(file, name_in(folder, file))
            with_content[code.rpartition("-")[0]][code] = file
    located = {}
    for line, cell in enumerate(cells):
        match = _CODE.match(cell.lower())
        copies = with_content[match[1]] if match else {}
        if match and match[0] in copies:
            located[line] = copies[match[0]]
        elif len(copies) == 1:
            (located[line],) = copies.values()
        else:
            fault = "several identical images have" if copies else "no image of the table has"
            notes.add_problem(
                "unknown codes",
                f"{row_names[line]}: {fault} the code {cell!r}. Give the table and the image files "
                "as they were when the labels were asked for.",
            )
    return located
