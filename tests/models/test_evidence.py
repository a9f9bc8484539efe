"""Learned shares are reported only where held-out samples support them."""

import json
import math
from pathlib import Path

import pytest
import torch
from torch.utils.data import TensorDataset

from gan_zoo import InputError, Optimizer, VennDiagram, VennGAN
from gan_zoo.cli.main import main
from gan_zoo.datamodules import VennDataModule
from gan_zoo.domains import Vector
from gan_zoo.models.evidence import PairEvidence
from gan_zoo.utils.seeding import create_rng
from tests.fake_data import write_user_data
from tests.support import fit, fit_directory, read_csv


def fit_gaussians(means, row_count, dimension=2, steps=400):
    """Return a Venn GAN with `learn_weights=True`, fitted on one Gaussian set per mean."""
    datasets = {
        name: TensorDataset(mean + torch.randn(row_count, dimension, generator=create_rng(name)))
        for name, mean in means.items()
    }
    data = VennDataModule(datasets, seed=0)
    network_config = {"width": 32, "depth": 2}
    optimizer = Optimizer(lr=0.004)
    model = VennGAN(
        Vector(dimension),
        data.diagram,
        generator=network_config,
        discriminator=network_config,
        set_classifier=network_config,
        learn_weights=True,
        generator_optimizer=optimizer,
        discriminator_optimizer=optimizer,
    )
    fit(model, data, steps, limit_val_batches=0)
    return model


def test_shares_are_undetermined_only_for_unseparated_sets():
    model = fit_gaussians({"A": 0, "B": 0, "C": 6}, 700)
    assert all(math.isnan(share) for name in "AB" for share in model.shares[name].values())
    assert model.shares["C"]["C"] == pytest.approx(1, abs=0.01)
    assert model.empty_regions == []
    with pytest.raises(InputError, match="undetermined"):
        model.sample("A")
    identical_pair, distinct_pair, _ = model.evidence
    assert identical_pair.sets == ("A", "B")
    assert (identical_pair.is_separated, distinct_pair.is_separated) == (False, True)
    assert (identical_pair.auc, distinct_pair.auc) == pytest.approx((0.5, 1), abs=0.1)
    assert identical_pair.sample_counts == pytest.approx((100, 100), abs=25)


def test_overfitted_classifier_does_not_separate_identically_distributed_sets():
    model = fit_gaussians({"A": 0, "B": 0}, 12, dimension=64)
    assert math.isnan(model.shares["A"]["A"])
    assert max(model.evidence[0].sample_counts) <= 12


def test_commands_never_report_undetermined_overlap_as_measured(capsys):
    write_user_data(Path("data"), "venn_folders")
    checkpoint_path = fit_directory("venn_folders")
    assert "Shares of cats: undetermined" in capsys.readouterr().out
    checkpoint = torch.load(checkpoint_path)
    checkpoint["state_dict"]["statistics.shares.value"] = torch.tensor([[0, 0, 1.0], [0, 0, 1.0]])
    torch.save(checkpoint, checkpoint_path)
    main(["report", str(checkpoint_path), "--output=page.html"])
    report_body = Path("page.html").read_text().partition("</style>")[2]
    assert "The overlap of cats and dogs is undetermined" in report_body
    assert "100%" not in report_body
    assert "Empty" not in report_body
    main(["label", str(checkpoint_path), "data", "--output=out.csv"])
    assert {row["confidence"] for row in read_csv("out.csv")} == {""}
    main(["export", str(checkpoint_path), "--output=exported"])
    exported = json.loads(Path("exported/model.json").read_text())
    assert exported["shares"]["cats"] == {"cats": None, "cats+dogs": None}


@pytest.mark.parametrize("active_count", [1, 7, 20])
def test_set_classifier_holds_out_one_seventh_of_indicator_rows(active_count):
    rows = (torch.rand(3000, 700).argsort(1) < active_count).float()
    classifier = torch.nn.Linear(700, 2)
    model = VennGAN(Vector(700), VennDiagram.d1(), set_classifier=classifier, learn_weights=True)
    outputs = []
    classifier.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    batch = model.prepare(rows.chunk(2))
    loss = model.discriminator_losses(batch, model.make_fakes(batch))["set_classifier"]
    (gradients,) = torch.autograd.grad(loss, outputs[-1])
    assert (gradients == 0).all(1).float().mean().item() == pytest.approx(1 / 7, abs=0.04)


@pytest.mark.parametrize(
    ("auc", "expected"), [(0.72, "The sets do differ"), (0.53, "may be alike")]
)
def test_pair_evidence_reports_difference_only_for_significant_auc(auc, expected):
    assert expected in PairEvidence(("A", "B"), False, auc, (400, 500)).describe()
