"""Training time to a target accuracy. Each public `measure_*` function runs one round."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn

from benchmarks import textbook
from benchmarks.timing import DEVICE, Measurements, measure_step_seconds, read_clock, run_fit
from gan_zoo.callbacks import RegionJudge
from gan_zoo.datamodules.core.columns import read_all_rows
from gan_zoo.domains import Classes
from gan_zoo.networks.paper import venn as paper_venn

_SAMPLES_PER_REGION = 500


def _find_region_callback(trainer: Trainer) -> RegionJudge:
    return next(callback for callback in trainer.callbacks if isinstance(callback, RegionJudge))


@torch.no_grad()
def _compute_region_accuracy(
    callback: RegionJudge, region_names: Sequence[str], sample_region: Callable[[int], Tensor]
) -> float:
    """Return the mean over regions of the fraction of samples that have the region's one class.

    `sample_region` takes an index into `region_names`.
    """
    accuracies = []
    for index, name in enumerate(region_names):
        logits, _ = callback.reference_classifier(sample_region(index))
        expected_class = callback.region_classes[name][0]
        accuracies.append((logits.argmax(1) == expected_class).float().mean().item())
    return sum(accuracies) / len(accuracies)


def _train_venn_mnist(root: Path, target_accuracy: float) -> tuple[Any, float, int]:
    """Train `venn_mnist.yaml` to `target_accuracy`, and return the CLI, seconds and steps."""
    training_seconds = 0.0
    interval_start = 0.0
    step_count = 0

    def check_accuracy(trainer: Any) -> None:
        nonlocal training_seconds, interval_start, step_count
        if trainer.global_step == 1:
            interval_start = read_clock()
        if trainer.global_step % 100 == 0:
            training_seconds += read_clock() - interval_start
            model = trainer.lightning_module
            names = model.diagram.region_names
            accuracy = _compute_region_accuracy(
                _find_region_callback(trainer),
                names,
                lambda index: model.sample(names[index], _SAMPLES_PER_REGION),
            )
            if accuracy >= target_accuracy:
                trainer.should_stop = True
                step_count = trainer.global_step
            interval_start = read_clock()

    arguments = f"--config venn_mnist --data.root={root} --trainer.limit_val_batches=0"
    cli = run_fit(arguments, check_accuracy)
    assert step_count, f"venn_mnist.yaml did not reach target_accuracy={target_accuracy}."
    return cli, training_seconds, step_count


def _train_venn_baseline(
    datamodule: Any, callback: RegionJudge, target_accuracy: float, timeout: float
) -> tuple[float, int, float]:
    """Run the textbook loop to `target_accuracy`, or for `timeout` seconds of training.

    Returns:
        The seconds, the steps, and the best accuracy of the generator or its EMA.
    """
    names = datamodule.diagram.region_names
    domain = datamodule.domain
    discriminators = [
        paper_venn.Discriminator((domain,), 1).to(DEVICE) for _ in datamodule.diagram.sets
    ]
    classifier = paper_venn.Discriminator((domain,), len(names)).to(DEVICE)
    steps = textbook.train_venn_gan(
        paper_venn.Generator(Classes(names), domain, textbook.VENN_NOISE_SIZE).to(DEVICE),
        nn.ModuleList(discriminators),
        classifier,
        [
            textbook.cycle_batches(textbook.DigitDataset(read_all_rows(column)), 64, DEVICE)
            for column in datamodule.data.train
        ],
        datamodule.diagram.membership,
    )
    generators = next(steps)
    conditions = torch.eye(len(names), device=DEVICE)[:, None].expand(-1, _SAMPLES_PER_REGION, -1)

    def evaluate_generator(generator: nn.Module, noise: Tensor) -> float:
        return _compute_region_accuracy(
            callback, names, lambda index: generator(conditions[index], noise)
        )

    interval = 50
    training_seconds = 0.0
    step_count = 0
    best_accuracy = 0.0
    while best_accuracy < target_accuracy and training_seconds < timeout:
        training_seconds += interval * measure_step_seconds(steps, interval, warmup_steps=0)
        step_count += interval
        noise = torch.randn(_SAMPLES_PER_REGION, textbook.VENN_NOISE_SIZE, device=DEVICE)
        for generator in generators:
            best_accuracy = max(best_accuracy, evaluate_generator(generator, noise))
    return training_seconds, step_count, best_accuracy


def measure_venn_convergence(
    root: Path, target_accuracy: float = 0.98, timeout_factor: float = 10.5
) -> Measurements:
    """Time MNIST case B to 98% region accuracy, against the textbook loop.

    Accuracy is evaluated every 100 steps, and every 50 in the textbook loop. Evaluation is untimed.

    Args:
        root: A directory that contains MNIST.
        target_accuracy: The region accuracy at which training stops.
        timeout_factor: The textbook loop stops at this multiple of gan-zoo's time, so its time may
            be a lower bound.
    """
    cli, seconds, step_count = _train_venn_mnist(root, target_accuracy)
    baseline_seconds, baseline_step_count, baseline_accuracy = _train_venn_baseline(
        cli.datamodule,
        _find_region_callback(cli.trainer),
        target_accuracy,
        timeout=timeout_factor * seconds,
    )
    return {
        "venn_mnist.yaml, seconds": seconds,
        "venn_mnist.yaml, steps": step_count,
        "textbook, seconds": baseline_seconds,
        "textbook, steps": baseline_step_count,
        "textbook, best accuracy in %": 100 * baseline_accuracy,
        "times as fast, at least": baseline_seconds / seconds,
    }


def _train_transpose(
    config: str, root: Path, target_accuracy: float, timeout: float
) -> tuple[float, float]:
    """Train `config` to `target_accuracy`, or for `timeout` seconds of training.

    Returns:
        The seconds, and the best validation accuracy in the worse of the two directions.
    """
    interval = 10
    training_seconds = 0.0
    step_start = 0.0
    best_accuracy = 0.0

    def check_accuracy(trainer: Trainer) -> None:
        nonlocal training_seconds, step_start, best_accuracy
        metrics = trainer.callback_metrics
        accuracy = min(float(metrics.get(f"val/obedience_{side}", 0)) for side in "xy")
        best_accuracy = max(best_accuracy, accuracy)
        trainer.should_stop = best_accuracy >= target_accuracy or training_seconds > timeout
        # The first step of an interval includes validation, so extrapolate from the other steps.
        if trainer.global_step % interval != 1 and not trainer.should_stop:
            training_seconds += (read_clock() - step_start) * interval / (interval - 1)
        step_start = read_clock()

    arguments = f"--config {config} --data.root={root} --trainer.val_check_interval={interval}"
    run_fit(arguments, check_accuracy)
    return training_seconds, best_accuracy


def measure_transpose_convergence(
    root: Path, target_accuracy: float = 0.832, timeout_factor: float = 20
) -> Measurements:
    """Time MNIST-transpose with 100 pairs to the paper's accuracy, against the paper's config.

    Args:
        root: A directory that contains MNIST.
        target_accuracy: The accuracy that both directions must reach.
        timeout_factor: The paper's config stops at this multiple of the default config's time, so
            its time may be a lower bound.
    """
    seconds, _ = _train_transpose("delta_mnist_transpose", root, target_accuracy, timeout=math.inf)
    baseline_seconds, baseline_accuracy = _train_transpose(
        "paper/delta_mnist_transpose", root, target_accuracy, timeout=timeout_factor * seconds
    )
    return {
        "delta_mnist_transpose.yaml, seconds": seconds,
        "the paper's recipe, seconds": baseline_seconds,
        "the paper's recipe, best accuracy in %": 100 * baseline_accuracy,
        "times as fast, at least": baseline_seconds / seconds,
    }
