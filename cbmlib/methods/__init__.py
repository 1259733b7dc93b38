"""The methods, by name. Listing one here enrols it in `fit`, the command line and the tests.

Shapes use one set of letters: N images in a split, B in a batch; a feature map of C channels and
H x W spatial locations; K concepts, written as T bits; embeddings of size M; L classes.
"""

from cbmlib.methods.base import Method
from cbmlib.methods.blackbox import BlackBox
from cbmlib.methods.cbm import CBM
from cbmlib.methods.cem import CEM
from cbmlib.methods.hypercbm import HyperCBM
from cbmlib.methods.procosa import ProCoSA
from cbmlib.methods.recipe import Recipe
from cbmlib.methods.sscbm import SSCBM
from cbmlib.methods.ssl import CBMWithSSL, CEMWithSSL

__all__ = ["METHODS", "Method"]

METHODS: dict[str, type[Method]] = {
    "blackbox": BlackBox,
    "cbm": CBM,
    "cem": CEM,
    "cbm+ssl": CBMWithSSL,
    "cem+ssl": CEMWithSSL,
    "sscbm": SSCBM,
    "hypercbm": HyperCBM,
    "procosa": ProCoSA,
    "recipe": Recipe,
}
