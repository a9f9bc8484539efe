# The Δ-GAN authors' CIFAR-10 recipe on MNIST with 100 labels, which they did not report.
extends: paper/delta_cifar10.yaml
data: {dataset: mnist, paired: 100}
