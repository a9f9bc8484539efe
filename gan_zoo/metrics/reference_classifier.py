"""Train and cache the classifier that scores generated samples independently of the model."""

import hashlib
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import trange

from gan_zoo.augment import Augment
from gan_zoo.domains import Domain, Image
from gan_zoo.networks import build_generator
from gan_zoo.utils.files import lock_cache_directory, write_atomically
from gan_zoo.utils.private_api import cpu_has_native_bf16
from gan_zoo.utils.seeding import seed_rng

_RECIPE_VERSION = 1
_TRAINING_BATCH_SIZE = 128
_INFERENCE_BATCH_SIZE = 256


@dataclass
class ReferenceClassifier:
    """A trained classifier that returns both logits and features.

    Attributes:
        network: Network in evaluation mode. For images, it has `encoder` and `head` submodules.
        domain: Domain of the inputs.
    """

    network: Any
    domain: Domain

    @torch.no_grad()
    def __call__(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """Classify `samples` without gradients.

        Args:
            samples: Tensor of shape (N, *domain.shape).

        Returns:
            Logits of shape (N, label count) and features of shape (N, D). The features are the
            encoder's output for images, and the samples themselves for vectors.
        """
        samples = samples.float()
        if not isinstance(self.domain, Image):
            return self.network(samples), samples
        batches = samples.split(_INFERENCE_BATCH_SIZE)
        features = torch.cat([self.network.encoder(batch) for batch in batches])
        return self.network.head(features), features


def load_reference_classifier(
    domain: Domain,
    label_domain: Domain,
    training_data: tuple[Tensor, Tensor],
    step_count: int,
    device: torch.device,
) -> ReferenceClassifier:
    """Load the reference classifier for `training_data` from the cache, training it on a miss.

    One process trains it while any others wait on a file lock.

    Args:
        domain: Domain of the inputs.
        label_domain: Domain of the labels: classes or attributes.
        training_data: Inputs and labels, as CPU tensors in their stored format.
        step_count: Number of training steps.
        device: Device to train on and to load the weights to.

    Returns:
        The classifier, in evaluation mode.
    """
    digest = hashlib.sha256(repr((_RECIPE_VERSION, domain, label_domain.size, step_count)).encode())
    for tensor in training_data:
        digest.update(tensor.contiguous().numpy().data)
    options: Any = (
        {"depth": 1, "features": 128, "dropout": 0.2} if isinstance(domain, Image) else {}
    )
    with (
        seed_rng("judge", device=device),
        lock_cache_directory(f"judges/{digest.hexdigest()[:24]}") as cache_directory,
    ):
        network = build_generator(options, domain, label_domain, 0).float().to(device)
        weights_path = cache_directory / "weights.pt"
        if not weights_path.is_file():
            _train_classifier(network, domain, label_domain, training_data, step_count, device)
            with write_atomically(weights_path) as file:
                torch.save(network.state_dict(), file)
        network.load_state_dict(torch.load(weights_path, map_location=device, weights_only=True))
    return ReferenceClassifier(network.eval(), domain)


@torch.enable_grad()
def _train_classifier(
    network: nn.Module,
    domain: Domain,
    label_domain: Domain,
    training_data: tuple[Tensor, Tensor],
    step_count: int,
    device: torch.device,
) -> None:
    stored_inputs, stored_labels = training_data
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=4e-3, total_steps=step_count)
    augment = Augment(shift=0.05)
    description = "Training the reference classifier (once)"
    for _ in trange(step_count, desc=description, unit="step", mininterval=1):
        row_indices = torch.randint(len(stored_inputs), (_TRAINING_BATCH_SIZE,))
        inputs = domain.prepare(stored_inputs[row_indices].to(device), torch.float32)
        labels = label_domain.prepare(stored_labels[row_indices].to(device), torch.float32)
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=device.type == "cpu" and cpu_has_native_bf16()):
            (augmented,) = augment(inputs)
            loss = label_domain.compute_supervised_loss(network(augmented), labels)
        loss.backward()
        optimizer.step()
        scheduler.step()
