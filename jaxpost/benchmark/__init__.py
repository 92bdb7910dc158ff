"""The standard workloads, and how `jaxpost bench` measures and compares them."""
