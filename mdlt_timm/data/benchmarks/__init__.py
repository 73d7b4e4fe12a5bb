"""The benchmarks of the MDLT paper, by name: where they come from, and how they become a `Source`."""
