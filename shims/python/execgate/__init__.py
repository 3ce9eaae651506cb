"""Run shell commands and Python through execgate."""
