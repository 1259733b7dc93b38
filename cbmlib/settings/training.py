"""The settings of the backbone and the training loop."""

from dataclasses import dataclass, field

from cbmlib.settings.base import Settings, boxes, choice, number


@dataclass(frozen=True)
class TrainingSettings(Settings):
    """The settings that every method takes.

    Attributes:
        frozen: Leave the backbone as it is, and compute its feature maps once.
        tuned_blocks: Fine-tune only this many of a ResNet's last residual blocks. The layers before
            them run once, without augmentation. At 0, the whole backbone is fine-tuned.
        head_first: Train on the frozen backbone first, and then fine-tune from that model for as
            many epochs again, all at the backbone's rate and with batch normalisation held fixed.
        pretrained: Start a named backbone from its published weights.
        depths: Of a transformer with a transformers name, read this many evenly spaced layers
            and not only the last. Other backbones ignore it.
        image_size: The side of the square that the backbone sees.
        resize: "stretch" the whole image to that square, or "crop" its centre.
        zoom: Above 1, the backbone sees only the middle: at 2, half the width and height.
        blank: A part of every image to paint black, such as a caption, in training and ever after.
            It is "x0 y0 x1 y1" in shares of the image's sides, so "0 0 1 0.1" is the top tenth.
            Semicolons separate several.
        augment: "mild" mirrors, shifts, zooms and changes contrast. "rotate" also turns by any
            angle, for images with no up. "none" does nothing. Frozen runs never augment.
        epochs: The most passes over the training set.
        keep: Which epoch's weights the model gets. "late" takes the latest epoch that is not
            clearly worse on the validation set than an earlier one, and none from the first
            quarter. "last" takes the last. "best" takes the one with the lowest validation loss.
            "average" takes the mean of the weights after each epoch of the second half.
        patience: Stop after this many epochs in a row that were not kept. Giving it asks for
            the usual early stopping: the defaults are then `keep="best"` and a constant schedule.
        batch_size: The most images in a step.
        optimizer: "adamw", "adam", or "sgd" with momentum 0.9.
        learning_rate: The step size for the method's layers.
        schedule: "cosine" lowers the step size to 0 over the `epochs`. "constant" keeps it.
        backbone_rate: The backbone's step size, as a multiple of `learning_rate`.
        weight_decay: The optimiser's weight decay.
        precision: The backbone's arithmetic. To fine-tune, "auto" takes "bfloat16" where the
            hardware has it, "float16" on older NVIDIA cards, and otherwise "float32". A frozen
            backbone computes in "float32" unless another is named.
        seed: Decides the initial weights, the batches and the augmentation.
    """

    frozen: bool = False
    pretrained: bool = True
    image_size: int = number(224, 16, 2048)
    resize: str = choice("stretch", "crop")
    augment: str = choice("mild", "rotate", "none")
    epochs: int = number(40, 1)
    patience: int = number(10, 1)
    batch_size: int = number(32, 1)
    optimizer: str = choice("adamw", "adam", "sgd")
    learning_rate: float = number(2e-3)
    backbone_rate: float = number(0.2)
    weight_decay: float = number(0.01)
    precision: str = choice("auto", "float32", "bfloat16", "float16")
    seed: int = number(0, 0, 2**32 - 1)
    zoom: float = number(1.0, 1, 10)
    depths: int = number(1, 1, 12)
    schedule: str = choice("cosine", "constant")
    keep: str = choice("late", "last", "best", "average")
    blank: str = field(default="", metadata={"parse": boxes})
    tuned_blocks: int = number(0)
    head_first: bool = False

    @property
    def prediction_precision(self) -> str:
        """A frozen backbone predicts as it was read in training, and any other in 32 bits."""
        return self.precision if self.frozen and self.precision != "auto" else "float32"
