"""The reference with no concepts: a linear layer from the pooled features to the class."""

from torch import Tensor, nn
from torch.nn import functional as F

from cbmlib.methods.base import Batch, Method, Sizes
from cbmlib.settings import Settings


class BlackBox(Method):
    """Class logits = head(pooled features). On a frozen backbone it is a logistic regression.

    Example:
        >>> cbmlib.fit(train, val, method="blackbox")
    """

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        self.head = nn.Linear(sizes.channels, sizes.classes)

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.pool(features))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"class": F.cross_entropy(self(batch.features), batch.labels)}
