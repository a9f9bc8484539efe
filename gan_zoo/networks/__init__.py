"""Plain `nn.Module` networks, built from a name and options and sized to their domains."""

from gan_zoo.networks.registry import Network, build_discriminator, build_generator

__all__ = ["Network", "build_discriminator", "build_generator"]
