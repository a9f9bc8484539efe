"""Image quality metrics, feature extractors and data-dependent initialisation."""

import numpy as np
import pytest
import scipy.linalg
import torch
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import polynomial_kernel
from torch import nn
from torch.utils.data import TensorDataset

from gan_zoo import DeltaGAN, InputError
from gan_zoo.callbacks import ImageQuality, InitialiseFromData
from gan_zoo.datamodules import PairedDataModule, TransposeDataModule, VennDataModule
from gan_zoo.domains import Image
from gan_zoo.metrics.features import load_extractor
from gan_zoo.metrics.quality import compute_condition_score, compute_feature_metrics
from tests.support import (
    DOMAINS,
    assert_identical,
    build_paired_data,
    build_tiny_game,
    build_trainer,
    copy_weights,
    fit,
)


def test_fid_and_kid_match_their_definitions():
    real = torch.randn(60, 5).double()
    generated = 0.5 + 2 * torch.randn(60, 5).double()
    real_covariance = np.cov(real.T)
    generated_covariance = np.cov(generated.T)
    product_root = scipy.linalg.sqrtm(real_covariance @ generated_covariance)
    expected_fid = (real.mean(0) - generated.mean(0)).square().sum() + np.trace(
        real_covariance + generated_covariance - 2 * product_root
    )
    within_set_term = sum(
        (kernel.sum() - kernel.trace()) / (60 * 59)
        for kernel in map(polynomial_kernel, (real, generated))
    )
    expected_kid = within_set_term - 2 * polynomial_kernel(real, generated).mean()
    scores = compute_feature_metrics(real, generated)
    assert scores["fid"] == pytest.approx(float(expected_fid.real), rel=1e-4)
    assert scores["kid"] == pytest.approx(expected_kid)


def test_feature_metrics_give_mode_collapse_high_precision_and_low_recall():
    real = torch.randn(200, 4)
    generated = real[:5].repeat(40, 1) + 1e-3 * torch.randn(200, 4)
    scores = compute_feature_metrics(real, generated)
    assert scores["precision"] == 1
    assert scores["recall"] < 0.05


def test_condition_score_is_mean_auroc_for_attributes():
    # The last attribute is always present.
    target_labels = torch.rand(80, 3) < torch.tensor([0.1, 0.5, 2])
    logits = torch.randn(80, 3) + target_labels
    expected = roc_auc_score(target_labels[:, :2], logits[:, :2])
    assert compute_condition_score(logits, target_labels) == pytest.approx(expected)


