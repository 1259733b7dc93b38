"""The bounds of a cross-validation. Checking them needs no torch."""

from cbmlib.errors import InputError, check_count

MOST_MODELS = 500


def check_folds(folds: int, repeats: int, patients: int = MOST_MODELS) -> None:
    check_count("The number of folds", folds)
    check_count("The number of repeats", repeats)
    if folds < 2:
        raise InputError("Cross-validation needs two or more folds. Five is usual.")
    if folds * repeats > MOST_MODELS:
        raise InputError(f"Folds times repeats is past the limit of {MOST_MODELS}. Ask for fewer.")
    if folds > patients:
        raise InputError(f"{patients} patients cannot fill {folds} folds. Ask for fewer.")
