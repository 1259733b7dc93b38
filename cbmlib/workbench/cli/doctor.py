"""`cbmlib doctor`: does cbmlib work on this machine?"""

import typer

from cbmlib.errors import TrainingError
from cbmlib.workbench.cli import options


def doctor(device: options.Device = None) -> None:
    """Train every method briefly on this machine's device, and check it against the CPU."""
    from cbmlib.workbench.doctor import examine

    if failed := examine(device, typer.echo):
        raise TrainingError(f"Checks that failed: {failed}. Paste all of this into a bug report.")
    typer.echo("All checks passed.")
