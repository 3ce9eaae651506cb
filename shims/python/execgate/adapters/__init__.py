"""execgate as the executor of an agent framework. Each module needs its framework installed."""
