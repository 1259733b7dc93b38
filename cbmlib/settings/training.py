"""The settings of the backbone and the training loop."""

from dataclasses import dataclass

from cbmlib.settings.base import Settings, choice, number


@dataclass(frozen=True)
class TrainingSettings(Settings):
    """The settings that every method takes.

    Attributes:
        frozen: Leave the backbone as it is, and compute its feature maps once.
        pretrained: Start a named backbone from its published weights.
        depths: Of a transformer with a transformers name, read this many evenly spaced layers
            and not only the last. Other backbones ignore it.
        image_size: The side of the square that the backbone sees.
        resize: "stretch" the whole image to that square, or "crop" its centre.
        zoom: Above 1, the backbone sees only the middle: at 2, half the width and height.
        augment: "mild" mirrors, shifts, zooms and changes contrast. "rotate" also turns by any
            angle, for images with no up. "none" does nothing. Frozen runs never augment.
        epochs: The most passes over the training set.
        patience: Stop after this many epochs without a lower validation loss.
        batch_size: The most images in a step.
        optimizer: "adamw", "adam", or "sgd" with momentum 0.9.
        learning_rate: The step size for the method's layers.
        schedule: "constant" keeps the step size. "cosine" lowers it to 0 over the `epochs`.
        backbone_rate: The backbone's step size, as a multiple of `learning_rate`.
        weight_decay: The optimiser's weight decay.
        precision: The backbone's arithmetic while it is fine-tuned. "auto" takes "bfloat16" where
            the hardware has it, "float16" on older NVIDIA cards, and otherwise "float32".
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
    schedule: str = choice("constant", "cosine")
