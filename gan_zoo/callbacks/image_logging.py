"""Log images and image tables to Lightning's loggers, which have no common interface for them."""

from collections.abc import Mapping, Sequence

from lightning.pytorch import loggers
from torch import Tensor

from gan_zoo.visualization.drawing import convert_to_pil


def log_image(logger: loggers.Logger, name: str, image: Tensor, step: int) -> None:
    """Log one image, or do nothing if `logger` does not support images.

    Args:
        logger: A TensorBoard, MLflow or Comet logger, or one with W&B's `log_image` signature.
        name: Key to log the image under.
        image: Tensor of shape (3, H, W), with values in [0, 1].
        step: Global step.
    """
    if isinstance(logger, loggers.TensorBoardLogger):
        logger.experiment.add_image(name, image, step)
    elif isinstance(logger, loggers.MLFlowLogger):
        logger.experiment.log_image(logger.run_id, convert_to_pil(image), f"{name}-{step:06}.png")
    elif isinstance(logger, loggers.CometLogger):
        logger.experiment.log_image(convert_to_pil(image), name, step=step)
    elif log_image_list := getattr(logger, "log_image", None):
        log_image_list(name, [convert_to_pil(image)], step=step)


def log_table(
    logger: loggers.Logger, name: str, columns: Mapping[str, Sequence[Tensor | str]], step: int
) -> None:
    """Log a table of images and text, or do nothing if `logger` is not a `WandbLogger`.

    Args:
        logger: Destination logger. Only W&B supports tables of images.
        name: Key to log the table under.
        columns: Equal-length columns by name. A cell is a string or a (3, H, W) image in [0, 1].
        step: Global step.
    """
    if isinstance(logger, loggers.WandbLogger):
        import wandb

        rows = [
            [cell if isinstance(cell, str) else wandb.Image(convert_to_pil(cell)) for cell in row]
            for row in zip(*columns.values(), strict=True)
        ]
        logger.log_table(name, list(columns), rows, step=step)
