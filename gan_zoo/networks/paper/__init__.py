"""The architectures that the authors of Δ-GAN and Venn GAN used."""
