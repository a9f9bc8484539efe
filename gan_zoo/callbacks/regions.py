"""Score each region of a Venn GAN against the ground-truth classes of that region."""

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from gan_zoo.datamodules.core.venn import BaseVennDataModule
from gan_zoo.domains import Classes
from gan_zoo.errors import InputError, check_minimum
from gan_zoo.metrics import compute_recall
from gan_zoo.metrics.quality import compute_condition_score
from gan_zoo.metrics.reference_classifier import load_reference_classifier
from gan_zoo.models.venn import VennGAN
from gan_zoo.utils.seeding import seed_rng

_MIN_RECALL_SAMPLE_COUNT = 8
_MAX_RECALL_SAMPLE_COUNT = 1000
_MAX_VALIDATION_SAMPLE_COUNT = 500
_MAX_VALIDATION_ASSIGNMENT_COUNT = 2000
_BATCH_SIZE = 250


class RegionJudge(Callback):
    """Log region accuracy, coverage and recall under a reference classifier of the hidden classes.

    Validation compares with training images, and testing with test images. Only testing logs the
    reference classifier's accuracy. The callback affects neither training nor the default
    checkpoint selection.

    Args:
        samples: Number of samples per region in a test. Validation uses at most 500.
        judge_steps: Number of training steps for the reference classifier.

    Raises:
        InputError: If `samples` or `judge_steps` is less than 8.
    """

    def __init__(self, samples: int = 10_000, judge_steps: int = 2000) -> None:
        check_minimum(_MIN_RECALL_SAMPLE_COUNT, samples=samples, judge_steps=judge_steps)
        self.samples = samples
        self.judge_steps = judge_steps

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Read the labelled data, and load or train the reference classifier.

        Raises:
            InputError: If the datamodule's sets were not built from class lists.
        """
        datamodule = getattr(trainer, "datamodule", None)
        data = datamodule.data if isinstance(datamodule, BaseVennDataModule) else None
        if not (data and data.labelled and data.region_classes):
            raise InputError(
                "RegionJudge requires a Venn datamodule whose sets are built from class lists, got "
                f"datamodule={type(datamodule).__name__} without them."
            )
        labelled_data = data.labelled
        assert isinstance(labelled_data.y_domain, Classes)
        self.class_domain = labelled_data.y_domain
        self.region_classes = data.region_classes
        self.training_data = labelled_data.train.sample_shuffled_rows()
        self.test_data = (
            labelled_data.test.sample_shuffled_rows() if labelled_data.test else self.training_data
        )
        self.reference_classifier = load_reference_classifier(
            domain=data.domain,
            label_domain=self.class_domain,
            training_data=self.training_data,
            step_count=self.judge_steps,
            device=trainer.strategy.root_device,
        )

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Log the aggregate scores under `val/`."""
        self._log_scores(pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Log the aggregate and per-region scores under `test/`."""
        self._log_scores(pl_module, "test")

    def _log_scores(self, model: LightningModule, split: str) -> None:
        assert isinstance(model, VennGAN)
        with seed_rng("regions", device=model.device):  # Every rank computes the same values.
            scores = self.compute_scores(model, is_test=split == "test")
        logged_scores = {f"{split}/{name}": score for name, score in scores.items()}
        model.log_dict(logged_scores, reduce_fx="max", sync_dist=True)

    def compute_scores(self, model: VennGAN, is_test: bool) -> dict[str, float]:
        """Score the regions of `model` that have ground-truth classes.

        Args:
            model: Model to sample from.
            is_test: Whether to compare with test images instead of training images, and to add
                `judge_accuracy` and the per-region scores, named `<region>/<metric>`.

        Returns:
            Scores by metric name, without the split prefix. Empty if no region has classes.
        """
        scores_by_region = {
            region_name: self._compute_region_scores(model, region_name, is_test)
            for region_name in model.diagram.region_names
            if region_name in self.region_classes
        }
        scores: dict[str, float] = {}
        if not scores_by_region:
            return scores
        for name in ("region_accuracy", "real_accuracy"):
            values = [region_scores[name] for region_scores in scores_by_region.values()]
            scores[name] = sum(values) / len(values)
        for name in ("coverage", "relative_recall"):
            values = [
                region_scores[name]
                for region_scores in scores_by_region.values()
                if name in region_scores
            ]
            if values:
                scores[f"worst_{name}"] = min(values)
        if model.classifier_weight:
            scores["assignment_accuracy"] = self._compute_assignment_accuracy(
                model, self.test_data if is_test else self.training_data
            )
        if is_test:
            test_x, test_labels = self.test_data
            logits, _ = self.reference_classifier(model.as_samples(model.domain, test_x))
            scores["judge_accuracy"] = compute_condition_score(logits, test_labels)
            for region_name, region_scores in scores_by_region.items():
                scores |= {f"{region_name}/{name}": score for name, score in region_scores.items()}
        return scores

    def _compute_region_scores(
        self, model: VennGAN, region_name: str, is_test: bool
    ) -> dict[str, float]:
        """Return one region's scores. `relative_recall` divides by a second real sample's."""
        class_indices = torch.tensor(self.region_classes[region_name])

        def select_region_rows(labelled_data: tuple[Tensor, Tensor]) -> Tensor:
            x, labels = labelled_data
            return x[torch.isin(labels, class_indices)]

        def classify_stored(x: Tensor) -> tuple[Tensor, Tensor]:
            return self.reference_classifier(
                model.domain.prepare(x.to(model.device), torch.float32)
            )

        training_x = select_region_rows(self.training_data)
        if is_test:
            sample_count = self.samples
            real_x = select_region_rows(self.test_data)
            baseline_x = training_x
        else:
            sample_count = min(self.samples, _MAX_VALIDATION_SAMPLE_COUNT)
            real_x = training_x[0::2]
            baseline_x = training_x[1::2]
        recall_count = min(len(real_x), len(baseline_x), sample_count, _MAX_RECALL_SAMPLE_COUNT)
        real_logits, real_features = classify_stored(real_x[:sample_count])
        _, baseline_features = classify_stored(baseline_x[:recall_count])
        is_in_region = torch.isin(real_logits.argmax(1).cpu(), class_indices)
        scores = {"real_accuracy": is_in_region.float().mean().item()}
        if region_name not in model.active_regions:
            return scores | {"region_accuracy": 0.0, "coverage": 0.0, "relative_recall": 0.0}

        batch_sizes = [len(batch) for batch in torch.arange(sample_count).split(_BATCH_SIZE)]
        generated = torch.cat([model.sample(region_name, size) for size in batch_sizes])
        generated_logits, generated_features = self.reference_classifier(generated)
        class_counts = generated_logits.argmax(1).cpu().bincount(minlength=self.class_domain.size)
        class_fractions = class_counts[class_indices] / sample_count
        scores["region_accuracy"] = class_fractions.sum().item()
        scores["coverage"] = class_fractions.min().item() * len(class_indices)
        for index, fraction in zip(class_indices.tolist(), class_fractions.tolist(), strict=True):
            scores[f"share_of_{self.class_domain.names[index]}"] = fraction
        if recall_count >= _MIN_RECALL_SAMPLE_COUNT:
            real_features = real_features[:recall_count]
            recall = compute_recall(real_features, generated_features[:recall_count])
            baseline_recall = compute_recall(real_features, baseline_features)
            scores["recall"] = recall.item()
            scores["relative_recall"] = (recall / baseline_recall.clamp_min(1e-6)).item()
        return scores

    def _compute_assignment_accuracy(
        self, model: VennGAN, labelled_data: tuple[Tensor, Tensor]
    ) -> float:
        """Return the fraction of real images assigned to their region without their set label."""
        region_of_class = torch.full((self.class_domain.size,), -1)
        for region_index, region_name in enumerate(model.diagram.region_names):
            region_of_class[list(self.region_classes.get(region_name, ()))] = region_index
        is_test_data = labelled_data is self.test_data
        max_count = self.samples if is_test_data else _MAX_VALIDATION_ASSIGNMENT_COUNT
        x, labels = labelled_data
        has_region = region_of_class[labels] >= 0
        x = x[has_region][:max_count]
        expected = region_of_class[labels[has_region][:max_count]]
        predicted = torch.cat([model.assign(batch).regions for batch in x.split(_BATCH_SIZE)])
        return (predicted.cpu() == expected).float().mean().item()