class StubGenerator(nn.Module):
    """Apply `function` to the condition and ignore the noise."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.unused_parameter = nn.Parameter(torch.zeros(1))

    def forward(self, condition, *noise):
        return self.function(condition)


def generate_images(labels):
    """Return noisy 8×8 images whose mean intensity encodes `labels`."""
    return (labels[:, None, None, None] - 1 + 0.2 * torch.randn(len(labels), 1, 8, 8)).tanh()


@pytest.mark.parametrize("class_offset", [0, 1])
def test_condition_score_detects_permuted_classes_and_recall_does_not(class_offset):
    labels = torch.arange(300) % 3
    train, val, test = (TensorDataset(generate_images(labels), labels) for _ in range(3))
    datamodule = PairedDataModule(train, val, test)
    generator = StubGenerator(lambda y: generate_images((y.argmax(1) + class_offset) % 3))
    model = DeltaGAN(datamodule.x_domain, datamodule.y_domain, generator)
    trainer = build_trainer(callbacks=[ImageQuality(judge_steps=40)])
    (scores,) = trainer.test(model, datamodule, verbose=False)
    assert scores["test/real_obedience_x"] > 0.95
    assert scores["test/obedience_x"] == pytest.approx(1 - class_offset, abs=0.05)
    assert scores["test/recall_x_judge"] > 0.7


def test_image_quality_undoes_transposition_before_classifying():
    datamodule = TransposeDataModule("fashion_sample")
    generator_x = StubGenerator(lambda y: y)
    generator_y = StubGenerator(lambda x: x.mT)
    model = DeltaGAN(datamodule.x_domain, datamodule.y_domain, generator_x, generator_y)
    trainer = build_trainer(callbacks=[ImageQuality(samples=200, judge_steps=20)])
    (scores,) = trainer.validate(model, datamodule, verbose=False)
    assert scores["val/obedience_y"] == scores["val/real_obedience_y"] > 0.4
    assert scores["val/obedience_x"] < 0.3
    assert scores["val/kid_x_judge"] > 5 * abs(scores["val/kid_y_judge"])


def test_image_quality_does_not_change_trained_weights():
    weights = []
    for callbacks in ([], [ImageQuality(judge_steps=8, while_training=True)]):
        model, datamodule = build_tiny_game("delta")
        trainer = fit(
            model,
            datamodule,
            4,
            callbacks=callbacks,
            val_check_interval=2,
            check_val_every_n_epoch=None,
        )
        weights.append(copy_weights(model))
    assert "val/fid_x_judge" in trainer.callback_metrics
    assert_identical(weights[0], weights[1])


def test_timm_extractor_scores_unlabelled_data(monkeypatch):
    import timm

    original_create_model = timm.create_model

    def create_untrained_model(name, **options):
        return original_create_model(name, **options | {"pretrained": False})

    monkeypatch.setattr(timm, "create_model", create_untrained_model)
    model, _ = build_tiny_game("venn")
    datasets = [TensorDataset(generate_images(torch.full((20,), label))) for label in range(2)]
    datamodule = VennDataModule(datasets)
    with pytest.raises(InputError, match="no labels"):
        build_trainer(callbacks=[ImageQuality()]).validate(model, datamodule)
    trainer = build_trainer(callbacks=[ImageQuality("test_resnet")])
    (scores,) = trainer.validate(model, datamodule, verbose=False)
    assert scores["val/fid_S1_test_resnet"] > scores["val/real_fid_S1_test_resnet"]
    with pytest.raises(InputError, match="Unknown extractor"):
        load_extractor("resnet0", torch.device("cpu"))


def test_inception_extractor_receives_uint8_pixels(monkeypatch):
    """The weights are random, because the pretrained ones require a download."""
    from torch_fidelity import feature_extractor_inceptionv3 as inception

    inputs = []

    def record_network_input(network, _):
        network.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))

    monkeypatch.setattr(inception, "load_state_dict_from_url", lambda *_, **__: {})
    monkeypatch.setattr(
        inception.FeatureExtractorInceptionV3, "load_state_dict", record_network_input
    )
    black_and_white = torch.tensor([-1.0, 1]).view(2, 1, 1, 1).expand(2, 1, 8, 8)
    extract_features = load_extractor("inception", torch.device("cpu"))
    assert extract_features(black_and_white).shape == (2, 2048)
    assert inputs[-1].dtype == torch.uint8
    assert inputs[-1][:, :, 0, 0].tolist() == [[0] * 3, [255] * 3]


def test_inception_extractor_matches_standard_fid_resizing(monkeypatch):
    from torch_fidelity import feature_extractor_inceptionv3 as inception
    from torch_fidelity.interpolate_compat_tensorflow import (
        interpolate_bilinear_2d_like_tensorflow1x,
    )

    inputs = []

    def record_first_layer_input(network, _):
        network.Conv2d_1a_3x3.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))

    monkeypatch.setattr(inception, "load_state_dict_from_url", lambda *_, **__: {})
    monkeypatch.setattr(
        inception.FeatureExtractorInceptionV3, "load_state_dict", record_first_layer_input
    )
    pixels = torch.randint(256, (1, 3, 32, 32)).float()
    load_extractor("inception", torch.device("cpu"))(pixels / 127.5 - 1)
    resized = interpolate_bilinear_2d_like_tensorflow1x(pixels, (299, 299), align_corners=False)
    torch.testing.assert_close(inputs[-1], (resized - 128) / 128)


def test_initialise_from_data_fits_whitening_of_paper_classifier():
    x_domain = Image(1, 28, 28)
    y_domain = DOMAINS["classes"]
    generator_y = {"name": "delta_cifar_classifier", "width": 4}
    model = DeltaGAN(x_domain, y_domain, generator_y=generator_y, ema_decay=0.0)
    datamodule = build_paired_data(x_domain, y_domain)
    fit(model, datamodule, 1, callbacks=[InitialiseFromData()])
    network = model.ema["y"]
    images = model.as_samples(x_domain, datamodule.data.train.x)
    whitened = (images.flatten(1) - network.centre) @ network.whitening
    # The covariance of 50 images has rank 49 at most.
    variances = torch.linalg.eigvalsh(whitened.T.cov())[-49:]
    assert variances.tolist() == pytest.approx([1] * 49, abs=0.01)
