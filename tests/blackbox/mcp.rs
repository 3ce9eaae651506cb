//! `execgate mcp`.
