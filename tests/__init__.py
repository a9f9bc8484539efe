"""A regular package, or the `tests` that torch-fidelity installs would shadow this one."""
